package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	shards              = "/apis/core.kcp.io/v1alpha1/shards"
	clusterRoleBindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	owner               = "experimental.tenancy.kcp.io/owner"
	requiredGroups      = "authorization.kcp.io/required-groups"
)

func TestFreshRoot(t *testing.T) {
	t.Parallel()
	server := coppicetest.Start(t)
	root := kit.NewClient(t, server.Config("root"))
	root.Get(kit.LogicalCluster).Has(phase, "Ready").Has(kit.Annotation("internal.tenancy.kcp.io/type"), "root:root").Has(".status.URL",
		root.Config.Host)
	root.Get(kit.Namespaces).Has(kit.Names, "default kcp-system")
	root.Get(kit.WorkspaceTypes).Has(kit.Names, "home organization root team universal")
	root.Get(kit.Bindings).Has(kit.Names, "migration.kcp.io shards.core.kcp.io tenancy.kcp.io topology.kcp.io").
		Has(".items[*].status.phase", "Bound Bound Bound Bound")
	root.Get(shards+"/root").Has(kit.Label("name"), "root").Has(".spec['baseURL','externalURL']", server.URL()+" "+server.URL())
	for _, vital := range []string{
		kit.Exports + "/tenancy.kcp.io", kit.Bindings + "/tenancy.kcp.io", shards + "/root", kit.WorkspaceTypes + "/universal",
		kit.Schemas + "/" + root.Get(kit.Schemas).Field(".items[0].metadata.name"),
		kit.Namespaces + "/kcp-system", kit.Namespaces + "/kcp-system/secrets/tenancy.kcp.io",
	} {
		root.Delete(vital).Want(http.StatusForbidden, "cannot be deleted")
		root.Patch(vital, "{metadata: {ownerReferences: [{apiVersion: v1, kind: Namespace, name: gone, uid: gone}]}}").Want(
			http.StatusForbidden, "or owned")
	}
	for _, collection := range []string{shards, kit.Schemas, kit.Exports, kit.Bindings} {
		root.Delete(collection).Want(http.StatusForbidden, "cannot be deleted")
	}
	root.Create(kit.Workspace("unharmed", "")).Has(phase, "Ready")
	root.Delete(kit.LogicalCluster).Want(http.StatusForbidden)
	kit.NewClient(t, server.MasterConfig("root")).Delete(kit.LogicalCluster).Want(http.StatusForbidden, "cannot be deleted")
}

