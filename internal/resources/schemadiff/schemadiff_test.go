package schemadiff

import (
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

type row struct{ name, previous, next, want string }

// check runs rows whose YAML stands for the % in template.
func check(t *testing.T, template string, rows []row) {
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			var previous, next apiextensionsv1.CustomResourceDefinitionSpec
			for spec, text := range map[*apiextensionsv1.CustomResourceDefinitionSpec]string{&previous: r.previous, &next: r.next} {
				if err := yaml.UnmarshalStrict([]byte(strings.Replace(template, "%", text, 1)), spec); err != nil {
					t.Fatal(err)
				}
				if changes := Breaking(spec, spec); len(changes) > 0 {
					t.Errorf("a definition breaks itself: %v", changes)
				}
			}
			var lines []string
			for _, change := range Breaking(&previous, &next) {
				lines = append(lines, change.String())
			}
			if got := strings.Join(lines, "\n"); got != r.want {
				t.Errorf("got:\n%s\nwant:\n%s", got, r.want)
			}
		})
	}
}

const (
	ofSpec   = `{versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {%}}}}}]}`
	withA    = `type: object, properties: {a: {type: string}}`
	preserve = `, x-kubernetes-preserve-unknown-fields: true`
	pruned   = `: is removed, so a later write will prune it`
)

func TestFields(t *testing.T) {
	check(t, ofSpec, []row{
		{
			"removed, in order", `type: object, properties: {b: {type: string}, a: {type: string}}`,
			`type: object`, "v1 spec.a" + pruned + "\nv1 spec.b" + pruned,
		},
		{"removed but preserved", withA, `type: object` + preserve, "v1 spec.a: is removed from the schema; its values stay, unchecked"},
		{"removed in a list", `type: array, items: {` + withA + `}`, `type: array, items: {type: object}`, "v1 spec[*].a" + pruned},
		{
			"removed in a list that preserves", `type: array, items: {` + withA + `}`, `type: array, items: {type: object}` + preserve,
			"v1 spec[*].a: is removed from the schema; its values stay, unchecked",
		},
		{
			"removed in a map", `type: object, additionalProperties: {` + withA + `}`,
			`type: object, additionalProperties: {type: object}`, "v1 spec[*].a" + pruned,
		},
		{"map becomes a struct", `type: object, additionalProperties: {type: string}`, withA, "v1 spec[*]" + pruned},
		{
			"struct becomes a map of another type", withA, `type: object, additionalProperties: {type: boolean}`,
			"v1 spec.a: the type changes from string to boolean",
		},
		{
			"no longer preserved", withA + preserve, withA,
			"v1 spec: unknown fields are no longer preserved, so a later write will prune them",
		},
		{"retyped, named once", withA, `type: string`, "v1 spec: the type changes from object to string"},
		{"number to integer", `type: number`, `type: integer`, "v1 spec: the type changes from number to integer"},
		{
			"int-or-string to string", `x-kubernetes-int-or-string: true`, `type: string`,
			"v1 spec: the type changes from integer or string to string",
		},
		{"new and required", `type: object`, withA + `, required: [a]`, "v1 spec.a: is now required, and has no default"},
		{
			"required loses its default", `type: object, required: [a], properties: {a: {type: string, default: x}}`,
			withA + `, required: [a]`, "v1 spec.a: is now required, and has no default",
		},
		{"a name of two lines", `type: object, properties: {"a\nb": {type: string}}`, `type: object`, `"v1 spec.a\nb` + pruned + `"`},
	})
}

func TestValidation(t *testing.T) {
	check(t, ofSpec, []row{
		{"enum shrinks", `type: string, enum: [a, b, c]`, `type: string, enum: [b, d]`, `v1 spec: no longer allows "a", "c"`},
		{"enum appears", `type: string`, `type: string, enum: [a]`, `v1 spec: now allows only "a"`},
		{"pattern appears", `type: string`, `type: string, pattern: ^a`, `v1 spec: must now match the pattern "^a"`},
		{
			"range", `type: integer, minimum: 1, maximum: 9`, `type: integer, minimum: 2, maximum: 8`,
			"v1 spec: minimum tightens from 1 to 2\nv1 spec: maximum tightens from 9 to 8",
		},
		{
			"exclusive", `type: number, maximum: 9`, `type: number, maximum: 9, exclusiveMaximum: true`,
			"v1 spec: maximum tightens from 9 to 9 (exclusive)",
		},
		{
			"length", `type: string`, `type: string, minLength: 1, maxLength: 2000000`,
			"v1 spec: minLength tightens from none to 1\nv1 spec: maxLength tightens from none to 2000000",
		},
		{"items", `type: array, maxItems: 1`, `type: array, maxItems: 0`, "v1 spec: maxItems tightens from 1 to 0"},
		{"properties", `type: object, minProperties: 1`, `type: object, minProperties: 2`, "v1 spec: minProperties tightens from 1 to 2"},
		{"list type", `type: array`, `type: array, x-kubernetes-list-type: set`, "v1 spec: the list type changes from atomic to set"},
		{
			"list keys", `type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [b, a]`,
			`type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [a]`,
			"v1 spec: the list type changes from map by a+b to map by a",
		},
		{
			"map type", `type: object`, `type: object, x-kubernetes-map-type: atomic`,
			"v1 spec: the map type changes from granular to atomic",
		},
		{"nullable", `type: string, nullable: true`, `type: string`, "v1 spec: is no longer nullable"},
	})
}

