package bench

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var consumers = flag.Int("consumers", 10000, "how many workspaces bind the export in BenchmarkProvider")

const (
	allGadgets = "/apis/example.io/v1/gadgets"
	allSecrets = "/api/v1/secrets"
	// few is the number of the small provider's consumers.
	few = 100
)

// newProvider exports Gadgets, with a claim on Secrets, from a new workspace.
func newProvider(root *kit.Client, name string) *kit.Client {
	root.Post(kit.Workspaces, kit.Workspace(name, "")).OK()
	provider := root.In("root:" + name)
	kit.ExportGadgets(provider)
	provider.Patch(kit.Exports+"/gadgets", `{spec: {permissionClaims: [{resource: secrets, verbs: ["*"]}]}}`).OK()
	return provider
}

func bindingTo(provider string) string {
	return strings.Replace(kit.Binding("gadgets", "root:"+provider, "gadgets"), "spec: {",
		`spec: {permissionClaims: [{resource: secrets, verbs: ["*"], selector: {matchAll: true}, state: Accepted}], `, 1)
}

func consumerOf(root *kit.Client, provider string, i int) *kit.Client {
	return root.In(fmt.Sprint("root:", provider, "-", i))
}

// addConsumers gives each a Gadget and a Secret.
func addConsumers(b *testing.B, root *kit.Client, provider string, count int) {
	content := [][2]string{
		{kit.Bindings, bindingTo(provider)}, {kit.Gadgets, kit.Gadget("name: a")}, {
			kit.Namespaces + "/default/secrets", "{metadata: {name: a}}",
		},
	}
	inParallel(b, count, func(i int) error {
		err := expect(root, http.MethodPost, kit.Workspaces, kit.JSON(b, kit.Workspace(fmt.Sprint(provider, "-", i), "")), "Ready")
		for _, object := range content {
			if err == nil {
				err = expect(consumerOf(root, provider, i), http.MethodPost, object[0], kit.JSON(b, object[1]), "")
			}
		}
		return err
	})
}

// virtualWorkspaceOf returns a client for all consumers of a provider's Gadgets.
func virtualWorkspaceOf(provider *kit.Client) *kit.Client {
	url := provider.Get("/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/gadgets").Field(".status.endpoints[0].url")
	_, service, _ := strings.Cut(url, "/services/")
	return provider.At("/services/" + service + "/clusters/*")
}

// reportLists times a provider's lists across its consumers.
func reportLists(b *testing.B, provider *kit.Client, count, rounds int, unit string) {
	view := virtualWorkspaceOf(provider)
	for resource, url := range map[string]string{"gadgets": allGadgets, "secrets": allSecrets} {
		reportMedian(b, "ms/"+resource+"-"+unit, rounds, func(string) {
			if got := strings.Count(string(view.Get(url).OK().Body), `"name":"a"`); got != count {
				b.Fatalf("the list has %d %s, want %d", got, resource, count)
			}
		})
	}
}

// BenchmarkProvider times a small provider's lists before and after a large one
// arrives, and then the large one's lists, bindings and changes of schema.
func BenchmarkProvider(b *testing.B) {
	root := kit.StartProcess(b).Admin
	small, large := newProvider(root, "small"), newProvider(root, "large")
	addConsumers(b, root, "small", few)
	reportLists(b, small, few, samples, "few-alone")
	addConsumers(b, root, "large", *consumers)
	reportLists(b, small, few, samples, "few-in-crowd")
	reportLists(b, large, *consumers, 5, "all")

	for i := range samples {
		root.Post(kit.Workspaces, kit.Workspace(fmt.Sprint("s", i), "")).OK()
	}
	reportMedian(b, "ms/binding", samples, func(name string) {
		root.In("root:"+name).Post(kit.Bindings, bindingTo("large")).OK()
		root.In("root:"+name).Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	})

	// Each schema adds a field with a default, which shows in the stored Gadgets.
	const changes = 5
	for i := range changes {
		large.Create(strings.NewReplacer("first.", fmt.Sprint("s", i, "."), "default: {buttons: 2}", "",
			"buttons: {type", fmt.Sprintf("schema: {type: string, default: s%d}\n              buttons: {type",
				i)).Replace(kit.Example(b, "gadgets/schema.yaml"))).OK()
	}
	publish := func(schema string) {
		large.Patch(kit.Exports+"/gadgets",
			"{spec: {resources: [{name: gadgets, group: example.io, schema: "+schema+".gadgets.example.io}]}}").OK()
	}
	// Nothing is tried twice, so a consumer that had to catch up would fail the benchmark.
	served := func(schema string, i int) error {
		return expect(consumerOf(root, "large", i), http.MethodGet, kit.Gadgets+"/a", nil, `"schema":"`+schema+`"`)
	}
	reportMedian(b, "ms/schema", changes, func(schema string) {
		publish(schema)
		kit.Must(b, served(schema, *consumers-1))
	})
	last, start := fmt.Sprint("s", changes-1), time.Now()
	inParallel(b, *consumers, func(i int) error { return served(last, i) })
	for i := range *consumers {
		consumerOf(root, "large", i).Await(kit.Bindings+"/gadgets", ".status.boundResources[0].schema.name", last+".gadgets.example.io")
	}
	b.ReportMetric(time.Since(start).Seconds(), "s/all-statuses")
}