// TestWorkspaceAsKcpsOwnTestsMakeIt does what their fixtures do before any assertion.
func TestWorkspaceAsKcpsOwnTestsMakeIt(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	root, shard := ws.In("root"), kit.ShardOf(ws.Client).Field(name)
	for _, kind := range []string{"organization", "universal"} {
		created := root.Create(fmt.Sprintf(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {generateName: e2e-},
  spec: {type: {name: %s, path: root}, location: {selector: {matchLabels: {name: %s}}}}}`, kind, shard)).Has(phase, "Ready")
		root.Get(kit.Workspaces+"/"+created.Field(name)).Has(phase, "Ready").Has(kit.Label("tenancy.kcp.io/phase"), "Ready")
		root.Get(shards + "/" + created.Field(kit.Annotation("core.kcp.io/shard"))).OK()

		inside := root.In(created.Field(".spec.cluster"))
		root.In("root:"+created.Field(name)).Get(kit.LogicalCluster).Has(".metadata.uid",
			inside.Get(kit.LogicalCluster).Field(".metadata.uid"))
		bindings := inside.Get(kit.Bindings).Has(".items[*].status.phase", "Bound Bound")
		if names := bindings.Field(kit.Names); !regexp.MustCompile(`^tenancy\.kcp\.io-\w{5} topology\.kcp\.io-\w{5}$`).MatchString(names) {
			t.Errorf("the bindings are %s", names)
		}
		for group := range strings.FieldsSeq(bindings.Has(".items[0].status.boundResources[*].storageVersions[*]",
			"v1alpha1 v1alpha1").Field(".items[*].status.boundResources[*].group")) {
			inside.Get("/apis/" + group + "/v1alpha1").OK()
		}
		inside.Get(kit.Namespaces).Has(kit.Names, "default kube-system")
		inside.Get("/api/v1/configmaps").Has(kit.Names, "kube-root-ca.crt kube-root-ca.crt").Has(`.items[0].data.ca\.crt`,
			string(root.Config.CAData))
		inside.Get("/api/v1/serviceaccounts").Has(kit.Names, "default default")
		inside.Get(clusterRoleBindings).Has(kit.Names, "workspace-admin")
		deleteWorkspace(root, created.Field(name))
	}
}

func TestCreatorIsAdminAndNothingIsInherited(t *testing.T) {
	t.Parallel()
	org := newSpace(t)
	bindRole(org.Client, "alice", "cluster-admin")
	bindRole(org.Client, "boss", "cluster-admin")
	bindRole(org.Client, "visitor", "system:kcp:workspace:access")
	alice := user(t, org.Path, "alice", "devs")
	alice.Create(fmt.Sprintf(
		`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: mine, annotations: {%s: '{"username":"boss"}'}}}`, owner)).
		Has(kit.Annotation(owner), `{"username":"alice"}`).Has(".spec.type.name", "universal").Has(".spec.type.path", "root")
	mine := org.Path + ":mine"
	alice.In(mine).Create(kit.ConfigMap("name: a")).OK()
	alice.In(mine).Get(kit.LogicalCluster).Has(".spec.createdBy.groups[*]", "devs system:authenticated")
	user(t, mine, "boss").Get(kit.ConfigMaps).Want(http.StatusForbidden)
	user(t, org.Path, "visitor").Get(kit.Workspaces).Want(http.StatusForbidden)

	bindRole(alice.In(mine), "guest", "view")
	user(t, mine, "guest").Get(kit.ConfigMaps).Want(http.StatusForbidden)
	bindRole(alice.In(mine), "guest", "system:kcp:workspace:access")
	user(t, mine, "guest").Get(kit.ConfigMaps).OK()

	admin := master(t, org.Path)
	admin.Create(
		fmt.Sprintf(
			`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: gift, annotations: {%s: '{"username":"carol"}'}}}`,
			owner)).OK()
	user(t, org.Path+":gift", "carol").Get(kit.ConfigMaps).OK()
	admin.Create(kit.Workspace("nobodys", "")).OK()
	admin.In(org.Path+":nobodys").Get(clusterRoleBindings).Has(kit.Names, "")
}

func TestRequiredGroupsAreInheritedAndShutOutAdmins(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	withGroups := func(name, groups string) string {
		return fmt.Sprintf(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: %s, annotations: {%s: %q}}}`,
			name, requiredGroups, groups)
	}
	master(t, top.Path).Create(withGroups("org", "staff,cleared;auditors")).OK()
	org := top.Path + ":org"
	bindRole(top.In(org), "alice", "cluster-admin")
	alice := user(t, org, "alice", "staff", "cleared")
	kit.Contains(t, alice.Create(withGroups("team", "anyone")).Has(kit.Annotation(requiredGroups),
		"staff,cleared;auditors").Header.Get("Warning"), "was ignored")

	team := org + ":team"
	alice.In(team).Get(kit.ConfigMaps).OK()
	user(t, team, "alice", "auditors").Get(kit.ConfigMaps).OK()
	user(t, team, "alice", "staff").Get(kit.ConfigMaps).Want(http.StatusForbidden)
	lift := fmt.Sprintf("{metadata: {annotations: {%s: null}}}", requiredGroups)
	alice.In(team).Patch(kit.LogicalCluster, lift).Want(http.StatusForbidden, requiredGroups)
	top.In(team).Patch(kit.LogicalCluster, lift).OK()
	user(t, team, "alice").Get(kit.ConfigMaps).OK()
}

