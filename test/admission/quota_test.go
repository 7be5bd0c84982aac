package admission

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func quotasIn(namespace string) string { return kit.Namespaces + "/" + namespace + "/resourcequotas" }

// quota is the manifest of a ResourceQuota, whose limits are YAML.
func quota(name, hard string) string {
	return fmt.Sprintf(`{metadata: {name: %s}, spec: {hard: {%s}}}`, name, hard)
}

func clusterScoped(name, hard string) string {
	return quota(name+`, annotations: {experimental.quota.kcp.io/cluster-scoped: "true"}`, hard)
}

func used(name string) string { return ".status.used." + strings.ReplaceAll(name, ".", `\.`) }

func TestQuotaFollowsCreatesDeletesAndLimits(t *testing.T) {
	t.Parallel()
	ws, other := newSpace(t), newSpace(t)
	ws.namespace("name: free")
	path := quotasIn("default") + "/q"
	// The namespace has kube-root-ca.crt already.
	ws.Post(quotasIn("default"), quota("q", `count/configmaps: "2", cpu: "1"`)).Has(used("count/configmaps"), "1").Has(used("cpu"),
		"0").Has(".status.hard.cpu", "1")
	ws.Post(kit.ConfigMaps+dryRun, kit.ConfigMap("name: dry")).OK()
	ws.Create(kit.ConfigMap("name: a")).OK()
	const refusal = `configmaps "b" is forbidden: exceeded quota: q, requested: count/configmaps=1, ` +
		`used: count/configmaps=2, limited: count/configmaps=2`
	ws.Create(kit.ConfigMap("name: b")).Want(http.StatusForbidden, refusal)
	ws.Post(kit.ConfigMaps+dryRun, kit.ConfigMap("name: b")).Want(http.StatusForbidden, refusal)
	ws.Do(http.MethodPatch, kit.ConfigMaps+"/b?fieldManager=test", "application/apply-patch+yaml",
		kit.ConfigMap("name: b")).Want(http.StatusForbidden, refusal)
	ws.Patch(kit.ConfigMaps+"/a", `{data: {k: v}}`).OK()
	ws.Await(path, used("count/configmaps"), "2")
	for _, name := range []string{"name: a", "name: b"} {
		ws.Post(configMapsIn("free"), kit.ConfigMap(name)).OK()
		other.Create(kit.ConfigMap(name)).OK()
	}

	ws.Patch(path+"/status", `{status: {used: {count/configmaps: "0"}}}`).OK()
	ws.Create(kit.ConfigMap("name: b")).Want(http.StatusForbidden, refusal)
	ws.Await(path, used("count/configmaps"), "2")

	ws.Delete(kit.ConfigMaps + "/a").OK()
	ws.Await(path, used("count/configmaps"), "1")
	ws.Create(kit.ConfigMap("name: b")).OK()
	ws.Patch(path, `{spec: {hard: {count/configmaps: "3"}}}`).Has(".status.hard.count/configmaps", "3")
	ws.Create(kit.ConfigMap("name: c")).OK()
	ws.Patch(path, `{spec: {hard: {count/configmaps: "0"}}}`).OK()
	ws.Delete(kit.ConfigMaps + "/c").OK()
	ws.Create(kit.ConfigMap("name: c")).Want(http.StatusForbidden, "used: count/configmaps=2, limited: count/configmaps=0")
	ws.Delete(path).Has(".metadata.name", "q")
	ws.Create(kit.ConfigMap("name: c")).OK()
}

func TestQuotaShortNamesAndScopes(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(quotasIn("default"), `{metadata: {name: scoped}, spec: {scopes: [Terminating], hard: {count/configmaps: "0"}}}`).OK()
	ws.Post(quotasIn("default"), quota("short", `secrets: "0", count/secrets: "0", resourcequotas: "2", configmaps: "2"`)).Has(
		used("resourcequotas"), "2")
	ws.Create(`{apiVersion: v1, kind: Secret, metadata: {name: a}}`).Want(http.StatusForbidden, "requested: count/secrets=1,secrets=1")
	ws.Post(quotasIn("default"), quota("third", "")).Want(http.StatusForbidden, "exceeded quota: short")
	ws.Create(kit.ConfigMap("name: a")).OK()
	ws.Create(kit.ConfigMap("name: b")).Want(http.StatusForbidden, "limited: configmaps=2")
	ws.Delete(quotasIn("default") + "/scoped").OK()
	ws.Await(quotasIn("default")+"/short", used("resourcequotas"), "1")
}

func TestQuotaFollowsAPIs(t *testing.T) {
	t.Parallel()
	ws, provider := newSpace(t), newProvider(t)
	const widgets, widget = "count/widgets.example.io", `{apiVersion: example.io/v1, kind: Widget, metadata: {generateName: w-}}`
	path := quotasIn("default") + "/q"
	ws.Post(quotasIn("default"), quota("q", widgets+`: "1", count/gadgets.example.io: "1"`)).Has(".status.used", "")
	for range 2 {
		ws.Create(kit.CRD("Widget", "Namespaced", "")).OK()
		ws.Await(path, used(widgets), "0")
		ws.Create(widget).OK()
		ws.Create(widget).Want(http.StatusForbidden, "exceeded quota")
		ws.Await(path, used(widgets), "1")
		ws.Delete(kit.CRDs + "/widgets.example.io").OK()
		ws.AwaitCode(kit.CRDs+"/widgets.example.io", http.StatusNotFound)
		ws.Await(path, used(widgets), "")
	}
	ws.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	ws.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	ws.Post(kit.Gadgets, kit.Gadget("name: b")).Want(http.StatusForbidden, "exceeded quota")
	ws.Await(path, used("count/gadgets.example.io"), "1")
	consumerOf(t, provider).Post(kit.Gadgets, kit.Gadget("name: b")).OK()
}

