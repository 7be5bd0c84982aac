package auth

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const rbacGroup = "rbac.authorization.k8s.io"

func TestEnteringTakesAccess(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.grant("view", "User", "ann")
	ann := ws.user("ann")
	for _, path := range []string{kit.ConfigMaps, "/api", "/healthz", "/livez", "/readyz", "/version"} {
		ann.Get(path).Want(403, denied)
	}
	ws.grant(accessRole, "User", "ann")
	ann.Get(kit.ConfigMaps).OK()
	ann.Get(secrets).Want(403, denied)

	guest := ws.member("guest")
	for _, path := range []string{"/healthz", "/livez", "/readyz"} {
		guest.Get(path).Want(200, "ok")
	}
	guest.Get("/version").Has(".major", "1")
	guest.Get(kit.Workspaces).Want(403)
}

func TestGrantsAndRevocationsHoldForTheNextRequest(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ann := ws.member("ann")
	for range 10 {
		ws.Put(roles+"/reader", role("reader", rule("list", "", "secrets"))).OK()
		name := ws.Post(bindings, binding("Role", "reader", "User", "ann")).OK().Field(".metadata.name")
		ann.Get(secrets).OK()
		ann.Get("/api/v1/namespaces/kube-system/secrets").Want(403)
		ann.Get("/api/v1/secrets").Want(403)
		ws.Put(roles+"/reader", role("reader")).OK()
		ann.Get(secrets).Want(403)
		ws.Put(roles+"/reader", role("reader", rule("list", "", "secrets"))).OK()
		ann.Get(secrets).OK()
		ws.Delete(bindings + "/" + name).OK()
		ann.Get(secrets).Want(403)
	}
}

func TestRulesMatchNamesAndSubresources(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(clusterRoles, role("some", `{verbs: [get], apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt]}`,
		rule("get", "", `"*/status"`), `{verbs: [get], nonResourceURLs: ["/custom/*"]}`)).OK()
	ann := ws.member("ann", "some")
	for path, code := range map[string]int{
		kit.ConfigMaps + "/kube-root-ca.crt": 200, kit.ConfigMaps + "/other": 403, kit.ConfigMaps: 403,
		kit.Namespaces + "/default/status": 200, kit.Namespaces + "/default": 403, "/custom/x": 404, "/customer": 403,
	} {
		ann.Get(path).Want(code)
	}
}

func TestMissingAndForbiddenWorkspacesLookAlike(t *testing.T) {
	t.Parallel()
	ws, sibling := newSpace(t), newSpace(t)
	admin := ws.member("ann", "cluster-admin")
	for _, client := range []*kit.Client{admin, admin.With("Impersonate-User", "bob")} {
		for _, path := range []string{"/api", kit.ConfigMaps} {
			forbidden := client.In(sibling.Path).Get(path).Want(403, denied)
			for _, elsewhere := range []string{
				sibling.ID, "root:missing", "0123456789abcdef", sibling.Path + ":missing", "system:admin", "*",
			} {
				equal(t, elsewhere, string(client.In(elsewhere).Get(path).Want(403).Body), string(forbidden.Body))
			}
		}
	}
}

func TestOnlyMastersListAcrossWorkspaces(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.master().In("*").Get(kit.Namespaces).Want(200, ws.ID)
	ws.In("*").Get(kit.Namespaces).Want(403)
	ws.In("system:admin").Get(clusterRoles).Want(403)
}

func TestMetricsFollowTheRootsRoles(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	name := "scraper-" + ws.ID
	scraper := ws.member(name, "cluster-admin")
	scraper.Get("/metrics").Want(501)
	ws.master().Get("/metrics").Want(501)
	scraper.At("").Get("/metrics").Want(403)
	ws.In("root").Post(clusterBindings, binding("ClusterRole", "system:kcp:metrics-reader", "User", name)).OK()
	scraper.At("").Get("/metrics").Want(200, "# TYPE coppice_certificate_expiration_timestamp_seconds") // a proxy has its own
	// Each shard is scraped at its own address, by the root's roles.
	shard := kit.ShardOf(ws.Client).Field(".spec.baseURL")
	scraper.AtURL(shard).AwaitCode("/metrics", 200) // its copy of them follows a moment later
	scraper.AtURL(shard).Get("/metrics").Want(200, "# TYPE apiserver_request_total")
	ws.member("other-"+ws.ID, "cluster-admin").AtURL(shard).Get("/metrics").Want(403)
	scraper.At("").Get("/debug/pprof/").Want(403)
}