func TestBadWorkspacesAreRefusedAndLeaveNothing(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Create(workspaceType("hen", "extend: {with: [{name: egg}]}")).OK()
	ws.Create(workspaceType("egg", "extend: {with: [{name: hen}]}")).OK()
	ws.Create(workspaceType("orphan", "extend: {with: [{name: missing}]}")).OK()
	for _, bad := range []struct {
		name, spec string
		code       int
		cause      string
	}{
		{"a", "type: {name: unknown}", http.StatusForbidden, `"unknown" does not exist`},
		{"a", `type: {name: x, path: "root:missing"}`, http.StatusForbidden, `"root:missing:x": it does not exist`},
		{"a", "type: {name: hen}", http.StatusForbidden, "cycle"},
		{"a", "type: {name: orphan}", http.StatusForbidden, `"missing" does not exist`},
		{"a", "type: {name: organization}", http.StatusForbidden, "only allows [root:root] parent"},
		{"a", "type: {name: home}", http.StatusForbidden, "cannot have any parent"},
		{"a", "type: {path: root}", http.StatusUnprocessableEntity, "spec.type.name"},
		{"a", "type: universal", http.StatusUnprocessableEntity, "spec.type"},
		{"a", "cluster: aaaaaaaaaaaaaaaa", http.StatusForbidden, "spec.cluster"},
		{
			"a", "location: {selector: {matchExpressions: [{key: a, operator: Near}]}}",
			http.StatusUnprocessableEntity, "spec.location.selector",
		},
		{"a.b", "", http.StatusUnprocessableEntity, "metadata.name"},
		{"a:b", "", http.StatusUnprocessableEntity, "metadata.name"},
		{"Capital", "", http.StatusUnprocessableEntity, "metadata.name"},
		{strings.Repeat("a", 64), "", http.StatusUnprocessableEntity, "at most 63"},
	} {
		ws.Create(kit.Workspace(bad.name, bad.spec)).Want(bad.code, bad.cause)
	}
	ws.Post(kit.Workspaces+"?dryRun=All", kit.Workspace("a", "")).Has(".spec.type.name", "universal")
	ws.Get(kit.Workspaces).Has(kit.Names, "")
	master(t, ws.Path+":a").Get(kit.LogicalCluster).Want(http.StatusNotFound, "workspaces.tenancy.kcp.io")

	path := ws.Path
	for strings.Count(path, ":") < 23 {
		ws.In(path).Create(kit.Workspace("d", "")).Has(phase, "Ready")
		path += ":d"
	}
	ws.In(path).Create(kit.Workspace("d", "")).Want(http.StatusForbidden, "at most 24 segments")
	deleteWorkspace(ws.Client, "d")
}

