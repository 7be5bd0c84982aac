package growth

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const refuseRed = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: no-red}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [example.io], apiVersions: [v1], resources: [gadgets], operations: [CREATE]}]},
  validations: [{expression: "object.spec.colour != 'red'", message: "not in red"}]}}`

const red = "{apiVersion: example.io/v1, kind: Gadget, metadata: {generateName: red-}, spec: {colour: red}}"

// exportWithPolicies gives Gadgets a policy against red ones, and a cap that keeps everyone but admins from deleting.
func exportWithPolicies(provider space) {
	kit.ExportGadgets(provider.Client)
	provider.Create(refuseRed).OK()
	provider.Create("{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: " +
		"{name: no-red}, spec: {policyName: no-red, validationActions: [Deny]}}").OK()
	provider.Patch(kit.Exports+"/gadgets", "{spec: {maximalPermissionPolicy: {local: {}}}}").OK()
	grant(provider.Client, "apis.kcp.io:binding:kcp-admin", mayAll)
	grant(provider.Client, "apis.kcp.io:binding:alice", "{apiGroups: [example.io], resources: [gadgets], verbs: [get, list, create]}")
}

func TestAnExportServesAnotherShard(t *testing.T) {
	t.Parallel()
	in := install(t, "--webhook-allow-cidrs=127.0.0.0/8")
	for i, shards := range [][2]string{{"root", "alpha"}, {"alpha", "root"}} {
		provider, tenant := in.top().child(fmt.Sprint("provider", i), shards[0]), in.top().child(fmt.Sprint("tenant", i), shards[1])
		exportWithPolicies(provider)
		grant(tenant.Client, "alice", mayAll)
		alice, binding := bearing(tenant.Client, "alice"), kit.Binding("gadgets", provider.path, "gadgets")
		alice.Post(kit.Bindings, binding).Want(http.StatusForbidden, "no permission to bind")
		right := grant(provider.Client, "alice", mayBind)
		alice.Post(kit.Bindings, kit.Binding("x", provider.path, "missing")).Want(http.StatusForbidden, "no such export")
		alice.Post(kit.Bindings, binding).Has(phase, "Bound")
		provider.Delete(right).OK()
		alice.Post(kit.Bindings, kit.Binding("again", provider.path, "gadgets")).Want(http.StatusForbidden, "no permission to bind")

		alice.Post(kit.Gadgets, kit.Gadget("name: a")).Has(".spec.colour", "green")
		alice.Post(kit.Gadgets, red).Want(http.StatusUnprocessableEntity, "not in red")
		alice.Delete(kit.Gadgets + "/a").Want(http.StatusForbidden)

		// The copies follow.
		provider.Create(strings.NewReplacer("first.", "second.", "green", "blue").Replace(kit.Example(t, "gadgets/schema.yaml"))).OK()
		provider.Patch(kit.Exports+"/gadgets",
			"{spec: {resources: [{name: gadgets, group: example.io, schema: second.gadgets.example.io}]}}").OK()
		tenant.Await(kit.Bindings+"/gadgets", ".status.boundResources[0].schema.name", "second.gadgets.example.io")
		alice.Post(kit.Gadgets, kit.Gadget("name: b")).Has(".spec.colour", "blue")
		grant(provider.Client, "apis.kcp.io:binding:alice", "{apiGroups: [example.io], resources: [gadgets], verbs: [delete]}")
		awaitAnswer(t, http.StatusOK, func() *kit.Response { return alice.Delete(kit.Gadgets + "/b") })
		refusing := httptest.NewTLSServer(http.NotFoundHandler())
		t.Cleanup(refusing.Close)
		provider.Create(fmt.Sprintf(
			`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: hook}, webhooks: [{
  name: hook.example.io, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %q},
  rules: [{apiGroups: [example.io], apiVersions: [v1], resources: [gadgets], operations: [UPDATE]}]}]}`, refusing.URL)).OK()
		awaitAnswer(t, http.StatusInternalServerError, func() *kit.Response {
			return tenant.Patch(kit.Gadgets+"/a", "{spec: {buttons: 3}}")
		}).
			Want(http.StatusInternalServerError, "hook.example.io")

		in.Delete(kit.Workspaces + "/" + strings.TrimPrefix(provider.path, "root:")).OK()
		tenant.Await(kit.Bindings+"/gadgets", kit.Condition("APIExportValid", "reason"), "APIExportNotFound")
		tenant.Get(kit.Gadgets).Has(kit.Names, "a")
	}
}

func awaitAnswer(t *testing.T, code int, request func() *kit.Response) (answer *kit.Response) {
	t.Helper()
	kit.Eventually(t, func() error {
		answer = request()
		if answer.Code != code {
			return fmt.Errorf("want %d from %s", code, answer)
		}
		return nil
	})
	return answer
}

func TestSlicesListTheShardsWithConsumers(t *testing.T) {
	t.Parallel()
	in := install(t)
	beta := in.root.AddShard("beta", in.flags...)
	provider, watcher := in.top().child("provider", "alpha"), in.top().child("watcher", "beta")
	kit.ExportGadgets(provider.Client)
	grant(provider.Client, "controller", mayAll)
	on := func(servers ...*kit.Process) (all []string) {
		for _, server := range servers {
			all = append(all, server.URL+"/services/apiexport/"+provider.id+"/gadgets")
		}
		return all
	}
	want := func(holder space, servers ...*kit.Process) {
		t.Helper()
		holder.Await(slice, urls, strings.Join(on(servers...), " "))
	}

	in.Patch(kit.Shards+"/root", "{metadata: {labels: {region: north}}}").OK()
	in.Patch(kit.Shards+"/alpha", "{metadata: {labels: {region: south}}}").OK()
	watcher.Create("{apiVersion: topology.kcp.io/v1alpha1, kind: Partition, metadata: {name: " +
		"north}, spec: {selector: {matchLabels: {region: north}}}}").OK()
	watcher.Create("{apiVersion: apis.kcp.io/v1alpha1, kind: APIExportEndpointSlice, metadata: {name: gadgets}, spec: "+
		"{partition: north, export: {path: root:provider, name: gadgets}}}").Has(urls, "")
	const set = "/apis/topology.kcp.io/v1alpha1/partitionsets/regions"
	watcher.Create(
		"{apiVersion: topology.kcp.io/v1alpha1, kind: PartitionSet, metadata: {name: regions}, spec: {dimensions: [region]}}").OK()
	watcher.Await(set, ".status.count", "2")

	tenants := map[*kit.Process]space{}
	for name, server := range map[string]*kit.Process{"root": in.root, "alpha": in.alpha, "beta": beta} {
		tenants[server] = in.top().child("on-"+name, name)
		tenants[server].Post(kit.Bindings, kit.Binding("gadgets", provider.path, "gadgets")).Has(phase, "Bound")
		tenants[server].Post(kit.Gadgets, kit.Gadget("name: on-"+name)).OK()
	}
	want(provider, in.alpha, beta, in.root)
	want(watcher, in.root)
	for server, tenant := range tenants {
		controller := bearing(in.Client, "controller")
		controller.Through(server).At("/services/apiexport/"+provider.id+"/gadgets/clusters/*").Get("/apis/example.io/v1/gadgets").Has(
			".items[*]"+kit.Annotation("kcp.io/cluster"), tenant.id)
		controller.At("/services/apiexport/" + provider.id + "/gadgets/clusters/" + tenant.id).Get(kit.Gadgets).OK()
		bearing(in.Client, "alice").Through(server).At("/services/apiexport/" + provider.id + "/gadgets/clusters/*").Get(
			"/apis/example.io/v1/gadgets").Want(http.StatusForbidden)
	}

	partial := bearing(in.Client, "controller").At("/services/apiexport/" + provider.id +
		"/gadgets/clusters/*").Get("/apis/example.io/v1/gadgets")
	if warning := partial.Has(kit.Names, "on-root").Header.Get("Warning"); !strings.Contains(warning, "only the root shard") {
		t.Errorf("the proxy's list of all workspaces warns %q", warning)
	}

	in.Patch(kit.Shards+"/beta", "{metadata: {labels: {region: north}}}").OK()
	want(watcher, beta, in.root)
	in.Patch(kit.Shards+"/alpha", "{metadata: {labels: {region: north}}}").OK()
	watcher.Await(set, ".status.count", "1")
	tenants[beta].Delete(kit.Bindings + "/gadgets").OK()
	want(provider, in.alpha, in.root)
	tenants[in.alpha].Delete(kit.Bindings + "/gadgets").OK()
	want(provider, in.root)
	want(watcher, in.root)
}

func TestATypeShapesWorkspacesOnAnotherShard(t *testing.T) {
	t.Parallel()
	in := install(t)
	platform, team := in.top().child("platform", "root"), in.top().child("team", "alpha")
	kit.ExportGadgets(platform.Client)
	const labType = kit.WorkspaceTypes + "/lab"
	platform.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: lab}, spec: {
  extend: {with: [{name: universal, path: root}]}, initializer: true, terminator: true, defaultAPIBindingLifecycle: Maintain}}`).OK()
	grant(team.Client, "alice", mayAll)
	alice := bearing(team.Client, "alice")
	lab := func(name, shard string) string {
		return kit.Workspace(name, strings.Replace(kit.On(shard), "universal, path: root", "lab, path: root:platform", 1))
	}
	alice.Post(kit.Workspaces, lab("x", "alpha")).Want(http.StatusForbidden, "verb='use'")
	grant(platform.Client, "alice", "{apiGroups: [tenancy.kcp.io], resources: [workspacetypes], verbs: [use]}")
	grant(platform.Client, "controller", "{apiGroups: [tenancy.kcp.io], resources: [workspacetypes], verbs: [initialize, terminate]}")
	published := platform.Get(labType).Field(".status.virtualWorkspaces[*].url")

	for shard, server := range map[string]*kit.Process{"root": in.root, "alpha": in.alpha} {
		id := alice.Post(kit.Workspaces, lab(shard, shard)).Has(phase, "Initializing").Field(".spec.cluster")
		finish := func(service, list string) {
			prefix := "/services/" + service + "/" + platform.id + ":lab"
			kit.Contains(t, published, server.URL+prefix)
			view := bearing(in.Through(server), "controller")
			view.At(prefix+"/clusters/*").Await(clusters, ".items[*]"+kit.Annotation("kcp.io/cluster"), id)
			view.At(prefix+"/clusters/"+id).Patch(kit.LogicalCluster+"/status", "{status: {"+list+": []}}").OK()
		}
		finish("initializingworkspaces", "initializers")
		team.Await(kit.Workspaces+"/"+shard, phase, "Ready")
		platform.Patch(labType, "{spec: {defaultAPIBindings: [{export: gadgets}]}}").OK()
		team.In(id).AwaitCode(kit.Gadgets, http.StatusOK)
		platform.Patch(labType, "{spec: {defaultAPIBindings: []}}").OK()

		team.Patch(kit.Workspaces+"/"+shard+"/status",
			`{status: {conditions: [{type: WorkspaceHealthy, status: "False", lastTransitionTime: "2026-01-01T00:00:00Z"}]}}`).OK()
		team.In(id).AwaitCode(kit.ConfigMaps, http.StatusServiceUnavailable)
		alice.Delete(kit.Workspaces + "/" + shard).OK()
		team.Await(kit.Workspaces+"/"+shard, phase, "Terminating")
		finish("terminatingworkspaces", "terminators")
		team.AwaitCode(kit.Workspaces+"/"+shard, http.StatusNotFound)
	}
}

