package manifest

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// contents returns what a file's objects hold.
func contents(text []byte) (all []map[string]any, err error) {
	objects, err := Parse("file", text)
	for _, object := range objects {
		var content map[string]any
		if err := object.Decode(&content); err != nil {
			return nil, err
		}
		content["apiVersion"], content["kind"] = object.APIVersion, object.Kind
		all = append(all, content)
	}
	return all, err
}

// FuzzManifest demands that any file is refused by name or read, and reads the same however it was saved.
func FuzzManifest(f *testing.F) {
	for _, seed := range []string{
		clean, asJSON, asJSON + asJSON, "[" + asJSON + "]", "---\n" + clean + "---\n",
		"kind: ThingList\napiVersion: v1\nitems: [{a: yes}, {on: 2024-01-02}]",
		"base: &a {kind: A, apiVersion: v1}\n<<: *a", "&a [*a]",
		"{kind: A, apiVersion: v1, n: [1e3, 0x10, .inf, !!binary aGk=], ? [a] : b}", "```yaml\n", "a:\n\tb: c",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		want, err := contents(text)
		if err != nil && !strings.HasPrefix(err.Error(), "file: ") {
			t.Fatalf("the refusal does not name the file: %v", err)
		}
		if err != nil || !utf8.Valid(text) || bytes.ContainsAny(text, "\r\ufeff") {
			return
		}
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(text)
		if err != nil {
			t.Fatal(err)
		}
		for form, saved := range map[string][]byte{
			"CRLF": bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")), "a BOM": append([]byte("\ufeff"), text...), "UTF-16": wide,
		} {
			if got, err := contents(saved); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("with %s it reads as %v, %v; want %v", form, got, err, want)
			}
		}
	})
}

// FuzzJSON holds our reading of JSON to Kubernetes' own.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{
		`null`, `"\ud83d\udcd0\/"`, `[1, -0, 1.0, 1e3, 9007199254740993, true]`,
		`{"yes": "no", "": {}, "a": []}`, `{"<<": {"a": 1}}`, `"2024-01-02"`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		text := []byte(`{"apiVersion": "v1", "kind": "Thing", "value": ` + value + "}")
		var want map[string]any
		if !json.Valid([]byte(value)) || !utf8.Valid(text) || strings.ContainsAny(value, "\ufeff") ||
			utiljson.Unmarshal(text, &want) != nil {
			return
		}
		got, err := contents(text)
		if err != nil && strings.Contains(err.Error(), "already defined") {
			return // a repeated key is refused, where Kubernetes takes the last
		}
		// As text, since 1.0 may become 1.
		gotText, errGot := json.Marshal(got)
		wantText, errWant := json.Marshal([]any{want})
		if err != nil || errGot != nil || errWant != nil || !bytes.Equal(gotText, wantText) {
			t.Fatalf("got %s, %v; want %s", gotText, err, wantText)
		}
	})
}
