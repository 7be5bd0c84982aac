package form

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Schema is the part of an OpenAPI v3 schema that a form needs.
type Schema struct {
	Type        string             `json:"type"`
	Format      string             `json:"format"`
	Description string             `json:"description"`
	Default     json.RawMessage    `json:"default"`
	Enum        []json.RawMessage  `json:"enum"`
	Required    []string           `json:"required"`
	Properties  map[string]*Schema `json:"properties"`
	Items       *Schema            `json:"items"`
	// Values is the schema of a map's values, or a boolean.
	Values      json.RawMessage `json:"additionalProperties"`
	IntOrString bool            `json:"x-kubernetes-int-or-string"`
	Ref         string          `json:"$ref"`
	AllOf       []*Schema       `json:"allOf"`
}

// Document has the schemas of one group and version, as /openapi/v3 serves them.
type Document struct {
	Components struct {
		Schemas map[string]json.RawMessage `json:"schemas"`
	} `json:"components"`

	parsed map[string]*Schema
}

// Kind returns the schema of a kind's objects. It has no properties if the document does not describe them.
func (d *Document) Kind(kind schema.GroupVersionKind) *Schema {
	for _, name := range slices.Sorted(maps.Keys(d.Components.Schemas)) {
		var head struct {
			Kinds []schema.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
		}
		if strings.Contains(name, kind.Kind) && json.Unmarshal(d.Components.Schemas[name], &head) == nil &&
			slices.Contains(head.Kinds, kind) {
			return d.named(name)
		}
	}
	return &Schema{}
}

// named returns an empty schema for one that is missing or unusual, whose values are then edited as YAML.
func (d *Document) named(name string) *Schema {
	if d.parsed == nil {
		d.parsed = map[string]*Schema{}
	}
	if d.parsed[name] == nil {
		d.parsed[name] = parseSchema(d.Components.Schemas[name])
	}
	return d.parsed[name]
}

func parseSchema(text json.RawMessage) *Schema {
	parsed := &Schema{}
	if json.Unmarshal(text, parsed) != nil {
		return &Schema{}
	}
	return parsed
}

// resolve follows a reference, and keeps what the referring field says of itself.
func (d *Document) resolve(s *Schema) *Schema {
	if s == nil {
		return &Schema{}
	}
	reference := s.Ref
	if len(s.AllOf) == 1 && s.AllOf[0] != nil && reference == "" {
		reference = s.AllOf[0].Ref
	}
	if reference == "" {
		return s
	}
	resolved := *d.named(path.Base(reference))
	resolved.Description, resolved.Default = cmp.Or(s.Description, resolved.Description), s.Default
	return &resolved
}

// standard returns the default, or nil if that is absent or says nothing.
func (s *Schema) standard() (value any) {
	if text := string(s.Default); text == `""` || text == "{}" || utiljson.Unmarshal(s.Default, &value) != nil {
		return nil
	}
	return value
}

func (s *Schema) choices() (values []any) {
	if s.Type == "boolean" && len(s.Enum) == 0 {
		return []any{true, false}
	}
	for _, text := range s.Enum {
		var value any
		if utiljson.Unmarshal(text, &value) == nil && value != nil {
			values = append(values, value)
		}
	}
	return values
}

func (s *Schema) isScalar() bool {
	return s.IntOrString || slices.Contains([]string{"string", "integer", "number", "boolean"}, s.Type)
}
