package listing

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

const (
	things      = "/apis/example.io/v1/namespaces/default/things"
	expressions = crdtypes.ColumnExpressionsAnnotation
	cells       = ".rows[*].cells"
)

// thingCRD has the columns, given as YAML.
func thingCRD(columns string) string {
	return kit.WithColumns(kit.CRD("Thing", "Namespaced",
		"size: {type: integer}, text: {type: string}, items: {type: array, items: {type: integer}}"), columns)
}

func thing(name, spec string) string {
	return fmt.Sprintf("{apiVersion: example.io/v1, kind: Thing, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func (s space) tables() *kit.Client {
	return s.With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
}

func wantClassNamespaces(t *testing.T, kubectl *kit.Command, flags ...string) {
	t.Helper()
	const heading = "CLUSTERCLASS_NAMESPACE"
	wide := kubectl.Run("", append([]string{"get", "clusters", "-o", "wide"}, flags...)...)
	if want := (map[string]string{"local": "default", "remote": "otherns", "plain": ""}); !maps.Equal(column(t, wide, heading), want) {
		t.Errorf("want %v in:\n%s", want, wide)
	}
	narrow := kubectl.Run("", append([]string{"get", "clusters"}, flags...)...)
	if strings.Contains(narrow, heading) || column(t, narrow, "CLUSTERCLASS")["local"] != "quick-start" {
		t.Errorf("want only the narrow columns in:\n%s", narrow)
	}
}

func TestClusterClassNamespace(t *testing.T) {
	eachWay(t, kit.Example(t, "columns/crd.yaml"), func(t *testing.T, s served) {
		s.kubectl().Run(kit.Example(t, "columns/clusters.yaml"), "apply", "-f", "-")
		wantClassNamespaces(t, s.kubectl())
		wantClassNamespaces(t, s.coppice())
	})
}

func TestExpressionSurvivesClients(t *testing.T) {
	t.Parallel()
	ws, crd := newSpace(t), kit.Example(t, "columns/crd.yaml")
	kubectl := ws.kubectl()
	const name, field = "clusters.cluster.x-k8s.io", ".spec.versions[0].additionalPrinterColumns[1]"
	for i, apply := range [][]string{{"create"}, {"apply"}, {"apply", "--server-side", "--force-conflicts"}, {"replace"}} {
		marker := fmt.Sprintf("self.metadata.namespace + '%d'", i)
		kubectl.Run(strings.Replace(crd, "self.metadata.namespace", marker, 1), append(apply, "--validate=strict", "-f", "-")...)
		stored := kubectl.Run("", "get", "crd", name, "-o", "jsonpath={"+field+"}")
		if !strings.Contains(stored, marker) || strings.Contains(stored, "jsonPath") {
			t.Errorf("after %s the column is %s", apply, stored)
		}
	}
	for _, kind := range []string{"crd", "apiresourceschema"} {
		for _, format := range []string{"plaintext", "plaintext-openapiv2"} {
			kit.Contains(t, kubectl.Run("", "explain", kind+".spec.versions.additionalPrinterColumns.expression", "-o", format), "in CEL")
		}
	}

	// A client with the stock type drops the field. It is told so, and nothing is lost.
	stock := clientset.NewForConfigOrDie(ws.Config).ApiextensionsV1().CustomResourceDefinitions()
	read, err := stock.Get(t.Context(), name, metav1.GetOptions{})
	kit.Must(t, err)
	_, err = stock.Update(t.Context(), read, metav1.UpdateOptions{})
	kit.Contains(t, fmt.Sprint(err), field[1:]+".expression", "exactly one of jsonPath and expression")
}

func TestAnnotationOverridesPaths(t *testing.T) {
	crd := thingCRD("{name: Size, type: integer, jsonPath: .spec.size}, {name: Kept, type: integer, jsonPath: .spec.size}")
	eachWay(t, crd, func(_ *testing.T, s served) {
		s.Create(thing("a", "size: 3")).OK()
		s.annotate("things", expressions, `{"v1": {"Size": "self.spec.size * 2"}}`).
			Has(".spec.versions[0].additionalPrinterColumns[0]", `{"jsonPath":".spec.size","name":"Size","type":"integer"}`)
		s.tables().Get(things).Has(cells, `["a",6,3]`)

		for value, want := range map[string]string{
			`{"v1": {"Size": "self.spec.szie"}}`: "additionalPrinterColumns[0].expression, of the column \"Size\": compilation failed",
			`{"v1": {"Size": "self.spec.text"}}`: "evaluates to string",
			`{"v1": {"Size": ""}}`:               "Syntax error",
			`{"v1": {"size": "1"}}`:              `version v1 has no column "size"`,
			`{"v2": {"Size": "1"}}`:              `there is no version "v2"`,
			`{"v1": {"Size": "1", "Size": "2"}}`: "duplicate field",
			`{"Size": "1"}`:                      "must be JSON of the form",
			`v1: {Size: "1"}`:                    "must be JSON of the form",
			``:                                   "must be JSON of the form",
		} {
			s.annotate("things", expressions, value).Want(http.StatusUnprocessableEntity, "metadata.annotations["+expressions+"]", want)
		}
		s.tables().Get(things).Has(cells, `["a",6,3]`)
		s.annotate("things", expressions, nil).OK()
		s.tables().Get(things).Has(cells, `["a",3,3]`)
	})
}

func TestAnnotationSurvivesUpstreamTypes(t *testing.T) {
	t.Parallel()
	s := install(t, thingCRD("{name: Size, type: integer, jsonPath: .spec.size}"))
	s.annotate("things", expressions, `{"v1": {"Size": "self.spec.size * 2"}}`).OK()
	s.Create(thing("a", "size: 3")).OK()
	stock := clientset.NewForConfigOrDie(s.Config).ApiextensionsV1().CustomResourceDefinitions()
	crd, err := stock.Get(t.Context(), "things.example.io", metav1.GetOptions{})
	kit.Must(t, err)
	crd.Spec.Names.ShortNames = []string{"th"}
	crd, err = stock.Update(t.Context(), crd, metav1.UpdateOptions{})
	kit.Must(t, err)
	s.tables().Get(things).Has(cells, `["a",6]`)

	// The schema cannot lose a field that an expression reads.
	delete(crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "size")
	_, err = stock.Update(t.Context(), crd, metav1.UpdateOptions{})
	kit.Contains(t, fmt.Sprint(err), "undefined field 'size'")
}

func TestRefusedColumns(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	kubectl := ws.kubectl()
	for column, want := range map[string]string{
		`type: string`: "exactly one of jsonPath and expression",
		`type: string, jsonPath: .spec.text, expression: self.spec.text`: "exactly one of jsonPath and expression",
		`type: string, expression: "self.spec.text +"`:                   "compilation failed: ERROR: <input>:1:17: Syntax error",
		`type: string, expression: self.spec.txet`:                       "undefined field 'txet'",
		`type: integer, expression: self.spec.text`: "evaluates to string, " +
			"which a column of type integer cannot show",
		`type: boolean, expression: "self.spec.items.all(a, self.spec.items.all(b, a <= b))"`: "estimated cost exceeds the budget",
	} {
		crd := thingCRD("{name: Fine, type: string, expression: self.metadata.name}, {name: Bad, " + column + "}")
		for _, manifest := range []string{string(kit.JSON(t, crd)), asSchema(t, crd)} {
			output, err := kubectl.Try(manifest, "create", "-f", "-")
			if err == nil {
				t.Errorf("%s was accepted", manifest)
			}
			kit.Contains(t, output, "is invalid", "spec.versions[0].additionalPrinterColumns[1].expression", want)
		}
	}
	ws.Create(thingCRD(strings.Repeat("{name: A, type: string, expression: self.kind},", 257))).Want(http.StatusUnprocessableEntity,
		"at most 256")
	ws.Get(kit.CRDs).Has(kit.Names, "")
	ws.Get(kit.Schemas).Has(kit.Names, "")

	s := install(t, thingCRD("{name: Size, type: integer, expression: self.spec.size}"))
	s.annotate("things", expressions, `{"v1": {"Size": "1"}}`).Want(http.StatusUnprocessableEntity, "overrides only a jsonPath")
}

func TestTablesAndWatches(t *testing.T) {
	crd := thingCRD(`{name: Share, type: integer, expression: "12 / self.spec.size"}, {name: Size, type: integer, jsonPath: .spec.size},
  {name: Going, type: boolean, expression: has(self.metadata.deletionTimestamp)}`)
	eachWay(t, crd, func(_ *testing.T, s served) {
		s.Create(thing("a", "size: 4")).OK()
		s.Create(thing("b", "size: 0")).OK()
		s.Create(thing("c", "")).OK()
		list := s.tables().Get(things).Has(cells, `["a",3,4,false] ["b",null,0,false] ["c",null,null,false]`)
		s.tables().Get(things+"/a").Has(cells, `["a",3,4,false]`)

		watch := s.tables().Watch(things + "?watch=true&resourceVersion=" + list.Field(".metadata.resourceVersion"))
		s.Patch(things+"/a", "{metadata: {finalizers: [example.io/hold]}, spec: {size: 0}}").OK()
		watch.Next().Has(".columnDefinitions[*].name", "Name Share Size Going").Has(cells, `["a",null,0,false]`)
		s.Patch(things+"/a", "{spec: {size: 2}}").OK()
		watch.Next().Has(cells, `["a",6,2,false]`)
		s.Delete(things + "/a").OK()
		watch.Next().Has(cells, `["a",6,2,true]`)
	})
}

func TestEachVersionHasItsOwnColumns(t *testing.T) {
	t.Parallel()
	s := install(t, strings.Replace(thingCRD("{name: Size, type: integer, expression: self.spec.size}"), "versions: [", `versions: [
  {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {x-kubernetes-preserve-unknown-fields: true}},
      additionalPrinterColumns: [
    {name: As, type: string, expression: self.apiVersion}, {name: Unparsable, type: string, jsonPath: ".a["},
        {name: Lost, type: string, expression: self.kind}]},`, 1))
	s.Create(thing("a", "size: 4")).OK()
	s.tables().Get(things).Has(cells, `["a",4]`)
	s.tables().Get(strings.Replace(things, "v1", "v2", 1)).Has(cells, `["a","example.io/v2"]`)
}

func TestRequestHasABudget(t *testing.T) {
	t.Parallel()
	// Each cell costs 600,000, so the budget is spent by the seventeenth.
	s := install(t,
		thingCRD(
			`{name: Costly, type: boolean, expression: "lists.range(30).exists(i, self.spec.text.contains('y'))"}, {name: Size,
    type: integer, jsonPath: .spec.size}`))
	const count, affordable = 20, 17
	for i := range count {
		s.Create(thing(fmt.Sprint("t", i), "size: 1, text: "+strings.Repeat("x", 200_000))).OK()
	}
	answer := s.tables().Get(things).OK()
	var table metav1.Table
	answer.Into(&table)
	for i, row := range table.Rows {
		if (row.Cells[1] != nil) != (i < affordable) || row.Cells[2] != 1.0 {
			t.Errorf("row %d is %v", i, row.Cells)
		}
	}
	if warnings := answer.Header.Values("Warning"); len(table.Rows) != count ||
		len(warnings) != 1 || !strings.Contains(warnings[0], "--chunk-size") {
		t.Errorf("got %d rows, and the warnings %q", len(table.Rows), warnings)
	}
	chunked := column(t, s.kubectl().Run("", "get", "things", "--chunk-size=10"), "COSTLY")
	if !slices.Equal(slices.Collect(maps.Values(chunked)), slices.Repeat([]string{"false"}, count)) {
		t.Errorf("in chunks, got %v", chunked)
	}
}