func TestSharedRolesCanBeBoundAndEdited(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	shared, name := ws.master().In("system:admin"), "shared-"+ws.ID
	shared.Post(clusterRoles, role(name, rule("list", "", "secrets"))).OK()
	ann := ws.member("ann", name)
	ann.Get(secrets).OK()
	ws.Get(clusterRoles).Has(kit.Names, "")
	shared.Delete(clusterRoles + "/" + name).OK()
	ann.Get(secrets).Want(403)

	// A local role changes local bindings, never the shared ones.
	ws.Post(clusterRoles, role("system:discovery", rule("list", "", "secrets"))).OK()
	ann.Get("/api").OK()
	ann.Get(secrets).Want(403)
	ws.grant("system:discovery", "User", "ann")
	ann.Get(secrets).OK()
}

func TestRequiredGroups(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.grant("cluster-admin", "User", "ann")
	ws.master().Patch(kit.LogicalCluster, `{metadata: {annotations: {authorization.kcp.io/required-groups: "staff,vetted;board"}}}`).OK()
	ws.user("ann").Get("/api").Want(403, denied)
	ws.user("ann", "staff").Get("/api").Want(403, denied)
	ws.user("ann", "staff", "vetted").Get("/api").OK()
	ws.user("ann", "board").Get("/api").OK()
	ws.user("bob", "board").Get("/api").Want(403, denied)
	ws.Get("/api").OK()
}

func TestStatusOfBindingsBelongsToTheServer(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	status := kit.Bindings + "/" + ws.Get(kit.Bindings).Field(".items[0].metadata.name") + "/status"
	ws.Get(status).Want(403)
	ws.Patch(status, `{status: {phase: Binding}}`).Want(403)
	ws.master().Get(status).OK()
}

func TestCreatorIsAdmin(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ann, bob := ws.member("ann", "cluster-admin"), ws.member("bob", "cluster-admin")
	ann.Create(kit.Workspace("own", "")).Has(".status.phase", "Ready")
	ann.In(ws.Path+":own").Get(clusterBindings).Has(kit.Names, "workspace-admin").Has(".items[0].subjects[*].name", "ann")
	bob.In(ws.Path+":own").Get("/api").Want(403, denied)

	home := ws.user("home-" + ws.ID).In("root")
	home.In(home.Get(kit.Workspaces + "/~").OK().Field(".spec.cluster")).Get(secrets).OK()
	home.Get(kit.Workspaces).Want(403)
	home.Create(kit.Workspace("not-allowed", "")).Want(403)
}

