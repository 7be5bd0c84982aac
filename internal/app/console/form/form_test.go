package form

import (
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

const widget = `{components: {schemas: {
  io.example.Widget: {x-kubernetes-group-version-kind: [{group: example.io, version: v1, kind: Widget}], required: [spec], properties: {
    spec: {type: object, required: [size], properties: {
      size: {type: integer}, ratio: {type: number}, note: {type: string}, shiny: {type: boolean},
      tier: {type: string, enum: [gold, silver], default: silver},
      port: {x-kubernetes-int-or-string: true},
      tags: {type: array, items: {type: string}},
      parts: {type: array, items: {allOf: [{$ref: "#/components/schemas/Part"}]}},
      env: {type: object, additionalProperties: {type: string}},
      free: {type: object}}}}},
  Part: {type: object, properties: {name: {type: string}, count: {type: integer, default: 1},
    inner: {$ref: "#/components/schemas/Part"}}}}}}`

func parsed(t *testing.T, text string) map[string]any {
	t.Helper()
	value, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return value.(map[string]any)
}

func build(t *testing.T, spec string) *Field {
	var d Document
	if err := yaml.Unmarshal([]byte(widget), &d); err != nil {
		t.Fatal(err)
	}
	s := d.Kind(schema.GroupVersionKind{Group: "example.io", Version: "v1", Kind: "Widget"})
	if spec == "" {
		return d.Build(s, d.Initial(s).(map[string]any))
	}
	return d.Build(s, parsed(t, "spec: "+spec))
}

// send is a browser, in which someone has typed the query.
func send(t *testing.T, root *Field, query string) url.Values {
	sent, err := url.ParseQuery(query)
	if err != nil {
		t.Fatal(err)
	}
	for f := range root.All {
		for name, text := range map[string]string{f.Name: f.Text, f.KeyName(): f.Key} {
			if !sent.Has(name) {
				sent.Set(name, strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n", "\x00", "\uFFFD").Replace(text))
			}
		}
	}
	return sent
}

func TestReading(t *testing.T) {
	const awkward = `{size: 9007199254740993, note: "a\r\nb\n\0", tags: [""], port: "80", parts: [], env: {a: ""}, shiny: null, ` +
		`tier: retired, free: {n: [1.5]}, unknown: 1}`
	for name, c := range map[string]struct{ before, typed, want string }{
		"untouched": {awkward, "", awkward},
		"new":       {"", "f-spec-size=+3&f-spec-shiny=false", "{size: 3, tier: silver, shiny: false}"},
		"scalars":   {"{note: a}", "f-spec-note=&f-spec-ratio=1.5&f-spec-port=80", "{ratio: 1.5, port: 80}"},
		"text":      {"{}", "f-spec-note=007&f-spec-port=http", `{note: "007", port: http}`},
		"add item":  {"{parts: [{name: a, x: 1}]}", "add=f-spec-parts&f-spec-parts-0-name=b", "{parts: [{name: b, x: 1}, {count: 1}]}"},
		"drop item": {"{parts: [{x: 1}, {x: 2}]}", "remove=f-spec-parts-0&f-spec-parts-1-name=b", "{parts: [{name: b, x: 2}]}"},
		"add group": {"{parts: [{}]}", "add=f-spec-parts-0-inner", "{parts: [{inner: {count: 1}}]}"},
		"map": {"{env: {a: x, b: z}}", "f-spec-env-0.key=c&remove=f-spec-env-1&f-spec-env-2.key=d&f-spec-env-2=1",
			`{env: {c: x, d: "1"}}`},
		"yaml": {"{}", "f-spec-free=a:+[1]", "{free: {a: [1]}}"},
	} {
		root := build(t, c.before)
		if got, _ := root.Read(send(t, root, c.typed)); !reflect.DeepEqual(got, parsed(t, "spec: "+c.want)) {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func errorsOf(root *Field) (all []string) {
	for f := range root.All {
		for _, message := range f.Errors {
			all = append(all, f.Name+" "+f.Text+": "+message)
		}
	}
	return all
}

func TestMistakesStayWhereTheyWereTyped(t *testing.T) {
	root := build(t, "{env: {a: x}}")
	got, _ := root.Read(send(t, root, "f-spec-size=many&f-spec-ratio=NaN&f-spec-env-1.key=a&f-spec-env-1=y"))
	want := []string{
		"f-spec-size many: this must be a whole number", "f-spec-ratio NaN: this must be a number",
		"f-spec-env-1 y: Another entry has this key.",
	}
	if got != nil || !slices.Equal(errorsOf(root), want) {
		t.Errorf("got %v and %q", got, errorsOf(root))
	}
}

func TestBlame(t *testing.T) {
	root := build(t, "{parts: [{name: a}], env: {a.b: x}}")
	for _, path := range []string{"spec.parts[0].name", "spec.env.a.b", "spec.free.deep", "spec.sizes"} {
		root.Blame(path, "bad")
	}
	want := []string{"f-spec : spec.sizes: bad", "f-spec-env-0 x: bad", "f-spec-free : spec.free.deep: bad", "f-spec-parts-0-name a: bad"}
	if root.Blame("status", "bad") || !slices.Equal(errorsOf(root), want) {
		t.Errorf("got %q", errorsOf(root))
	}
}

func TestParseRefuses(t *testing.T) {
	bomb := "a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a, ", 100) + "]"
	for _, text := range []string{"a: 1\n---\nb: 2", "a: 1\na: 2", "a: [", bomb, strings.Repeat("[", 5000) + strings.Repeat("]", 5000)} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%.40q was accepted", text)
		}
	}
	if got := parsed(t, "\uFEFF---\r\n# only\r\na: 1\r\n---\r\n"); got["a"] != int64(1) {
		t.Errorf("got %v", got)
	}
}

func TestMerge(t *testing.T) {
	merged, changes := Merge(
		parsed(t, "{s: {mine: 1, theirs: 1, both: 1, same: 1, dropped: 1, cut: 1}}"),
		parsed(t, "{s: {mine: 2, theirs: 1, both: 2, same: 2, dropped: 1}, m: {a: 1}}"),
		parsed(t, "{s: {mine: 1, theirs: 3, both: 3, same: 2, cut: 1}, m: {b: 1}}"))
	want := []Change{{"m.b", "1\n", false}, {"s.both", "3\n", true}, {"s.dropped", "", false}, {"s.same", "2\n", false},
		{"s.theirs", "3\n", false}}
	if !reflect.DeepEqual(merged, parsed(t, "{s: {mine: 2, theirs: 3, both: 2, same: 2}, m: {a: 1, b: 1}}")) ||
		!slices.Equal(changes, want) {
		t.Errorf("got %v and %v", merged, changes)
	}
}