func TestQuotaCountsBoundResourcesOfTheCoreGroup(t *testing.T) {
	t.Parallel()
	ws, provider := newSpace(t), newSpace(t)
	provider.Post(kit.Schemas,
		`{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: first.services.core},
    spec: {group: "", scope: Namespaced,
  names: {plural: services, singular: service, kind: Service, listKind: ServiceList},
      versions: [{name: v1, served: true, storage: true, schema: {type: object}}]}}`).OK()
	provider.Create(
		`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: services},
    spec: {resources: [{name: services, group: "", schema: first.services.core}]}}`).OK()
	ws.Create(kit.Binding("services", provider.Path, "services")).OK()
	ws.Post(quotasIn("default"), quota("q", `count/services: "1"`)).Has(used("count/services"), "0")
	ws.Create(`{apiVersion: v1, kind: Service, metadata: {name: a}}`).OK()
	ws.Create(`{apiVersion: v1, kind: Service, metadata: {name: b}}`).Want(http.StatusForbidden, "limited: count/services=1")
}

func TestClusterScopedQuota(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const workspaces = "count/workspaces.tenancy.kcp.io"
	path := quotasIn("admin") + "/all"
	ws.namespace("name: admin")
	ws.Post(quotasIn("default"), clusterScoped("local", workspaces+`: "0"`)).Want(http.StatusUnprocessableEntity,
		"only in the namespace admin")
	ws.Post(quotasIn("admin"), clusterScoped("all", workspaces+`: "1", count/configmaps: "4"`)).Has(used("count/configmaps"),
		"3").Has(used(workspaces), "0")

	child := ws.child(t)
	ws.Create(kit.Workspace("second", "")).Want(http.StatusForbidden, "exceeded quota: all")
	ws.Get(kit.Workspaces + "/second").Want(http.StatusNotFound)
	ws.Await(path, used(workspaces), "1")
	child.child(t)

	ws.namespace("name: one")
	ws.Create(kit.ConfigMap("name: a")).Want(http.StatusForbidden, "used: count/configmaps=4")
	// The server's own objects count, but are not refused.
	ws.namespace("name: two")
	ws.Get(configMapsIn("two") + "/kube-root-ca.crt").OK()
	ws.Await(path, used("count/configmaps"), "5")
	ws.Delete(configMapsIn("two") + "/kube-root-ca.crt").OK()
	ws.AwaitCode(configMapsIn("two")+"/kube-root-ca.crt", http.StatusOK)
	ws.Delete(kit.Namespaces + "/one").OK()
	ws.Delete(kit.Namespaces + "/two").OK()
	ws.Await(path, used("count/configmaps"), "3")
	ws.Create(kit.ConfigMap("name: a")).OK()

	ws.Patch(path, `{metadata: {annotations: null}}`).Has(used("count/configmaps"), "1")
	ws.Create(kit.ConfigMap("name: b")).OK()
	ws.Delete(kit.Namespaces + "/admin").OK()
	ws.AwaitCode(kit.Namespaces+"/admin", http.StatusNotFound)
}

// createAtOnce posts ConfigMaps concurrently, spread over the namespaces, and counts those that were accepted.
func createAtOnce(t *testing.T, client *kit.Client, count int, namespaces ...string) int {
	t.Helper()
	var accepted atomic.Int64
	var writers sync.WaitGroup
	body := kit.JSON(t, kit.ConfigMap("generateName: c-"))
	for i := range count {
		writers.Go(func() {
			switch answer, err := client.Try(http.MethodPost, configMapsIn(namespaces[i%len(namespaces)]), "application/json", body); {
			case err == nil && answer.Code == http.StatusCreated:
				accepted.Add(1)
			case err != nil || !strings.Contains(string(answer.Body), "exceeded quota"):
				t.Errorf("want a ConfigMap or a refusal, got %v, %v", answer, err)
			}
		})
	}
	writers.Wait()
	return int(accepted.Load())
}

func TestQuotaIsExactUnderConcurrency(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(quotasIn("default"), quota("loose", `configmaps: "100"`)).OK()
	ws.Post(quotasIn("default"), quota("tight", `configmaps: "11"`)).OK()
	if got := createAtOnce(t, ws.Client, 40, "default"); got != 10 {
		t.Errorf("%d ConfigMaps got into room for 10", got)
	}
	ws.Await(quotasIn("default")+"/loose", used("configmaps"), "11")

	ws.namespace("name: admin")
	ws.namespace("name: other")
	ws.Post(quotasIn("other"), quota("own", `configmaps: "100"`)).OK()
	ws.Post(quotasIn("admin"), clusterScoped("all", `configmaps: "20"`)).Has(used("configmaps"), "14")
	if got := createAtOnce(t, ws.Client, 40, "default", "admin", "other"); got != 6 {
		t.Errorf("%d ConfigMaps got into room for 6", got)
	}
	ws.Await(quotasIn("admin")+"/all", used("configmaps"), "20")
}

func TestQuotaSurvivesACrash(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	server.Admin.Post(quotasIn("default"), quota("q", `configmaps: "11"`)).OK()
	if got := createAtOnce(t, server.Admin, 6, "default"); got != 6 {
		t.Fatalf("only %d of 6 ConfigMaps were created", got)
	}
	server.Kill()
	server.Restart()
	server.Admin.Await(quotasIn("default")+"/q", used("configmaps"), "7")
	if got := createAtOnce(t, server.Admin, 10, "default"); got != 4 {
		t.Errorf("%d ConfigMaps got into room for 4", got)
	}
}
