package printercolumns

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/registry/rest"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

// The schema bounds almost nothing, like most that people write.
const testSchema = `
type: object
properties:
  spec:
    type: object
    properties:
      text: {type: string}
      absent: {type: string}
      count: {type: integer}
      ratio: {type: number}
      port: {x-kubernetes-int-or-string: true}
      every: {type: string, format: duration}
      key: {type: string, format: byte}
      max-age: {type: integer}
      tags: {type: array, items: {type: string}}
      limits: {type: object, additionalProperties: {type: integer}}
      free: {type: object, x-kubernetes-preserve-unknown-fields: true}
      inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
      conditions: {type: array, items: {type: object, properties: {type: {type: string}, status: {type: string}}}}
`

const testObject = `
apiVersion: example.io/v1
kind: Thing
metadata:
  name: one
  namespace: shop
  uid: abc
  generation: 3
  creationTimestamp: "2001-02-03T04:05:06Z"
  labels: {app.io/tier: gold}
  annotations: {note: kept}
  finalizers: [example.io/hold]
  ownerReferences: [{apiVersion: v1, kind: Secret, name: boss, uid: def, controller: true}]
spec:
  text: hello
  count: 7
  ratio: 2.75
  port: http
  every: 24h7m10s
  key: aGk=
  max-age: 9
  tags: [a, b]
  limits: {cpu: 2}
  free: {any: [1]}
  inner: {apiVersion: v1, kind: Pod, metadata: {name: in}}
  conditions: [{type: Synced, status: "False"}, {type: Ready, status: "True"}]
`

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// define returns the table of one column, and why the column would be refused.
func define(t *testing.T, columnType, expression string) (rest.TableConvertor, error) {
	t.Helper()
	v := crdtypes.Version{
		Schema: &apiextensionsv1.CustomResourceValidation{
			OpenAPIV3Schema: decode[*apiextensionsv1.JSONSchemaProps](t, testSchema),
		},
		AdditionalPrinterColumns: []apisv1alpha1.PrinterColumn{{Name: "A", Type: columnType, Expression: expression}},
	}
	_, root, err := v.Structural()
	if err != nil {
		t.Fatal(err)
	}
	crd := &crdtypes.CustomResourceDefinition{Spec: crdtypes.Spec{Versions: []crdtypes.Version{v}}}
	return Table(v.AdditionalPrinterColumns, root), Validate(t.Context(), crd, nil).ToAggregate()
}

func thing(t *testing.T) *unstructured.Unstructured {
	t.Helper()
	return &unstructured.Unstructured{Object: decode[map[string]any](t, testObject)}
}

func cellOf(t *testing.T, columnType, expression string, obj *unstructured.Unstructured) any {
	t.Helper()
	convertor, err := define(t, columnType, expression)
	if err != nil {
		t.Errorf("%s was refused: %v", expression, err)
	}
	table, err := convertor.ConvertToTable(t.Context(), obj, nil)
	if err != nil {
		t.Fatalf("%s: %v", expression, err)
	}
	return table.Rows[0].Cells[1]
}

