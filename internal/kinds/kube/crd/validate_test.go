package crd

import (
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

func TestRememberedDefinitionsAreValidatedAsNewOnes(t *testing.T) {
	const valid = `
metadata: {name: things.a.k8s.io, labels: {a: b}, annotations: {api-approved.kubernetes.io: unapproved, other: x}}
spec:
  group: a.k8s.io
  scope: Cluster
  names: {plural: things, kind: Thing}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-validations: [{rule: "true"}]}}}`
	v := newValidator()
	for _, c := range []struct {
		from, to string
		valid    bool
	}{
		{"", "", true}, {"{a: b}", "{a: c}", true}, {"{a: b}", "{a: '?'}", false}, {"name: things.", "name: others.", false},
		{"name: things.", "generateName: a, name: things.", false}, {"unapproved", "maybe", false}, {`"true"`, `"1"`, false},
		{"other: x", "coppice.dev/column-expressions: x", false}, {"labels:", "namespace: a, labels:", false},
	} {
		crd := &definition{}
		if err := yaml.UnmarshalStrict([]byte(strings.Replace(valid, c.from, c.to, 1)), crd); err != nil {
			t.Fatal(err)
		}
		crd.Default()
		prepare(t.Context(), crd, nil)
		got, want := v.validate(t.Context(), crd, nil), customresource.Validate(t.Context(), crd, nil)
		if !reflect.DeepEqual(got, want) || (len(got) == 0) != c.valid {
			t.Errorf("with %q, got %v, want %v", c.to, got, want)
		}
	}
	if v.valid.Len() != 1 {
		t.Errorf("%d definitions are remembered, want one", v.valid.Len())
	}
}