func TestWhatTheServerSetsCannotBeEdited(t *testing.T) {
	t.Parallel()
	org := newSpace(t)
	bindRole(org.Client, "alice", "cluster-admin")
	alice, child := user(t, org.Path, "alice"), kit.Workspaces+"/child"
	alice.Create(kit.Workspace("child", "")).OK()
	inside := alice.In(org.Path + ":child")
	binding := kit.Bindings + "/" + inside.Get(kit.Bindings).Field(".items[0].metadata.name")

	for _, edit := range []struct {
		client     *kit.Client
		url, patch string
		cause      string
	}{
		{alice, child, "{spec: {cluster: " + org.ID + "}}", "spec.cluster"},
		{alice, child, "{spec: {URL: null}}", "spec.URL"},
		{alice, child, "{metadata: {labels: {tenancy.kcp.io/phase: Deleting}}}", "reserved"},
		{alice, child, "{metadata: {annotations: {internal.tenancy.kcp.io/cluster: root}}}", "reserved"},
		{alice, child + "/status", "{status: {phase: Initializing}}", "workspaces/status"},
		{inside, kit.LogicalCluster, "{spec: {directlyDeletable: true}}", "immutable"},
		{inside, kit.LogicalCluster, "{spec: {initializers: null}}", "spec.initializers is immutable"},
		{inside, kit.LogicalCluster, "{metadata: {annotations: {internal.apis.kcp.io/resource-bindings: '{}'}}}", "reserved"},
		{inside, kit.LogicalCluster + "/status", "{status: {phase: Initializing}}", "cannot transition"},
		{inside, kit.LogicalCluster + "/status", "{status: {terminators: ['a:b']}}", "must not grow"},
		{inside, binding, "{metadata: {labels: {internal.apis.kcp.io/export: other}}}", "reserved"},
		{inside, binding + "/status", "{status: {phase: Binding}}", ""},
		{inside, kit.ConfigMaps + "/kube-root-ca.crt", "{metadata: {labels: {coppice.internal.kcp.io/x: forged}}}", "reserved"},
	} {
		edit.client.Patch(edit.url, edit.patch).Want(http.StatusForbidden, edit.cause)
	}
	alice.Patch(child, "{spec: {type: {name: team}}}").Want(http.StatusUnprocessableEntity, "immutable")
	inside.Delete(kit.LogicalCluster).Want(http.StatusForbidden, "LogicalCluster cannot be deleted")
	inside.Post(strings.TrimSuffix(kit.LogicalCluster, "/cluster"),
		"{apiVersion: core.kcp.io/v1alpha1, kind: LogicalCluster, metadata: {name: cluster}}").
		Want(http.StatusForbidden, "LogicalCluster cannot be created")
	inside.Delete(kit.Namespaces+"/default").Want(http.StatusForbidden, "may not be deleted")

	// Sending everything back, or leaving the server's keys out, changes nothing.
	for url, client := range map[string]*kit.Client{child: alice, kit.LogicalCluster: inside, binding: inside} {
		before := client.Get(url).OK()
		version := before.Field(".metadata.resourceVersion")
		client.Put(url, string(before.Body)).Has(".metadata.resourceVersion", version)
		client.Patch(url, "{metadata: {labels: null, annotations: null, finalizers: null}}").
			Has(".metadata['labels','annotations','finalizers']", before.Field(".metadata['labels','annotations','finalizers']"))
	}
	current := alice.Get(child)
	alice.Put(child, fmt.Sprintf("{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: child, resourceVersion: %q}}",
		current.Field(".metadata.resourceVersion"))).
		Has(".spec", current.Field(".spec"))
	inside.Create(kit.ConfigMap("name: free, labels: {operator.kcp.io/a: b, syncagent.kcp.io/a: b}")).OK()
	org.Patch(child+"/status", "{status: {conditions: null}}").OK()
}

func TestUnschedulableWorkspaceRecovers(t *testing.T) {
	t.Parallel()
	root := kit.NewClient(t, coppicetest.Start(t).Config("root"))
	const mark = "{metadata: {annotations: {experimental.core.kcp.io/unschedulable: %s}}}"
	root.Patch(shards+"/root", fmt.Sprintf(mark, "'yes'")).OK()
	for name, spec := range map[string]string{"any": "", "eu": "location: {selector: {matchLabels: {region: eu}}}", "dropped": ""} {
		root.Create(kit.Workspace(name, spec)).Has(phase, "Scheduling").Has(kit.Condition("WorkspaceScheduled", "reason"), "Unschedulable")
		root.In("root:" + name).Get("/api").Want(http.StatusForbidden)
	}
	deleteWorkspace(root, "dropped")

	root.Patch(shards+"/root", fmt.Sprintf(mark, "null")).OK()
	root.Await(kit.Workspaces+"/any", phase, "Ready").Has(kit.Condition("WorkspaceScheduled", "status"), "True")
	root.Await(kit.Workspaces+"/eu", kit.Condition("WorkspaceScheduled", "message"),
		`No shard can take the workspace: the shard "root" does not match the selector "region=eu"`)
	root.Patch(shards+"/root", "{metadata: {labels: {region: eu}}}").OK()
	root.Await(kit.Workspaces+"/eu", phase, "Ready").Has(kit.Label("region"), "eu")
	root.In("root:eu").Get(clusterRoleBindings).Has(".items[*].subjects[*].name", "kcp-admin")
}

