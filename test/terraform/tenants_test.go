package terraform

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const widget = "/apis/example.io/v1/namespaces/default/widgets/one"

// widgets returns the kind Widget with the properties of its spec, given as YAML.
func widgets(t *testing.T, spec string) []shape {
	t.Helper()
	return parseShapes(t, fmt.Sprintf(`[{kind: Widget, versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
  root: {type: object, properties: {spec: {type: object, properties: {%s}}, status: {type: object, properties: {phase: {type: string},
    conditions: {type: array, items: {type: object, properties: {type: {type: string}, status: {type: string}}}}}}}}}]}]`, spec))
}

func TestTerraformFollowsEachTenantsSchema(t *testing.T) {
	t.Parallel()
	p, north, south := terraform.open(t, "testdata/tenants"), newSpace(t), newSpace(t)
	installAsCRDs(t, south, oddShapes(t)) // the provider parses all of the document, whichever kind it wants
	kubeconfigs := map[string]string{}
	for name, ws := range map[string]space{"north": north, "south": south} {
		ws.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: widgets},
  rules: [{apiGroups: [example.io], resources: [widgets], verbs: [get, create, patch, delete]}]}`).OK()
		kubeconfigs[name] = coppicetest.Kubeconfig(t, ws.grant(t, "tess", "widgets"))
		ws.Get("/openapi/v2").OK() // a document without the kind is cached
	}
	p.set("kubeconfigs", kubeconfigs)
	specs := map[string]map[string]any{"north": {"size": "3"}, "south": {"size": 3}}
	p.set("specs", specs)
	north.grant(t, "tess", "system:coppice:terraform")
	south.grant(t, "tess", "system:kcp:workspace:access")

	provider := installByBinding(t, north, widgets(t, "size: {type: integer}"))
	installByBinding(t, south, widgets(t, "size: {type: string}"))
	p.wantRefusal(`cannot list resource "customresourcedefinitions"`)
	south.grant(t, "tess", "system:coppice:terraform")

	// Each waits for a status, which only this test gives it.
	applied := make(chan error, 1)
	go func() {
		_, err := p.try("apply", "-auto-approve")
		applied <- err
	}()
	for _, ws := range []space{north, south} {
		kit.Eventually(t, func() error {
			if len(applied) > 0 {
				t.Fatalf("the apply did not wait: %v", <-applied)
			}
			if answer := ws.Get(widget); answer.Code != http.StatusOK {
				return fmt.Errorf("%s", answer)
			}
			return nil
		})
	}
	for _, ws := range []space{north, south} {
		ws.Patch(widget+"/status", `{status: {phase: Working, conditions: [{type: Ready, status: "True"}]}}`).OK()
	}
	kit.Must(t, <-applied)
	north.Get(widget).Want(http.StatusOK, `"size":3`)
	south.Get(widget).Want(http.StatusOK, `"size":"3"`)

	// A state that was written with the old schema opens with the new one.
	export(t, provider, "second", widgets(t, "size: {type: integer}, colour: {type: string}, cogs: {type: integer, default: 2}"))
	p.wantEmptyPlan()
	specs["north"]["colour"] = "red"
	p.set("specs", specs)
	p.apply(0, 1, 0)
	north.Get(widget).Has(".spec.colour", "red").Has(".spec.cogs", "2")

	specs["south"]["colour"] = "red"
	p.set("specs", specs)
	p.wantRefusal("object.spec.colour")

	north.Delete(kit.Bindings + "/shapes").OK()
	north.AwaitCode(kit.Bindings+"/shapes", http.StatusNotFound)
	north.Get("/openapi/v2").Has(`.definitions.io\.example\.v1\.Widget`, "")
	p.wantRefusal(`no matches for kind "Widget"`)
}
