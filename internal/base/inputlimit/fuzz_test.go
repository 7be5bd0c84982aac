package inputlimit

import (
	"bytes"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/labels"
)

// The targets put their input inside enough levels to bring it near the limit, which a fuzzer would not reach by itself.

// depthOf returns how many objects and lists are open at the deepest point of valid JSON, by the standard decoder.
func depthOf(t *testing.T, text []byte) (deepest int) {
	decoder, depth := json.NewDecoder(bytes.NewReader(text)), 0
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if err != nil {
			t.Fatal(err)
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		deepest = max(deepest, depth)
		if depth == 0 {
			return deepest
		}
	}
}

// FuzzJSONDepth checks the scanner against the standard decoder.
func FuzzJSONDepth(f *testing.F) {
	for _, seed := range []string{`1`, `[[]]`, `{"a":[{}]}`, `[[],[],{}]`, `"[[[["`, `["\"[[[",[]]`, `["\\",[[]]]`, `]]`, `"\`} {
		f.Add(seed, uint8(0))
		f.Add(seed, uint8(2))
	}
	f.Fuzz(func(t *testing.T, inner string, room uint8) {
		levels := maxDepth - int(room)
		text := []byte(strings.Repeat("[", levels) + inner + strings.Repeat("]", levels))
		err := CheckJSON(text)
		if json.Valid(text) && (err != nil) != (depthOf(t, text) > maxDepth) {
			t.Errorf("%q inside %d lists is %d deep, and the check gives %v", inner, levels, depthOf(t, text), err)
		}
	})
}

// textBytes adds up the strings in a decoded value, each as often as it occurs.
func textBytes(value any) (size int) {
	switch value := value.(type) {
	case string:
		return len(value)
	case []any:
		for _, item := range value {
			size += textBytes(item)
		}
	case map[string]any:
		for key, field := range value {
			size += len(key) + textBytes(field)
		}
	}
	return size
}

// FuzzYAMLSize checks that what passes stays within the limit when a decoder writes out its aliases.
func FuzzYAMLSize(f *testing.F) {
	const limit = 200
	long := strings.Repeat("x", limit/4)
	for _, seed := range []string{
		"", "a: b", "a: &a [*a]", "a: *missing", "a: &a " + long + "\nb: *a", "a: &a " + long + "\nb: [*a, *a, *a, *a]",
		"a: &a [xxxxxxxx, y]\nb: &b [*a, *a, *a]\nc: &c [*b, *b, *b]\nd: [*c, *c, *c]",
		"a: &a {k: " + long + "}\nb: [{<<: *a}, {<<: *a}, {<<: *a}, {<<: *a}]",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var value any
		// JSON has no aliases, so the size of the body bounds it.
		if CheckYAML(text, limit) != nil || json.Valid(text) || yaml.Unmarshal(text, &value) != nil {
			return
		}
		if size := textBytes(value); size > limit {
			t.Errorf("%q passes, and decodes to %d bytes of text", text, size)
		}
	})
}

func TestYAMLIsBoundedInDepth(t *testing.T) {
	for levels, refused := range map[int]bool{maxDepth: false, maxDepth + 1: true} {
		text := strings.Repeat("[", levels) + "a" + strings.Repeat("]", levels)
		if err := CheckYAML([]byte(text), MaxBodyBytes); (err != nil) != refused {
			t.Errorf("%d levels give %v", levels, err)
		}
	}
}

// FuzzProtobufDepth checks that no bytes after a deep field hide it, and that a message too short to be deep passes.
func FuzzProtobufDepth(f *testing.F) {
	var deep []byte
	for range maxDepth {
		deep = protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), deep)
	}
	for _, seed := range []string{"", "\x08\x01", "\x0a\x02\x0a\x00", "\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "\x0d\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, other []byte) {
		if err := CheckProtobuf(other); err != nil && len(other) < maxDepth {
			t.Errorf("%q is refused: %v", other, err)
		}
		sibling := protowire.AppendBytes(protowire.AppendTag(nil, 2, protowire.BytesType), other)
		if CheckProtobuf(slices.Concat(sibling, deep, other)) == nil {
			t.Errorf("a deep field passes between two of %q", other)
		}
	})
}

// FuzzURL checks that no spelling of a query gets a selector with too many parts to Kubernetes' parser.
func FuzzURL(f *testing.F) {
	for _, count := range []uint16{1, maxSelectorParts - 1, maxSelectorParts} {
		f.Add("labelSelector=a", ",b", "", count)
		f.Add("labelSelector=a&label%53elector=a", "%2Cb", "&watch=1", count)
		f.Add("labelSelector=a+in+(v", ",w", ")", count)
	}
	f.Fuzz(func(t *testing.T, start, repeated, end string, count uint16) {
		address := &url.URL{Path: "/api/v1/secrets", RawQuery: start + strings.Repeat(repeated, int(count%2048)) + end}
		if CheckURL(address) != nil {
			return
		}
		for _, text := range address.Query()["labelSelector"] {
			requirements, err := labels.ParseToRequirements(text)
			parts := 0
			for _, requirement := range requirements {
				parts += max(len(requirement.ValuesUnsorted()), 1)
			}
			if err == nil && parts > maxSelectorParts {
				t.Errorf("a selector of %d parts passes", parts)
			}
		}
	})
}
