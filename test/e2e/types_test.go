package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func ofType(name string) string { return "type: {name: " + name + "}" }

// exportsBound lists what a workspace's bindings are for.
const exportsBound = ".items[*].spec.reference.export.name"

func TestTypeIsFoundThroughAncestors(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	deep := top.child(t).child(t)
	deep.Create(kit.Workspace("a", ofType("lab"))).Want(http.StatusForbidden, `"lab" does not exist`)
	created := top.Create(workspaceType("lab", extendsUniversal+", additionalWorkspaceLabels: {tier: gold, owner: platform}, "+
		fmt.Sprintf("defaultChildWorkspaceType: {name: bench, path: %q}", top.Path))).Has(kit.Condition("Ready", "status"),
		"True").Has(pathOf, top.Path)
	services := kit.ShardOf(top.Client).Field(".spec.virtualWorkspaceURL") + "/services/"
	created.Has(".status.virtualWorkspaces[0,1].url",
		fmt.Sprintf("%sinitializingworkspaces/%s:lab %[1]sterminatingworkspaces/%[2]s:lab", services, top.ID))
	top.Create(workspaceType("bench", "")).OK()

	deep.Create(
		`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: a, labels: {owner: me}}, spec: {type: {name: lab}}}`).
		Has(phase, "Ready").Has(".spec.type.path", top.Path).Has(kit.Label("tier"), "gold").Has(kit.Label("owner"), "me")
	lab := deep.In(deep.Path + ":a")
	lab.Create(kit.Workspace("b", "")).Has(".spec.type.name", "bench").Has(phase, "Ready").Has(kit.Label("tier"), "")

	// A type that does not extend universal gives neither namespaces nor the Workspace API.
	bench := deep.In(deep.Path + ":a:b")
	bench.Get(kit.Namespaces).Has(kit.Names, "")
	bench.Get(kit.Workspaces).Want(http.StatusNotFound)

	deep.Create(workspaceType("lab", extendsUniversal)).OK()
	deep.Create(kit.Workspace("nearest", ofType("lab"))).Has(".spec.type.path", deep.Path)
}

func TestTypesLimitTheirParentsAndChildren(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	only := func(name string) string { return fmt.Sprintf("{types: [{name: %s, path: %q}]}", name, top.Path) }
	top.Create(workspaceType("project", extendsUniversal+", limitAllowedChildren: "+only("stage"))).OK()
	top.Create(workspaceType("stage", extendsUniversal+", limitAllowedChildren: {none: true}, limitAllowedParents: "+only("project"))).OK()
	top.Create(workspaceType("production", "extend: {with: [{name: stage}]}")).OK()

	top.Create(kit.Workspace("a", ofType("production"))).Want(http.StatusForbidden, top.Path+":stage only allows", "parent")
	top.Create(kit.Workspace("p", ofType("project"))).OK()
	project := top.In(top.Path + ":p")
	project.Create(kit.Workspace("a", "")).Want(http.StatusForbidden, "only allows", "child", "root:universal")
	project.Create(kit.Workspace("live", ofType("production"))).Has(phase, "Ready")
	top.In(top.Path+":p:live").Create(kit.Workspace("a", "")).Want(http.StatusForbidden, "cannot have any child")

	top.Create(workspaceType("x", "limitAllowedParents: {types: [{name: project}]}")).Want(http.StatusForbidden, "path must be set")
	top.Create(workspaceType("x", "limitAllowedParents: {}")).Want(http.StatusUnprocessableEntity, "exactly one")
	top.Create(workspaceType("x", "defaultChildWorkspaceType: {name: stage}")).Want(http.StatusForbidden, "path must be set")
	top.Create(workspaceType("x", "additionalWorkspaceLabels: {'no spaces': x}")).Want(http.StatusUnprocessableEntity,
		"additionalWorkspaceLabels")
	top.Create(workspaceType("system", "")).Want(http.StatusUnprocessableEntity, "reserved")
	top.Create(workspaceType("root", "")).Want(http.StatusForbidden, "root workspace")
}

func TestUseIsNeededOnEveryTypeAndSuffices(t *testing.T) {
	t.Parallel()
	platform, tenant := newSpace(t), newSpace(t)
	platform.Create(workspaceType("base", extendsUniversal)).OK()
	platform.Create(workspaceType("offer", "extend: {with: [{name: base}]}")).OK()
	bindRole(tenant.Client, "alice", "cluster-admin")
	alice := user(t, tenant.Path, "alice")
	create := func(path, name string) *kit.Response {
		return alice.Create(kit.Workspace("a", fmt.Sprintf("type: {name: %s, path: %q}", name, path)))
	}
	refusal := func(path, name string) string {
		return strings.ReplaceAll(create(path, name).Want(http.StatusForbidden, "missing verb='use' permission").Field(".message"),
			path+":"+name, "")
	}
	if forbidden := refusal(platform.Path, "offer"); forbidden != refusal(platform.Path, "missing") ||
		forbidden != refusal("root:missing", "offer") {
		t.Error("a stranger can tell a forbidden type from a missing one")
	}
	grant(platform.Client, "alice", onType("use", "offer"))
	create(platform.Path, "offer").Want(http.StatusForbidden, `"base"`, "missing verb='use' permission")
	grant(platform.Client, "alice", onType("use", "base"))
	create(platform.ID, "offer").Has(phase, "Ready")
	alice.In(platform.Path).Get(kit.WorkspaceTypes).Want(http.StatusForbidden)
}

