package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

const (
	clean = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: points.example.io
spec:
  versions:
  - name: v1
    served: true
    schema:
      openAPIV3Schema:
        description: "Größe/📐\nof 2024"
        default: "2024-01-02"
        required: ["y"]
        properties:
          "y":
            enum: ["on", "off"]
            items:
              maxLength: 9007199254740993
`
	jsonBody = `"metadata": {"name": "points.example.io"},
	"spec": {"versions": [{"name": "v1", "served": true, "schema": {"openAPIV3Schema": {
		"description": "Größe\/\ud83d\udcd0\nof 2024", "default": "2024-01-02", "required": ["y"],
		"properties": {"y": {"enum": ["on", "off"], "items": {"maxLength": 9007199254740993}}}}}}]}`
	asJSON = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", ` + jsonBody + "}\n"
)

func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }

func decode(text string) (all []apiextensionsv1.CustomResourceDefinition, err error) {
	objects, err := Parse("f", []byte(text))
	for _, object := range objects {
		var crd apiextensionsv1.CustomResourceDefinition
		if err := object.Decode(&crd); err != nil {
			return nil, err
		}
		crd.APIVersion, crd.Kind = object.APIVersion, object.Kind
		all = append(all, crd)
	}
	return all, err
}

func TestSavedFormsReadTheSame(t *testing.T) {
	want, err := decode(clean)
	if err != nil || *want[0].Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["y"].Items.Schema.MaxLength != 9007199254740993 {
		t.Fatal(want, err)
	}
	crlf := edited("\n", "\r\n")
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for name, form := range map[string]struct {
		text  string
		count int
	}{
		"CRLF":            {crlf, 1},
		"byte order mark": {"\ufeff" + clean, 1},
		"UTF-16":          {utf16(unicode.LittleEndian, crlf), 1},
		"UTF-16, JSON":    {utf16(unicode.BigEndian, asJSON), 1},
		"joined files":    {"\ufeff" + crlf + "\ufeff---\r\n" + crlf, 2},
		"empty documents": {"# top\n---\n---\n" + clean + "--- # next\n\n# nothing\n---\n" + clean + "...\n---", 2},
		"no last newline": {strings.TrimSpace(clean), 1},
		"bare words":      {edited(`"y"`, "y", `"on", "off"`, "on, off", "true", "yes", `"2024-01-02"`, "2024-01-02"), 1},
		"anchors":         {edited("name: v1", "<<: {name: v1}", `["y"]`, `[&y "y"]`), 1},
		"empty fields":    {edited("spec:", "  creationTimestamp: null\nspec:\n  preserveUnknownFields: false"), 1},
		"JSON":            {asJSON, 1},
		"JSON stream":     {asJSON + asJSON, 2},
		"JSON array":      {"[" + asJSON + "," + asJSON + "]", 2},
		"List":            {"apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(clean, "\n", "\n  "), 1},
		"empty List":      {"{apiVersion: v1, kind: List, items: []}\n---\n" + clean, 1},
		"list from an API": {
			`{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinitionList", "items": [{` + jsonBody + `}]}`, 1,
		},
	} {
		got, err := decode(form.text)
		if err != nil || len(got) != form.count {
			t.Errorf("%s: %d objects, %v", name, len(got), err)
		}
		for _, crd := range got {
			if !reflect.DeepEqual(crd, want[0]) {
				t.Errorf("%s: got %v", name, crd)
			}
		}
	}
}

func TestRefusalsNameTheLineAndTheCause(t *testing.T) {
	for want, text := range map[string]string{
		`line 19: mapping key "apiVersion" already defined at line 1: remove one, or put ---`: clean + clean,
		`line 9: mapping key "served" already defined`: edited("served: true",
			"served: true\n    served: false"),
		`line 2: mapping key "served" already defined`: strings.Replace(asJSON,
			`"served": true`, `"served": true, "served": false`, 1),
		`line 6: this document lacks apiVersion or kind`:                                      edited("spec:", "---\nspec:"),
		`line 1: this is text`:                                                                "Here is the CRD\n---\n" + clean,
		`line 8: unknown field "spec.versions[0].Served"`:                                     edited("served", "Served"),
		`line 18: unknown field "spec.versions[0].schema.openAPIV3Schema.properties.y.items.`: edited("maxLength", "maxLenght"),
		`line 8: spec.versions.served is of the type string, but must be bool`:                edited("true", `"true"`),
		`line 11: this is not UTF-8`:                                                          edited("ö", "\xf6"),
		`line 1: this is not UTF-8`:                                                           "a\x00p\x00i\x00",
		`line 4: YAML cannot be indented with tabs`:                                           edited("  name: points", "\tname: points"),
		`line 2: this has a no-break space`:                                                   edited("kind: ", "kind:\u00a0"),
		`line 1: this is a Markdown fence`:                                                    "```yaml\n" + clean + "```",
		`line 1: this is a template`: "{{- if .Values.crds }}\n" +
			clean + "{{- end }}",
		`line 1: JSON has no comments`: "// mine\n" + asJSON,
		`line 4: unexpected EOF`:       strings.TrimSuffix(asJSON, "}\n"),
		`line 3: invalid character`: strings.Replace(asJSON,
			`, "default"`, ` "default"`, 1),
	} {
		if _, err := decode(text); err == nil || !strings.HasPrefix(err.Error(), "f: "+want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}

func TestDirectories(t *testing.T) {
	directory := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": clean, "b.JSON": asJSON, "empty.yml": "", "._a.yaml": "\x00", "README.md": "# CRDs: all",
		"kustomization.yaml": "resources: [a.yaml]", "more/c.yaml": clean,
	} {
		path := filepath.Join(directory, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for recursive, want := range map[bool]struct{ objects, notes int }{false: {2, 2}, true: {3, 1}} {
		var notes []string
		note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
		objects, err := Reader{Recursive: recursive, Note: note}.Read(directory)
		if err != nil || len(objects) != want.objects || len(notes) != want.notes {
			t.Errorf("recursive %v: %d objects, the notes %q, %v", recursive, len(objects), notes, err)
		}
	}
}
