package jsontreetest

import (
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Parse decodes an object from YAML.
func Parse(t testing.TB, text string) (object map[string]any) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

var oddValues = []any{
	nil, true, int64(0), int64(7), int64(1) << 40, 1.5, "", "a", "b", "<é\t\"\\>", "a rather long text", "2024-05-06T07:08:09Z",
	"2024-05-06T07:08:09.5+02:00", []any{}, []any{"a", "a"}, []any{nil}, map[string]any{}, map[string]any{"name": "a"},
}

var oddKeys = []string{"a", "name", "Kind", "é\"", "labels", "managedFields", ".", "f:a"}

// Variants yields the same objects in each run: copies of the seed, each with up to three changes at any depth.
func Variants(seed map[string]any, count int) iter.Seq[map[string]any] {
	return func(yield func(map[string]any) bool) {
		random := rand.New(rand.NewPCG(1, uint64(count)))
		for range count {
			variant := runtime.DeepCopyJSON(seed)
			for range random.IntN(4) {
				all := changes(random, variant)
				all[random.IntN(len(all))]()
			}
			if !yield(variant) {
				return
			}
		}
	}
}

// changes lists those that can be made to a value and inside it.
func changes(random *rand.Rand, value any) (all []func()) {
	odd := func() any { return runtime.DeepCopyJSONValue(oddValues[random.IntN(len(oddValues))]) }
	switch value := value.(type) {
	case map[string]any:
		all = append(all, func() { value[oddKeys[random.IntN(len(oddKeys))]] = odd() })
		for _, key := range slices.Sorted(maps.Keys(value)) {
			all = append(all, func() { delete(value, key) }, func() { value[key] = odd() })
			all = append(all, changes(random, value[key])...)
		}
	case []any:
		for i, item := range value {
			all = append(all, func() { value[i] = odd() }, func() { value[i] = runtime.DeepCopyJSONValue(value[0]) })
			all = append(all, changes(random, item)...)
		}
	}
	return all
}