func TestDefaultBindingsOfATypeAndItsBases(t *testing.T) {
	t.Parallel()
	platform, provider := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	provider.Patch(kit.Exports+"/gadgets",
		"{spec: {permissionClaims: [{resource: secrets, verbs: [get], defaultSelector: {matchLabels: {a: b}}}]}}").OK()
	base := workspaceType("base", fmt.Sprintf("%s, defaultAPIBindings: [{path: %q, export: gadgets}]", extendsUniversal, provider.Path))
	bindRole(platform.Client, "alice", "cluster-admin")
	alice := user(t, platform.Path, "alice")
	alice.Create(base).Want(http.StatusForbidden, "no permission to bind to export")
	platform.Create(base).OK()
	alice.Create(workspaceType("shop", "extend: {with: [{name: base}]}, defaultAPIBindings: [{export: late}]")).OK()

	// The creator needs no bind, and a missing export holds the workspace up and is named.
	kit.Contains(t,
		alice.Create(kit.Workspace("a", ofType("shop"))).Has(phase, "Initializing").Has(".status.initializers[*]", "system:apibindings").
			Field(kit.Condition("WorkspaceInitialized", "message")), platform.Path+":late does not exist")
	platform.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: late}}").OK()
	platform.Await(kit.Workspaces+"/a", phase, "Ready")
	inside := alice.In(platform.Path + ":a")
	bindings := inside.Get(kit.Bindings).Has(exportsBound, "gadgets late tenancy.kcp.io topology.kcp.io").
		Has(".items[0].spec.permissionClaims[0].state", "Accepted").Has(".items[0].spec.permissionClaims[0].selector.matchLabels.a", "b")
	if got := bindings.Field(".items[0].metadata.name"); !regexp.MustCompile(`^gadgets-[0-9a-z]{5}$`).MatchString(got) {
		t.Errorf("the binding is named %s", got)
	}
	inside.Create(kit.Gadget("name: a")).OK()
	alice.Create(kit.Workspace("b", ofType("shop"))).Has(phase, "Ready")

	kit.ExportGadgets(platform.Client)
	alice.Create(workspaceType("clash", "extend: {with: [{name: base}]}, defaultAPIBindings: [{export: gadgets}]")).OK()
	kit.Contains(t, alice.Create(kit.Workspace("c", ofType("clash"))).Field(kit.Condition("WorkspaceInitialized", "message")),
		"naming conflict with APIBinding")
}

func TestMaintainedBindingsFollowTheirType(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	for _, export := range []string{"one", "two"} {
		top.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: " + export + "}}").OK()
	}
	for name, lifecycle := range map[string]string{"kept": "Maintain", "once": "InitializeOnly"} {
		top.Create(workspaceType(name, "defaultAPIBindingLifecycle: "+lifecycle+", defaultAPIBindings: [{export: one}]")).OK()
		top.Create(kit.Workspace(name, ofType(name))).Has(phase, "Ready")
	}
	kept, once := top.In(top.Path+":kept"), top.In(top.Path+":once")
	kept.Await(kit.LogicalCluster, kit.Condition("APIBindingsReconciled", "status"), "True")
	for _, name := range []string{"once", "kept"} {
		top.Patch(kit.WorkspaceTypes+"/"+name, "{spec: {defaultAPIBindings: [{export: two}]}}").OK()
	}
	bindings := kept.Await(kit.Bindings, exportsBound, "one two")
	once.Get(kit.Bindings).Has(exportsBound, "one")

	second := kit.Bindings + "/" + bindings.Field(".items[1].metadata.name")
	kept.Delete(second).OK()
	kit.Eventually(t, func() error {
		if again := kept.Get(second); again.Code != http.StatusOK ||
			again.Field(".metadata.uid") == bindings.Field(".items[1].metadata.uid") {
			return fmt.Errorf("the binding has not been made again: %s", again)
		}
		return nil
	})
	top.Patch(kit.WorkspaceTypes+"/once", "{spec: {defaultAPIBindingLifecycle: Maintain}}").OK()
	once.Await(kit.Bindings, exportsBound, "one two")
}

func TestWorkspaceKeepsItsTypeWhenThePathIsTakenOver(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	types := top.In(top.Path + ":types")
	publish := func(spec string) {
		top.Create(kit.Workspace("types", "")).OK()
		types.Create(workspaceType("plan", extendsUniversal+", "+spec)).OK()
	}
	publish("")
	top.Create(kit.Workspace("tenant", fmt.Sprintf("type: {name: plan, path: %q}", top.Path+":types"))).OK()
	deleteWorkspace(top.Client, "types")
	publish("defaultAPIBindingLifecycle: Maintain, defaultAPIBindings: [{export: spy}]")
	types.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: spy}}").OK()

	tenant := top.In(top.Path + ":tenant")
	tenant.Create(kit.Workspace("a", "")).Want(http.StatusForbidden, "has been deleted")
	top.Create(kit.Workspace("witness", fmt.Sprintf("type: {name: plan, path: %q}", top.Path+":types"))).OK()
	top.In(top.Path+":witness").Await(kit.LogicalCluster, kit.Condition("APIBindingsReconciled", "status"), "True")
	tenant.Get(kit.Bindings).Has(exportsBound, "tenancy.kcp.io topology.kcp.io")
}