func TestAShardCopiesOnlyWhatItUses(t *testing.T) {
	t.Parallel()
	root, etcd := kit.StartRoot(t), kit.Etcd(t)
	root.AddShard("alpha", "--etcd-servers", etcd)
	top, keys := space{root.Admin, "root", "root"}, kit.EtcdKeys(t, etcd)
	provider, tenant := top.child("provider", "root"), top.child("tenant", "alpha")
	kit.ExportGadgets(provider.Client)
	provider.Post(kit.Exports, "{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: unused}}").OK()
	provider.Post(kit.ConfigMaps, named("unused")).OK()
	ofProvider := func() string {
		return strings.Join(slices.DeleteFunc(keys(""), func(key string) bool { return !strings.Contains(key, provider.id) }), "\n")
	}

	tenant.Post(kit.Bindings, kit.Binding("x", provider.path, "missing")).Want(http.StatusForbidden)
	if copied := ofProvider(); copied != "" {
		t.Errorf("a refused binding left:\n%s", copied)
	}
	tenant.Post(kit.Bindings, kit.Binding("gadgets", provider.path, "gadgets")).Has(phase, "Bound")
	if copied := ofProvider(); !strings.Contains(copied, "apiexports/-/"+provider.id+"/gadgets") ||
		strings.Contains(copied, "unused") || strings.Contains(copied, "/secrets/") {
		t.Errorf("the copies are:\n%s", copied)
	}
	tenant.Delete(kit.Bindings + "/gadgets").OK()
	kit.Eventually(t, func() error {
		if copied := ofProvider(); copied != "" {
			return fmt.Errorf("with no user left there are:\n%s", copied)
		}
		return nil
	})
	tenant.Post(kit.Bindings, kit.Binding("gadgets", provider.path, "gadgets")).Has(phase, "Bound")
	tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
}
