package rules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

func compileYAML(t *testing.T, spec string) (*Rules, error) {
	t.Helper()
	var parsed v1alpha1.PublishedResourceSpec
	kit.Must(t, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &parsed))
	return Compile(&parsed)
}

func mustCompile(t *testing.T, spec string) *Rules {
	t.Helper()
	r, err := compileYAML(t, spec)
	kit.Must(t, err)
	return r
}

func object(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	u := &unstructured.Unstructured{}
	kit.Must(t, u.UnmarshalJSON(kit.JSON(t, "{apiVersion: example.io/v1, kind: Thing, "+fields+"}")))
	return u
}

func TestABadRuleIsNamed(t *testing.T) {
	const secret = "identifier: a, origin: kcp, kind: Secret, "
	const named = "object: {reference: {path: spec.name}}"
	for spec, want := range map[string]string{
		`naming: {name: "{{ .Object"}`:                                           "spec.naming.name: template",
		`naming: {name: "{{ env \"HOME\" }}"}`:                                   `function "env" not defined`,
		`naming: {name: "{{ .Cluster }}"}`:                                       "can't evaluate field Cluster",
		`naming: {name: "{{ .ClusterPath }}"}`:                                   "needs spec.enableWorkspacePaths",
		`naming: {name: $remoteNme}`:                                             "unknown placeholder",
		`related: [{` + secret + `object: {reference: {path: "{.spec.name}"}}}]`: "is no path",
		`naming: {namespace: Capital}`:                                           "cannot be a namespace",
		`naming: {namespace: a, strategy: PerNamespace}`:                         "names the namespaces itself",
		`filter: {resource: {matchExpressions: [{key: a, operator: Near}]}}`:     "spec.filter.resource",
		`mutation: {spec: [{}]}`:                                                 "spec.mutation.spec[0]: give exactly one",
		`mutation: {spec: [{delete: {path: a}, regex: {path: a}}]}`:              "give exactly one",
		`mutation: {spec: [{delete: {path: "spec.items.#.password"}}]}`:          "must name one value",
		`mutation: {spec: [{delete: {path: ".spec.password"}}]}`:                 "must name one value",
		`mutation: {spec: [{delete: {path: "spec.items[0]"}}]}`:                  "must name one value",
		`mutation: {status: [{regex: {path: a, pattern: "("}}]}`:                 "spec.mutation.status[0].regex.pattern",
		`mutation: {spec: [{cel: {path: a, expression: nobody}}]}`:               "undeclared reference to 'nobody'",
		`related: [{identifier: a, origin: kcp, ` + named + `}]`:                 "give version and resource",
		`related: [{identifier: a, origin: kcp, kind: Pod, ` + named + `}]`:      "Secret or ConfigMap",
		`related: [{` + secret + `object: {}}]`:                                  "spec.related[0].object: give exactly one",
		`related: [{` + secret + named + `}, {` + secret + named + `}]`:          "used twice",
		`related: [{` + secret + `object: {selector: {rewrite: {regex: {}}}}}]`:  "it would match everything",
	} {
		if _, err := compileYAML(t, spec); fault.ReasonOf(err, "") != "InvalidRule" || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", spec, want, err)
		}
	}
}

func TestNaming(t *testing.T) {
	// These are the first 20 digits of the SHA3-256 of "default", "a" and "".
	const ofDefault, ofA, ofNothing = "2747cabbb481a433679f", "80084bf2fba02475726f", "a7ffc6f8bf1ed76651c1"
	const inDefault = "metadata: {namespace: default, name: a}"
	for _, c := range []struct {
		naming, original string
		namespaced       bool
		want             string
	}{
		{"", inDefault, true, "id/" + ofDefault + "-" + ofA},
		{"", inDefault, false, "/id-" + ofDefault + "-" + ofA},
		{"", "metadata: {name: a}", true, "id/" + ofNothing + "-" + ofA},
		{"namespace: all", inDefault, true, "all/id-" + ofDefault + "-" + ofA},
		{"strategy: PerNamespace", inDefault, true, "id-" + ofDefault + "/a"},
		{"strategy: PerNamespace", inDefault, false, "/id-" + ofDefault + "-" + ofA},
		{
			"namespace: $remoteClusterName-$remoteNamespace, name: $remoteName-$remoteNameHash",
			inDefault, true, "id-default/a-86f7e437faa5a7fce15d",
		},
		{`name: " {{ .Object.metadata.name | upper | sha3short | trunc 4 }} "`, inDefault, true, "id/1c9e"},
		{`name: "{{ .Object.spec.name }}"`, inDefault, true, "not set"},
		{`name: "{{ .Object.spec.name }}"`, inDefault + `, spec: {name: "../../x"}`, true, "cannot be a name"},
		{`name: "{{ .Object.spec.name }}"`, inDefault + `, spec: {name: ""}`, true, "cannot be a name"},
		{`namespace: "{{ .Object.spec.name }}"`, inDefault + `, spec: {name: ""}`, true, "cannot be a namespace"},
	} {
		place, err := mustCompile(t, "naming: {"+c.naming+"}").Naming.Of(Consumer{ID: "id"}, object(t, c.original), c.namespaced)
		if err == nil && place.String() != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, %v", c, place, err)
		}
	}
}