func TestNobodyGrantsWhatTheyLack(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ann := ws.member("ann", "admin")
	ann.Post(roles, role("fine", rule("get", "", "secrets"))).OK()
	ann.Post(bindings, binding("Role", "fine", "User", "bob")).OK()
	ann.Post(bindings, binding("ClusterRole", "edit", "User", "bob")).OK()

	more := role("more", rule("get, list", "example.io", "gadgets"), rule("get", "", "secrets"))
	ann.Post(roles, more).Want(403, `user "ann" (groups=["system:authenticated"]) `+notHeld+":\n"+
		`{APIGroups:["example.io"], Resources:["gadgets"], Verbs:["get" "list"]}`)
	ann.Put(roles+"/more", more).Want(403, notHeld)
	ann.Do(http.MethodPatch, roles+"/more?fieldManager=test", "application/apply-patch+yaml",
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, `+more[1:]).Want(403, notHeld)
	ann.Patch(roles+"/fine", `{rules: [`+rule(`"*"`, "", "secrets")+`]}`).Want(403, notHeld)
	ann.Post(bindings, binding("ClusterRole", "cluster-admin", "User", "ann")).Want(403, notHeld, `{NonResourceURLs:["*"], Verbs:["*"]}`)
	ann.Post(bindings, binding("Role", "future", "User", "ann")).Want(404, `"future" not found`)

	ws.Post(roles, more).OK()
	ann.Patch(roles+"/more", `{metadata: {finalizers: [example.io/hold]}}`).OK()
	ann.Patch(roles+"/more", `{metadata: {finalizers: null}}`).OK()
	ann.Patch(roles+"/more", `{metadata: {labels: {a: b}}}`).Want(403, notHeld)

	words := "w" + strings.Repeat(",w", 2000)
	ann.Post(roles, role("vast", fmt.Sprintf(`{verbs: [%[1]s], apiGroups: [%[1]s], resources: [%[1]s]}`, words))).Want(403,
		"too many to compare")

	ws.Post(clusterRoles, role("trusted", rule("escalate", rbacGroup, "roles"),
		`{verbs: [bind], apiGroups: [rbac.authorization.k8s.io], resources: [roles], resourceNames: [more]}`)).OK()
	ws.grant("trusted", "User", "ann")
	ann.Post(bindings, binding("Role", "more", "User", "bob")).OK()
	ann.Post(roles, role("most", rule(`"*"`, "*", `"*"`))).OK()
	ann.Post(bindings, binding("Role", "most", "User", "bob")).Want(403, notHeld)
}

func TestALocalRoleDoesNotHideWhatABindingCouldGrant(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(clusterRoles, role("author", rule("create, delete", rbacGroup, "clusterroles, clusterrolebindings"))).OK()
	ann := ws.member("ann", "author")
	ann.Post(clusterRoles, role("cluster-admin")).OK()
	ann.Post(clusterBindings, binding("ClusterRole", "cluster-admin", "User", "ann")).Want(403, notHeld)
	ann.Post(clusterRoles, `{metadata: {name: all}, aggregationRule: {clusterRoleSelectors: [{}]}}`).Want(403,
		"must have cluster-admin privileges")
}

func TestAggregation(t *testing.T) {
	t.Parallel()
	ws, other := newSpace(t), newSpace(t)
	part := func(name, label, resource string) {
		ws.Post(clusterRoles,
			fmt.Sprintf(`{metadata: {name: %s, labels: {%s: "true"}}, rules: [%s]}`, name, label, rule("list", "", resource))).OK()
	}
	// Each of the two selects the other.
	for _, name := range []string{"whole", "loop"} {
		ws.Post(clusterRoles, `{metadata: {name: `+name+
			`, labels: {part: "true"}}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: "true"}}]}}`).OK()
	}
	ann := ws.member("ann", "whole")
	part("a", "part", "secrets")
	part("b", "part", "configmaps")
	ann.Get(secrets).OK()
	ws.Await(clusterRoles+"/whole", ".rules[*].resources[*]", "secrets configmaps")
	ws.Delete(clusterRoles + "/a").OK()
	ann.Get(secrets).Want(403)
	ws.Await(clusterRoles+"/whole", ".rules[*].resources[*]", "configmaps")

	const gadgets = "/apis/example.io/v1/gadgets"
	bob := ws.member("bob", "admin")
	bob.Get(gadgets).Want(403)
	ws.Post(clusterRoles, `{metadata: {name: c, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}, rules: [`+
		rule("list", "example.io", "gadgets")+`]}`).OK()
	bob.Get(gadgets).Want(404)
	other.member("bob", "admin").Get(gadgets).Want(403)
	ws.master().In("system:admin").Await(clusterRoles+"/view", ".rules[*].apiGroups[*]", " events.k8s.io")
}

func TestInvalidRolesAndBindings(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const fields = ".details.causes[*].field"
	for _, c := range []struct{ url, body, want string }{
		{roles, `{metadata: {name: a/b}, rules: [{}, {verbs: [get], nonResourceURLs: [/], resources: [x]}]}`,
			"metadata.name rules[0].verbs rules[0].apiGroups rules[0].resources rules[1].nonResourceURLs rules[1].nonResourceURLs"},
		{clusterRoles, `{metadata: {name: a}, aggregationRule: {}}`, "aggregationRule.clusterRoleSelectors"},
		{clusterRoles, `{metadata: {name: a}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {a b: c}}]}}`,
			"aggregationRule.clusterRoleSelectors[0].matchLabels aggregationRule.clusterRoleSelectors[0]"},
		{clusterBindings,
			`{metadata: {name: a}, roleRef: {kind: Role, apiGroup: x}, subjects: [{}, {kind: ServiceAccount, name: A_, apiGroup: x}]}`,
			"roleRef.apiGroup roleRef.kind roleRef.name subjects[0].name subjects[0].kind " +
				"subjects[1].name subjects[1].apiGroup subjects[1].namespace"},
	} {
		equal(t, c.body, ws.Post(c.url, c.body).Want(422).Field(fields), c.want)
	}
	url := ws.grant("view", "Group", "staff")
	ws.Get(url).Has(".subjects[0].apiGroup", rbacGroup).Has(".roleRef.apiGroup", rbacGroup)
	ws.Patch(url, `{roleRef: {name: edit}}`).Want(422, "cannot change roleRef")
	ws.With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Get(url).Has(".rows[0].cells[1]",
		"ClusterRole/view").Has(".rows[0].cells[4]", "staff")
}