func TestCells(t *testing.T) {
	daysAgo := time.Now().Add(-time.Hour * 100).Format(time.RFC3339)
	for columnType, cases := range map[string]map[string]any{
		"string": {
			`self.apiVersion + ' ' + self.kind`:                             "example.io/v1 Thing",
			`self.metadata.namespace + '/' + self.metadata.name`:            "shop/one",
			`self.metadata.__namespace__`:                                   "shop",
			`self.metadata.labels['app.io/tier']`:                           "gold",
			`self.metadata.annotations.note + self.metadata.uid`:            "keptabc",
			`self.metadata.creationTimestamp`:                               "2001-02-03T04:05:06Z",
			`has(self.metadata.deletionTimestamp)`:                          "false",
			`self.metadata.finalizers`:                                      `["example.io/hold"]`,
			`self.metadata.ownerReferences.filter(o, o.controller)[0].name`: "boss",

			`self.spec.count`:               "7",
			`self.spec.ratio`:               "2.75",
			`self.spec.port`:                "http",
			`self.spec.every`:               "24h7m10s",
			`self.spec.key`:                 "aGk=",
			`self.spec.max__dash__age`:      "9",
			`self.spec.limits`:              `{"cpu":2}`,
			`self.spec.free`:                `{"any":[1]}`,
			`self.spec.inner.metadata.name`: "in",
			`{1: [self.spec.every]}`:        `{"1":["24h7m10s"]}`,
			`''`:                            "",

			`string(self.spec.count) + '/' + string(self.spec.limits.cpu) + ' ' + string(self.spec.ratio)`: "7/2 2.75",
			`'%d of %s'.format([self.spec.count, self.spec.text]) + '!'`:                                   "7 of hello!",
			`self.spec.tags.join(', ')`: "a, b",
			`self.spec.conditions.filter(c, c.status == 'True').map(c, c.type).join(',')`:        "Ready",
			`self.spec.conditions.filter(c, c.type == 'Ready')[0].status`:                        "True",
			`self.?spec.?conditions.orValue([]).map(c, c.type).join(',')`:                        "Synced,Ready",
			`self.spec.?absent.orValue('none') + '/' + self.metadata.?labels[?'a'].orValue('-')`: "none/-",
			`self.spec.?text`: "hello",

			`self.spec.?absent`:  nil,
			`null`:               nil,
			`self.spec.absent`:   nil,
			`self.spec.tags[5]`:  nil,
			`dyn(quantity('1'))`: nil,
		},
		"integer": {
			`self.metadata.generation`: int64(3), `self.spec.ratio`: int64(2), `size(self.spec.tags)`: int64(2), `1u`: int64(1),
			`self.spec.port`: nil, `1 / (self.spec.count - 7)`: nil, `1e300`: nil,
		},
		"number":  {`self.spec.count`: 7.0, `self.spec.ratio`: 2.75, `self.spec.ratio / 0.0`: nil, `0.0 / 0.0`: nil},
		"boolean": {`self.?spec.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')`: true, `self.spec.port`: nil},
		"date":    {fmt.Sprintf(`timestamp(%q)`, daysAgo): "4d4h", fmt.Sprintf(`%q`, daysAgo): "4d4h", `self.spec.text`: "<invalid>"},
	} {
		for expression, want := range cases {
			if got := cellOf(t, columnType, expression, thing(t)); !reflect.DeepEqual(got, want) {
				t.Errorf("%s in a column of type %s: got %#v, want %#v", expression, columnType, got, want)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ columnType, expression, want string }{
		{"string", ` `, "Syntax error"},
		{"string", `self.spec.txet`, "undefined field 'txet'"},
		{"string", `oldSelf.spec.text`, "undeclared reference"},
		{"string", `quantity('1')`, "cannot show"},
		{"string", `[url('https://example.io')]`, "cannot show"},
		{"integer", `self.spec.text`, "evaluates to string"},
		{"integer", `self.spec.?text`, "cannot show"},
		{"number", `self.spec.tags`, "evaluates to list(string)"},
		{"boolean", `self.spec.count`, "evaluates to int"},
		{"date", `self.spec.every`, "cannot show"},
		{"boolean", `self.spec.tags.all(a, self.spec.tags.all(b, true))`, "exceeds the budget"},
		{"boolean", `self.spec.?tags.orValue([]).all(a, a.contains('x'))`, "exceeds the budget"},
		{"string", `self.spec.tags.map(a, self.spec.text).join('')`, "exceeds the budget"},
		{"string", `self.spec.tags.join(self.spec.text)`, "exceeds the budget"},
		{"string", `self.spec.tags.map(a, self.spec).map(s, s.text).join('')`, "exceeds the budget"},
		{"string", `self.spec.tags.map(a, self.spec.text).map(b, b).join('')`, "exceeds the budget"},
		{"string", `[self.spec.text].map(self, self.replace('', self))`, "must not be named self"},
		{"string", `'%s'.format([self.spec.tags.map(a, self.spec.text)])`, "exceeds the budget"},
	} {
		if _, err := define(t, c.columnType, c.expression); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s in a column of type %s: want %q, got %v", c.expression, c.columnType, c.want, err)
		}
	}
}

func TestLimitsOfOneCell(t *testing.T) {
	large := thing(t)
	spec := large.Object["spec"].(map[string]any)
	spec["text"], spec["tags"] = strings.Repeat("x", 600_000), slices.Repeat([]any{"a"}, 1000)
	for within, beyond := range map[string]string{
		`[self.spec.text]`: `self.spec.tags.map(a, self.spec.text)`,
		`[self.spec]`:      `self.spec.tags.map(a, self)`,
		`[1].all(i, !self.spec.text.contains('y'))`: `lists.range(20).all(i, !self.spec.text.contains('y'))`,
	} {
		if cellOf(t, "string", within, large) == nil || cellOf(t, "string", beyond, large) != nil {
			t.Errorf("want a cell from %s, and none from %s", within, beyond)
		}
	}
}

func TestCancelledRequestStops(t *testing.T) {
	convertor, err := define(t, "integer", `size(self.spec.tags)`)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	list := &unstructured.UnstructuredList{Items: slices.Repeat([]unstructured.Unstructured{*thing(t)}, 3)}
	if _, err := convertor.ConvertToTable(ctx, list, &metav1.TableOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestUncheckedExpressionGivesEmptyCells(t *testing.T) {
	convertor, refusal := define(t, "string", `self.spec.(`)
	table, err := convertor.ConvertToTable(t.Context(), thing(t), nil)
	if refusal == nil || err != nil || !slices.Equal(table.Rows[0].Cells, []any{"one", nil}) {
		t.Errorf("refused with %v, and printed %v, %v", refusal, table, err)
	}
}

func TestProgramsAreCompiledOnce(t *testing.T) {
	convertor, err := define(t, "integer", `self.spec.count`)
	if err != nil {
		t.Fatal(err)
	}
	obj := thing(t)
	// Compiling takes thousands. The first run, which does that, is not counted.
	if allocations := testing.AllocsPerRun(5, func() {
		_, err = convertor.ConvertToTable(t.Context(), obj, nil)
	}); allocations > 100 || err != nil {
		t.Errorf("a table of one cell took %v allocations: %v", allocations, err)
	}
}

func TestUpdateThatLeavesColumnsAlonePasses(t *testing.T) {
	stored := &crdtypes.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{
		Annotations: map[string]string{crdtypes.ColumnExpressionsAnnotation: "not JSON"}, Finalizers: []string{"example.io/hold"},
	}}
	released := stored.DeepCopy()
	released.Finalizers = nil
	if created, updated := Validate(t.Context(), stored, nil), Validate(t.Context(), released, stored); len(created) != 1 ||
		len(updated) != 0 {
		t.Errorf("a create gave %v, and an update %v", created, updated)
	}
}
