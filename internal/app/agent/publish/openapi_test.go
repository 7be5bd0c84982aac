package publish

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestStructuralEndsRecursionAndKeepsOnlyTheDefaultsOfKeys(t *testing.T) {
	const node = `{$ref: "#/components/schemas/Node"}`
	document := decode[openAPIDocument](t, `{components: {schemas: {
  Tree: {type: object, x-kubernetes-group-version-kind: [{group: example.io, version: v1, kind: Tree}], properties: {
    spec: {default: {}, allOf: [`+node+`]},
    byName: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: `+node+`},
    byColor: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [color], items: `+node+`}}},
  Node: {type: object, properties: {name: {type: string, default: ""}, color: {type: string, enum: [red]}, next: `+node+`}}}}}`)
	const others = `color: {type: string, enum: [red, ""]}, next: {type: object, x-kubernetes-preserve-unknown-fields: true}`
	want := decode[props](t, `{type: object, properties: {metadata: {type: object},
  spec: {type: object, properties: {name: {type: string}, `+others+`}},
  byName: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
    items: {type: object, properties: {name: {type: string, default: ""}, `+others+`}}},
  byColor: {type: array, items: {type: object, properties: {name: {type: string}, `+others+`}}}}}`)

	got, err := document.structural(schema.GroupVersionKind{Group: "example.io", Version: "v1", Kind: "Tree"})
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
}
