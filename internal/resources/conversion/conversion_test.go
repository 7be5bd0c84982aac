package conversion_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/resources/conversion"
)

// schema is that of every version, but for the fields that only v1 has.
const schema = `{type: object, properties: {spec: {type: object, properties: {
  ONLY a: {type: string}, b: {type: string}, count: {type: integer}, ratio: {type: number},
  inner: {type: object, properties: {ONLY a: {type: string}}}, list: {type: array, items: {type: string}},
  ports: {type: array, items: {type: object, properties: {ONLY a: {type: string}}}},
  map: {type: object, additionalProperties: {type: string}}, free: {x-kubernetes-preserve-unknown-fields: true}}}}}`

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	kit.Must(t, utiljson.Unmarshal(kit.JSON(t, text), &value))
	return value
}

func compile(t *testing.T, conversions string) (*conversion.Converter, field.ErrorList) {
	t.Helper()
	schemas := map[string]*structural.Structural{}
	for version, only := range map[string]string{"v1": "extra: {type: string},", "v2": "", "v3": ""} {
		var props apiextensions.JSONSchemaProps
		given := parse[apiextensionsv1.JSONSchemaProps](t, strings.ReplaceAll(schema, "ONLY", only))
		kit.Must(t, apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&given, &props, nil))
		var err error
		schemas[version], err = structural.NewStructural(&props)
		kit.Must(t, err)
	}
	return conversion.Compile(parse[[]apis.APIVersionConversion](t, "["+conversions+"]"), schemas)
}

// step is the YAML of one conversion. Each rule is "field destination transformation", with paths below .spec.
func step(from, to, preserve string, rules ...string) string {
	var list string
	for _, rule := range rules {
		parts := append(strings.SplitN(rule, " ", 3), "")
		list += "{field: '.spec." + parts[0] + "', destination: '.spec." + parts[1] + "', transformation: '" + parts[2] + "'},"
	}
	return "{from: " + from + ", to: " + to + ", preserve: [" + preserve + "], rules: [" + list + "]},"
}

func up(rules ...string) string { return step("v1", "v2", "", rules...) }

func convert(t *testing.T, conversions string, u *unstructured.Unstructured, to string) error {
	t.Helper()
	converter, errs := compile(t, conversions)
	kit.Must(t, errs.ToAggregate())
	err := converter.Convert(u, to)
	u.SetAPIVersion("example.io/" + to)
	return err
}

func inV1(t *testing.T, spec string) *unstructured.Unstructured {
	return &unstructured.Unstructured{
		Object: parse[map[string]any](t, "{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}, spec: {"+spec+"}}"),
	}
}

func wantSpec(t *testing.T, u *unstructured.Unstructured, spec string) {
	t.Helper()
	if want := inV1(t, spec).Object["spec"]; !reflect.DeepEqual(u.Object["spec"], want) {
		t.Errorf("the spec is %#v, want %#v", u.Object["spec"], want)
	}
}

func TestRules(t *testing.T) {
	for name, c := range map[string]struct{ conversions, to, spec, want string }{
		"a field moves, and others are copied": {up("a b"), "v2", "a: x, count: 1", "b: x, count: 1"},
		"two trade places":                     {up("a b", "b a"), "v2", "a: x, b: z", "a: z, b: x"},
		"one feeds two":                        {up("a b", "a inner.a"), "v2", "a: x", "b: x, inner: {a: x}"},
		"an absent field runs no rule":         {up("a count int(self)"), "v2", "b: x", "b: x"},
		"an emptied object goes":               {up("inner.a a"), "v2", "inner: {a: x}", "a: x"},
		"a key of a map":                       {up("map.k a"), "v2", "map: {k: x, l: z}", "a: x, map: {l: z}"},
		"an integer fits a number":             {up("count ratio"), "v2", "count: 1", "ratio: 1"},
		"a large integer stays exact":          {up("count count self + 1"), "v2", "count: 9007199254740992", "count: 9007199254740993"},
		"a list is made":                       {up(`a list self.split("-")`), "v2", "a: x-z", "list: [x, z]"},
		"an object is made": {
			up(`list free {"size": dyn(size(self)), "first": self[0]}`), "v2", "list: [x]", "free: {size: 1, first: x}",
		},
		"none leaves the field out": {up("list a self[?3]"), "v2", "list: [x]", ""},
		"a duration becomes text":   {up("a b duration(self)"), "v2", "a: 90s", "b: 1m30s"},
		"steps are chained":         {up("a b") + step("v2", "v3", "", "b inner.a"), "v3", "a: x", "inner: {a: x}"},
		"the shortest way wins": {
			up("a b") + step("v2", "v3", "", "b inner.a") + step("v1", "v3", "", "a map.k"), "v3", "a: x", "map: {k: x}",
		},
		"without a way, all is copied": {up("a b"), "v3", "a: x", "a: x"},
	} {
		t.Run(name, func(t *testing.T) {
			u := inV1(t, c.spec)
			kit.Must(t, convert(t, c.conversions, u, c.to))
			wantSpec(t, u, c.want)
		})
	}
}