func TestMutations(t *testing.T) {
	const before = `spec: {size: 2, big: 9007199254740993, names: [a, b], a.b: dotted}`
	for mutation, after := range map[string]string{
		`{delete: {path: spec.names.0}}, {delete: {path: spec.missing}}`:          `names: [b]`,
		`{regex: {path: 'spec.a\.b', pattern: "(t+)", replacement: "<$1>"}}`:      `a.b: "do<tt>ed"`,
		`{regex: {path: spec.missing, pattern: x, replacement: z}}`:               `size: 2`,
		`{regex: {path: spec.new, replacement: set}}`:                             `new: set`,
		`{template: {path: spec.size, template: "{{ .Value.Int }}GB"}}`:           `size: 2GB`,
		`{template: {path: spec.new, template: "{{ .RemoteObject.spec.node }}"}}`: `new: seven`,
		`{cel: {path: spec.size, expression: "value + size(self.spec.names)"}}`:   `size: 4`,
		`{cel: {path: spec.new, expression: "{'of': [other.spec.node, value]}"}}`: `new: {of: [seven, null]}`,
	} {
		original, want := object(t, before), object(t, before)
		for name, value := range object(t, "spec: {"+after+"}").Object["spec"].(map[string]any) {
			want.Object["spec"].(map[string]any)[name] = value
		}
		got, err := mustCompile(t, "mutation: {spec: ["+mutation+"]}").Spec.Apply(original, object(t, "spec: {node: seven}"))
		kit.Must(t, err)
		if diff := cmp.Diff(want, got) + cmp.Diff(object(t, before), original); diff != "" {
			t.Errorf("%s:\n%s", mutation, diff)
		}
	}
}

func TestCELHasACostLimit(t *testing.T) {
	r := mustCompile(t, `mutation: {spec: [{cel: {path: spec.list, expression: "value.map(a, value.map(b, value.map(c, a)))"}}]}`)
	_, err := r.Spec.Apply(object(t, "spec: {list: ["+strings.Repeat("1, ", 1000)+"]}"), nil)
	kit.Contains(t, fmt.Sprint(err), "spec.mutation.spec[0]", "cost limit")
}

func TestLocators(t *testing.T) {
	primary := Primary{
		Consumer{ID: "id"}, object(t, "spec: {users: [{secret: a}, {secret: b}], one: [x], bad: a/b}"),
		object(t, "spec: {users: [{secret: copy-a}, {secret: copy-b}], one: [x, z], bad: a/b}"),
	}
	for locator, want := range map[string]string{
		`reference: {path: "spec.users.#.secret"}`:                                         `[{copy-a a} {copy-b b}] <nil> false`,
		`reference: {path: spec.users.0.secret, regex: {pattern: "$", replacement: -tls}}`: `[{copy-a-tls a-tls}] <nil> false`,
		`reference: {path: status.secret, regex: {replacement: fixed}}`:                    `[] <nil> false`,
		`reference: {path: spec.one}`:                                                      `2 names on one side, and 1 on the other`,
		`reference: {path: spec.bad}`:                                                      `cannot be a name`,
		`template: {template: "{{ .Object.status.secret }}"}`:                              `[] <nil> false`,
		`template: {template: "{{ .ClusterName }}"}`:                                       `[{id id}] <nil> false`,
		`template: {template: "ca-{{ .Side }}"}`:                                           `[{ca-service ca-kcp}] <nil> true`,
	} {
		l := mustCompile(t, "related: [{identifier: a, origin: service, kind: Secret, object: {"+locator+"}}]").Related[0].Names
		pairs, err := l.Find(primary, nil)
		if got := fmt.Sprint(pairs, err, l.Fixed); !strings.Contains(got, want) {
			t.Errorf("%s: want %s, got %s", locator, want, got)
		}
	}
}

func TestAMisspeltPathIsNamed(t *testing.T) {
	var schema apiextensionsv1.JSONSchemaProps
	kit.Must(t, yaml.Unmarshal([]byte(`properties: {status: {x-kubernetes-preserve-unknown-fields: true}, spec: {properties: {
	  size: {}, users: {items: {properties: {secret: {}}}}, zones: {additionalProperties: {properties: {count: {}}}}}}}`), &schema))
	reference := func(path string) string {
		return "related: [{identifier: a, origin: kcp, kind: Secret, object: {reference: {path: '" + path + "'}}}]"
	}
	for spec, want := range map[string]string{
		`mutation: {spec: [{delete: {path: spec.users.0.secret}}, {delete: {path: spec.zones.east.count}}]}`: "<nil>",
		`mutation: {spec: [{delete: {path: metadata.labels.a}}], status: [{delete: {path: status.any}}]}`:    "<nil>",
		`mutation: {spec: [{delete: {path: spec.Size}}]}`:                                                    `no field "Size"`,
		`mutation: {spec: [{delete: {path: spec.users.secret}}]}`:                                            `no field "secret"`,
		`mutation: {status: [{delete: {path: spec.size}}]}`:                                                  "does not start with status",
		reference(`spec.users.#.secret`):                                                                     "<nil>",
		reference(`spec.users.#(secret!="").secret`):                                                         "<nil>",
		reference(
			`spec.users.#.secrets`): `no field "secrets"`,
	} {
		kit.Contains(t, fmt.Sprint(mustCompile(t, spec).CheckPaths(&schema)), want)
	}
}
