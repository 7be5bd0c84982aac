package customresource

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestFieldsThatNoConversionMoves(t *testing.T) {
	version := func(name, flags, fields string) string {
		return fmt.Sprintf(
			`{name: %s, %s, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}`,
			name, flags, fields)
	}
	define := func(rest string, versions ...string) *Definition {
		d := &Definition{}
		if err := yaml.UnmarshalStrict([]byte("{spec: {versions: ["+strings.Join(versions, ", ")+"]"+rest+"}"), d); err != nil {
			t.Fatal(err)
		}
		return d
	}
	const (
		stored, served, none = "served: true, storage: true", "served: true", "}"
		a, b                 = "a: {type: string}", "b: {type: string}"
		there                = "{from: v1, to: v2, rules: [{field: .spec.a, destination: .spec.in.b}]}"
		back                 = "{from: v2, to: v1, rules: [{field: .spec.in.b, destination: .spec.a}]}"
		nested               = "in: {type: object, properties: {" + b + "}}"
	)
	with := func(conversions ...string) string { return "}, conversions: [" + strings.Join(conversions, ", ") + "]" }
	first, old := define(none, version("v1", stored, a)), version("v1", served, a)
	lossy := define(none, version("v1", stored, a), version("v2", served, b))
	for name, c := range map[string]struct {
		previous, next *Definition
		want           string
	}{
		"same fields":          {first, define(none, old, version("v2", stored, a+","+b)), ""},
		"renamed":              {first, define(none, old, version("v2", stored, b)), "FieldNotConverted v1 spec.a"},
		"retyped":              {first, define(none, old, version("v2", stored, "a: {type: integer}")), "FieldNotConverted v1 spec.a"},
		"only served":          {first, lossy, "FieldNotConverted v1 spec.a"},
		"lossy already":        {lossy, lossy, ""},
		"lossy and now stored": {lossy, define(none, old, version("v2", stored, b)), "FieldNotConverted v1 spec.a"},
		"removed, named once":  {first, define(none, version("v1", served, b), version("v2", stored, b)), "FieldRemoved v1 spec.a"},
		"webhook":              {first, define(", conversion: {strategy: Webhook}}", old, version("v2", stored, b)), ""},
		"moved":                {first, define(with(there), old, version("v2", stored, nested)), ""},
		"moved and back":       {first, define(with(there, back), version("v1", stored, a), version("v2", served, nested)), ""},
		"no way back": {
			first, define(with(there), version("v1", stored, a), version("v2", served, nested)), "FieldNotConverted v1 spec.in",
		},
		"preserved": {
			first, define(with("{from: v1, to: v2, rules: [], preserve: [.spec.a]}"), old, version("v2", stored, b)), "",
		},
		"through another": {first, define(with(there, "{from: v2, to: v3, rules: [{field: .spec.in.b, destination: .spec.b}]}"),
			old, version("v2", "served: false", nested), version("v3", stored, b)), ""},
		"part of what moves": {define(none, version("v1", stored, nested)),
			define(with("{from: v1, to: v2, rules: [{field: .spec.in, destination: .spec.out}]}"),
				version("v1", served, nested), version("v2", stored, "out: {type: object}")), "FieldNotConverted v1 spec.out.b"},
	} {
		var got []string
		for _, change := range Breaking(c.previous, c.next, "v1") {
			got = append(got, fmt.Sprint(change.Damage, " ", change.Version, " ", change.Path))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