func TestARuleThatFailsNamesItsFields(t *testing.T) {
	for rule, cause := range map[string]string{
		"a count int(self)":   "conversion error",
		"a count self":        "type string, not integer",
		"a ratio 1.0 / 0.0":   "no form in JSON",
		"a free {1: self}":    "not a string",
		"a free 1 / (1 - 1)":  "division by zero",
		"a free " + expensive: "cost limit",
	} {
		err := convert(t, up(rule), inV1(t, "a: x"), "v2")
		if err == nil {
			t.Fatalf("the rule %q did not fail", rule)
		}
		kit.Contains(t, err.Error(), "from v1 to v2", ".spec.a to .spec.", cause)
	}
}

var expensive = strings.Repeat("[0,1,2,3,4,5,6,7,8,9].map(i, ", 7) + "i" + strings.Repeat(")", 7)

func TestPreservedFieldsSurviveARoundTrip(t *testing.T) {
	const annotation = "preserve.conversion.apis.kcp.io/v1"
	conversions := step("v1", "v2", ".spec.extra, .spec.list, .spec.inner, .spec.ports", "list a self[0]", "inner.a b") +
		step("v2", "v1", "", "a list [self]", "b inner.a")
	for name, c := range map[string]struct{ spec, inV2, annotation, want string }{
		"a field that v2 lacks":         {"extra: e", "count: 1", "", "extra: e, count: 1"},
		"what a rule shortens":          {"list: [x, z]", "a: x", "", "list: [x, z]"},
		"an object of which part moves": {"inner: {a: x, extra: e}", "b: x, inner: {}", "", "inner: {a: x, extra: e}"},
		"a list that v2 prunes":         {"ports: [{a: x, extra: e}]", "ports: [{a: x}]", "", "ports: [{a: x, extra: e}]"},
		"an edit wins": {
			"list: [x, z], ports: [{a: x, extra: e}]", "a: w, ports: [{a: w}]", "", "list: [w], ports: [{a: w}]",
		},
		"a removal wins":                {"extra: e, list: [x, z], ports: [{a: x}]", "", "", "extra: e"},
		"a malformed annotation":        {"list: [x, z]", "a: x", "{", "list: [x]"},
		"an invalid value":              {"extra: e", "", `{".spec.extra": 1}`, ""},
		"a field that is not preserved": {"extra: e", "", `{".spec.count": 1}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			u := inV1(t, c.spec)
			kit.Must(t, convert(t, conversions, u, "v2"))
			kit.Contains(t, u.GetAnnotations()[annotation], `{".spec.`)
			u.Object["spec"] = inV1(t, c.inV2).Object["spec"]
			if c.annotation != "" {
				u.SetAnnotations(map[string]string{annotation: c.annotation})
			}
			kit.Must(t, convert(t, conversions, u, "v1"))
			wantSpec(t, u, c.want)
			if len(u.GetAnnotations()) > 0 {
				t.Errorf("the annotations %v are left", u.GetAnnotations())
			}
		})
	}
}

func TestBadRulesAreRefusedWithTheirField(t *testing.T) {
	for conversions, want := range map[string][]string{
		step("v1", "v1", ""):               {"[0].to", "must differ"},
		step("v9", "v1", ""):               {"[0].from", "no such version"},
		up("a b", "missing a"):             {"[0].rules[1].field", "no such field"},
		up("a a.deeper"):                   {"[0].rules[0].destination", "no such field"},
		up("list[0] a"):                    {"[0].rules[0].field", "must be a path"},
		up("a count"):                      {"[0].rules[0].destination", "needs a transformation"},
		up("a b other"):                    {"[0].rules[0].transformation", "undeclared reference"},
		step("v1", "v2", "spec.a"):         {"[0].preserve[0]", "must be a path"},
		step("v1", "v2", ".metadata.name"): {"[0].preserve[0]", "same in every version"},
	} {
		_, errs := compile(t, conversions)
		if len(errs) != 1 {
			t.Fatalf("%s gives %v, want one error", conversions, errs)
		}
		kit.Contains(t, errs[0].Error(), want...)
	}
}

func TestRulesCannotMultiplyAnObject(t *testing.T) {
	for _, transformation := range []string{"", " self"} {
		var rules []string
		for i := range 40 {
			rules = append(rules, fmt.Sprint("a map.k", i, transformation))
		}
		err := convert(t, up(rules...), inV1(t, "a: "+strings.Repeat("x", 1<<20)), "v2")
		kit.Contains(t, fmt.Sprint(err), "more than 32 MiB")
	}
}