func TestInactiveWorkspaceRefusesAndRecovers(t *testing.T) {
	t.Parallel()
	server := coppicetest.Start(t)
	ws := server.Workspace(t)
	admin, all := kit.NewClient(t, ws.Config()), kit.NewClient(t, server.MasterConfig("*"))
	watches := []*kit.Watch{admin.Watch(kit.ConfigMaps + "?watch=1"), all.Watch(kit.ConfigMaps + "?watch=1")}
	admin.Patch(kit.LogicalCluster, "{metadata: {annotations: {core.kcp.io/inactive: 'true'}}}").Has(phase, "Inactive")
	for _, watch := range watches {
		watch.Drain()
	}
	admin.In("root").Get(kit.Workspaces).Has(".items[*].status.phase", "Inactive")
	admin.Get(kit.ConfigMaps).Want(http.StatusForbidden, "logical cluster is marked inactive")
	all.In(ws.ID).Get(kit.ConfigMaps).Want(http.StatusForbidden, "logical cluster is marked inactive")
	kit.NewClient(t, server.UserConfig(t, ws.Path, "stranger")).Get(kit.ConfigMaps).Want(http.StatusForbidden, "access denied")

	admin.Patch(kit.LogicalCluster, "{metadata: {annotations: {core.kcp.io/inactive: null}}}").Has(phase, "Ready")
	admin.Get(kit.ConfigMaps).OK()
}

func TestFalseConditionMakesAWorkspaceUnavailable(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	id := top.Create(kit.Workspace("w", "")).Field(".spec.cluster")
	report := func(status string) *kit.Response {
		return top.Patch(kit.Workspaces+"/w/status",
			fmt.Sprintf(`{status: {conditions: [{type: WorkspacePaid, status: %q, lastTransitionTime: "2001-01-01T00:00:00Z"}]}}`, status))
	}
	report("False").Has(phase, "Unavailable")
	for _, way := range []string{id, top.Path + ":w"} {
		top.In(way).Get(kit.ConfigMaps).Want(http.StatusServiceUnavailable, "Not available.")
		user(t, way, "stranger").Get(kit.ConfigMaps).Want(http.StatusForbidden)
	}
	report("True").Has(phase, "Ready")
	top.In(id).Get(kit.ConfigMaps).OK()
}

func TestHomeWorkspaces(t *testing.T) {
	t.Parallel()
	server := coppicetest.Start(t, "--home-workspaces-home-creator-groups", "staff")
	const home = kit.Workspaces + "/~"
	as := func(name string, groups ...string) *kit.Client {
		return kit.NewClient(t, server.UserConfig(t, "root", name, groups...))
	}
	for _, username := range []string{"alice", "Bob@example.com"} {
		me := as(username, "staff")
		id := me.Get(home).Has(phase, "Ready").Has(name, "cluster").Field(".spec.cluster")
		me.Get(home).Has(".spec.URL", me.In(id).Config.Host)
		me.In("user:"+username).Create(kit.Workspace("notes", "")).Has(phase, "Ready")
		me.In(id + ":notes").Create(kit.ConfigMap("name: a")).OK()
		me.In("user:" + username + ":notes").Get(kit.ConfigMaps + "/a").OK()
		as("mallory", "staff").In(id).Get(kit.ConfigMaps).Want(http.StatusForbidden)
	}
	as("alice").In("user:alice:notes").Get(kit.LogicalCluster).Has(pathOf, "user:alice:notes")
	as("guest").Get(home).Want(http.StatusForbidden,
		`workspaces.tenancy.kcp.io "~" is forbidden: User "guest" cannot create resource "workspaces" `+
			`in API group "tenancy.kcp.io" at the cluster scope: workspace access not permitted`)
	kit.NewClient(t, server.Config("root")).Get(kit.Workspaces).Has(kit.Names, "")

	alice := kit.NewClient(t, server.MasterConfig("user:alice"))
	alice.Delete(kit.LogicalCluster).OK()
	alice.AwaitCode(kit.LogicalCluster, http.StatusNotFound)
	as("alice", "staff").Get(home).Has(phase, "Ready")
	alice.Get(kit.Workspaces).Has(kit.Names, "")
}