func TestHarmlessChanges(t *testing.T) {
	check(t, ofSpec, []row{
		{"description", `type: string`, `type: string, description: words`, ""},
		{"optional field", `type: object`, withA, ""},
		{"required with a default", `type: object`, `type: object, required: [a], properties: {a: {type: string, default: x}}`, ""},
		{"required inside a new optional field", `type: object`, `type: object, properties: {b: {` + withA + `, required: [a]}}`, ""},
		{"no longer required", withA + `, required: [a]`, withA, ""},
		{"now preserved", withA, withA + preserve, ""},
		{"struct becomes a map that holds it", withA, `type: object, additionalProperties: {type: string}`, ""},
		{
			"embedded metadata", `type: object, x-kubernetes-embedded-resource: true, properties: {kind: {type: string}}`,
			`type: object, x-kubernetes-embedded-resource: true`, "",
		},
		{"wider type and range", `type: integer, minimum: 1, maximum: 9, exclusiveMaximum: true`, `type: number, maximum: 9`, ""},
		{"int-or-string", `type: string`, `x-kubernetes-int-or-string: true`, ""},
		{"wider sizes", `type: string, maxLength: 3`, `type: string, minLength: 0, maxLength: 4, nullable: true`, ""},
		{"enum grows", `type: string, enum: [a]`, `type: string, enum: [b, a]`, ""},
		{"enum goes", `type: string, enum: [a]`, `type: string`, ""},
		{"default list type spelled out", `type: array`, `type: array, x-kubernetes-list-type: atomic`, ""},
	})
}

func TestVersions(t *testing.T) {
	const (
		v1, v2  = `name: v1, served: true`, `name: v2, served: true`
		stored  = `, storage: true`
		schemaA = `, schema: {openAPIV3Schema: {` + withA + `}}`
		empty   = `, schema: {openAPIV3Schema: {type: object}}`
	)
	list := func(versions ...string) string { return `versions: [{` + strings.Join(versions, `}, {`) + `}]` }
	check(t, `{%}`, []row{
		{
			"scope and kind", `scope: Cluster, names: {kind: A}`, `scope: Namespaced, names: {kind: B}`,
			"the scope changes from Cluster to Namespaced\nthe kind changes from A to B",
		},
		{"served version dropped", list(v1+stored, v2), list(v1 + stored), "v2: the served version is dropped"},
		{"no longer served", list(v1+stored, v2), list(v1+stored, `name: v2`), "v2: the version is no longer served"},
		{
			"stored version dropped", list(v1+stored, v2), list(v2 + stored),
			"v1: the stored version is dropped, so stored objects can no longer be converted",
		},
		{"unused version dropped", list(v1+stored, `name: v2`), list(v1 + stored), ""},
		{
			"subresources", list(v1 + `, subresources: {status: {}, scale: {}}`), list(v1),
			"v1: the status subresource is removed\nv1: the scale subresource is removed",
		},
		{"selectable field", list(v1 + `, selectableFields: [{jsonPath: .spec.a}]`), list(v1), "v1 spec.a: is no longer selectable"},
		{"columns", list(v1 + `, additionalPrinterColumns: [{name: A}]`), list(v1), ""},
		{
			"root metadata", list(v1 + `, schema: {openAPIV3Schema: {type: object, properties: {metadata: {type: object}}}}`),
			list(v1 + empty), "",
		},
		{"storage moves to the same schema", list(v1 + stored + schemaA), list(v1+schemaA, v2+stored+schemaA), ""},
		{
			"nothing is served", list(v1 + stored), list(`name: v1` + stored),
			"v1: no version is served any more, so stored objects cannot be read",
		},
	})
}
