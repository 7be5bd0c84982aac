package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/oidctest"
	"github.com/coppice-dev/coppice/internal/base/report"
)

const (
	databases      = "/apis/db.example.io/v1/namespaces/default/databases"
	databasesTable = "/kinds/databases.v1.db.example.io"
	secrets        = "/api/v1/namespaces/default/secrets"
)

// scene is what the tests of the pages share.
type scene struct {
	*installation
	browser context.Context
	issuer  *oidctest.Provider
}

// team returns ann's client for a new workspace on alpha, of which she is an admin.
func (s scene) team(t *testing.T, name string) *kit.Client {
	c := s.admin(t).CreateChild(name, kit.On("alpha"))
	grant(c, "ann", "cluster-admin")
	return as("ann", c)
}

func withDatabases(c *kit.Client) *kit.Client {
	c.Create(kit.Binding("databases", "root:data", "databases")).OK()
	c.Await(kit.Bindings+"/databases", ".status.phase", "Bound")
	return c
}

func database(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: db.example.io/v1, kind: Database, metadata: {name: %s}, spec: {%s}}`, name, spec)
}

func TestPages(t *testing.T) {
	t.Parallel()
	s := scene{browser: startChromium(t), issuer: oidctest.Start(t, map[string][]string{"olga": {"sales"}})}
	s.installation = startInstallation(t, s.issuer.Flags()...)
	provider := s.admin(t).CreateChild("data", kit.On("root"))
	commandOf(provider).Run("", "export", "databases", "-f", "testdata/databases.yaml")
	provider.Patch(kit.Exports+"/databases", `{spec: {permissionClaims: [{resource: secrets, verbs: [get, create, update]},
		{resource: configmaps, verbs: [get, list], defaultSelector: {matchLabels: {for: databases}}}]}}`).OK()
	allow(provider, "ann", `{verbs: [bind], apiGroups: [apis.kcp.io], resources: [apiexports]}`)
	// The last ones look at what the first have made.
	for _, tests := range []map[string]func(*testing.T, scene){{
		"workspaces": testWorkspacePages, "binding": testBindingPages, "editing": testEditing, "tables": testTables,
		"objects": testObjectPages, "rights": testButtonsFollowRights, "text": testTenantsTextStaysText, "issuer": testSigningInAtTheIssuer,
	}, {
		"provider": testProviderPages, "platform": testPlatformPages,
	}} {
		t.Run("all", func(t *testing.T) {
			for name, test := range tests {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					test(t, s)
				})
			}
		})
	}
}

func testWorkspacePages(t *testing.T, s scene) {
	ann := s.team(t, "acme")
	ann.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType,
		spec: {initializer: true, extend: {with: [{name: universal, path: root}]}},
		metadata: {name: audited, annotations: {kubernetes.io/description: Checked by the auditors before anyone uses it.}}}`).OK()
	many := ann.CreateChild("many", "")
	for i := range 52 {
		many.Post(kit.Workspaces, kit.Workspace(fmt.Sprintf("w%02d", i), "")).OK()
	}
	b := signedIn(s.browser, ann).sees("h1", "acme Ready").sees("#usage", "Workspaces of the tenant 53 of 100,000")

	b.follow("New workspace").fill("#name", "Not A Name").enter().sees("#why", "Invalid value").sees("#name", "Not A Name")
	b.fill("#name", "ledger").choose(`[value="root:acme:audited"]`).looks("new-workspace").follow("Create")
	b.sees("h1", "ledger Initializing").sees("#causes", "root:acme:audited", "coppice explain-workspace :root:acme:ledger").looks("stuck")
	s.admin(t).In("root:acme:ledger").Patch(kit.LogicalCluster+"/status", `{status: {initializers: null}}`).OK()
	b.sees("h1", "ledger Ready")

	b.follow("Workspaces").sees("#tree", "acme").lacks("#tree", "ledger", "data")
	b.press("Workspaces below acme").sees("#tree", "ledger").looks("tree")
	b.press("Workspaces below many").sees("#tree", "w49").lacks("#tree", "w50").press("Show more").sees("#tree", "w49", "w51")
	b.do(chromedp.KeyEvent("/")).fill("[type=search]:focus", "edg").enter().sees("#tree", "root:acme:ledger").lacks("#tree", "many")
	b.follow("Open my home").sees("h1", "user:ann Ready")

	b.open("/ws/root:acme").looks("workspace").follow("Access").sees("table", "ann User cluster-admin Yes").looks("access")
	ann.In("root:acme:ledger").Post(secrets, `{metadata: {name: key}, stringData: {a: b}}`).OK()
	b.open("/ws/root:acme:ledger").follow("Clone").sees("#parent", "root:acme").fill("#name", "many").enter().sees("#why", "taken")
	b.looks("clone").fill("#name", "copy").enter().sees("h1", "copy")
	ann.In("root:acme:copy").Get(secrets+"/key").Has(".data.a", "Yg==")

	b.open("/ws/root:acme:ledger").follow("Delete").sees(".cli", "kubectl delete workspace ledger")
	b.fill("#name", "ledge").enter().sees("#why", "not its name").looks("delete")
	ann.Get(kit.Workspaces+"/ledger").Has(".status.phase", "Ready")
	b.fill("#name", "ledger").enter().sees("h1", "acme").lacks("#children", "ledger")
	ann.Get(kit.Workspaces + "/ledger").Want(404)
	b.open("/ws/root:acme:ledger").sees("main", "There is no workspace root:acme:ledger").looks("error")
	b.open("/ws/root:acme").follow("Deleted ones").sees("main", "ledger", "kept for").looks("deleted")
	b.follow("Undelete ledger").sees("h1", "ledger Ready")
	ann.In("root:acme:ledger").Get(secrets + "/key").OK()
	b.open("/ws/root:acme/kubeconfig").sees("main", "coppice login https://").looks("kubeconfig")

	b.follow("Sign out").sees("main", "You have signed out").looks("sign-in")
	b.open("/ws/root:acme").sees("h1", "Sign in")
}

func testBindingPages(t *testing.T, s scene) {
	ann := s.team(t, "shop")
	b := signedIn(s.browser, ann).follow("APIs").sees("#offers", "from root:data", "A managed database").lacks("#offers", "Failover")
	b.looks("catalog").follow("Bind root:data:databases").sees("form.card",
		"The provider can read, create and change all secrets in this workspace.", "Secrets hold passwords",
		"The provider can read the configmaps in this workspace whose labels match for=databases.")
	b.choose(".claim:nth-of-type(1) [value=Accepted]").choose(".claim:nth-of-type(2) [value=Rejected]").looks("bind")
	b.follow("Bind").sees("#bound", "databases root:data:databases Bound")
	const answers = ".spec.permissionClaims[*].state"
	ann.Get(kit.Bindings+"/databases").Has(answers, "Accepted Rejected")
	b.follow("databases").choose(".claim:nth-of-type(2) [value=Accepted]").follow("Save the answers").sees("main", "Saved")
	ann.Get(kit.Bindings+"/databases").Has(answers, "Accepted Accepted").Has(".spec.permissionClaims[1].selector.matchLabels.for",
		"databases")

	b.follow("Objects").sees("main", "Database").lacks("main", "Failover").looks("kinds")
	b.follow("Show 1 internal").sees("main", "Failover internal")
	b.follow("Database").sees("#live", "No Database yet").looks("empty")
	for name, spec := range map[string]string{
		"orders": "sizeGB: 200, replicas: 3", "customers": "sizeGB: 50, replicas: 2", "search": "sizeGB: 20, engine: mysql",
		"reviews": "sizeGB: 10", "warehouse": "sizeGB: 800, replicas: 2",
	} {
		ann.Post(databases, database(name, spec)).OK()
		phase := cmp.Or(map[string]string{"warehouse": "Pending"}[name], "Ready")
		ann.Patch(databases+"/"+name+"/status", `{status: {phase: `+phase+`}}`).OK()
	}
	b.sees("#live", "orders default Ready postgres 200 GB 3", "warehouse default Pending").sees("#liveness", "Live").looks("table")

	// An answer is to the claim that was on the page.
	provider := s.team(t, "greedy")
	kit.ExportGadgets(provider)
	provider.Patch(kit.Exports+"/gadgets", `{spec: {permissionClaims: [{resource: secrets, verbs: [get]}]}}`).OK()
	b.open("/ws/root:shop/bind?export=root:greedy:gadgets").choose("[value=Accepted]")
	provider.Patch(kit.Exports+"/gadgets", `{spec: {permissionClaims: [{resource: secrets, verbs: ["*"]}]}}`).OK()
	b.follow("Bind").sees("form.card", "Accept or reject the claim on secrets", "read, create, change and delete all secrets")
	ann.Get(kit.Bindings + "/gadgets").Want(404)
}

func testEditing(t *testing.T, s scene) {
	ann := withDatabases(s.team(t, "bank"))
	b := signedIn(s.browser, ann).open("/ws/root:bank" + databasesTable).follow("New Database")
	b.sees("#f-spec-engine", "postgres").sees("#f-spec-replicas", "1").fill("#f-metadata-name", "loans")
	b.fill(`[name="f-metadata-labels-0.key"]`, "tier").fill("#f-metadata-labels-0", "gold")
	b.follow("Add backup").sees("#f-spec-backup-schedule", "@daily").follow("Add users").sees(":focus", "").do(chromedp.KeyEvent("App"))
	b.enter().sees(`[id="f-spec-sizeGB.about"]`, "Required value").sees(`[id="f-spec-users-0-name.about"]`, "should match").looks("form")
	b.fill("#f-spec-sizeGB", "lots").enter().sees(`[id="f-spec-sizeGB.about"]`, "whole number").sees("#f-spec-users-0-name", "App")
	b.fill("#f-spec-sizeGB", "5").fill("#f-spec-users-0-name", "app").follow("Edit as YAML").sees("#text", "sizeGB: 5", "- name: app")
	b.follow("Edit in a form").follow("Create").sees("h1", "loans").sees("main", "Created")
	ann.Get(databases+"/loans").Has(".metadata.labels.tier", "gold").
		Has(".spec", `{"backup":{"schedule":"@daily"},"engine":"postgres","replicas":1,"sizeGB":5,"users":[{"name":"app"}]}`)

	// A new status is no conflict.
	b.follow("Edit").fill("#f-spec-sizeGB", "6")
	ann.Patch(databases+"/loans/status", `{status: {phase: Ready}}`).OK()
	b.follow("Save").sees("#yaml", "sizeGB: 6", "phase: Ready")

	b.follow("Edit").fill("#f-spec-sizeGB", "7").follow("Remove backup")
	ann.Patch(databases+"/loans", `{spec: {sizeGB: 99, replicas: 3}}`).OK()
	b.follow("Save").sees("#conflict", "spec.replicas 3 Kept", "spec.sizeGB 99 Yours replaces this").sees("#f-spec-sizeGB",
		"7").looks("conflict")
	ann.Get(databases+"/loans").Has(".spec.sizeGB", "99")
	b.follow("Save").sees("main", "Saved")
	ann.Get(databases+"/loans").Has(".spec", `{"engine":"postgres","replicas":3,"sizeGB":7,"users":[{"name":"app"}]}`)

	text := strings.Replace(b.follow("Edit YAML").eval("document.getElementById('text').value"), "sizeGB: 7", "sizeGB: 8 # more", 1)
	b.fill("#text", text+"  colour: red\n").follow("Save").sees("[role=alert]", `unknown field "spec.colour"`).sees("#text", "# more")
	b.looks("yaml").fill("#text", text+"[").follow("Save").sees("[role=alert]", "line ").sees("#text", "# more")
	ann.Patch(databases+"/loans", `{spec: {replicas: 4}}`).OK()
	b.fill("#text", text).follow("Save").sees("#conflict", "spec.replicas").sees("#text", "# more").follow("Save")
	ann.Get(databases+"/loans").Has(".spec.sizeGB", "8").Has(".spec.replicas", "4")

	b.follow("Delete").follow("Delete").sees("#live", "No Database yet")
	ann.Get(databases + "/loans").Want(404)

	// A built-in kind has references in its schema, and its text must come back as it was.
	ann.Post(kit.ConfigMaps, `{metadata: {name: files}, data: {dos: "\na\r\nb\r\n", note: old}}`).OK()
	b.open("/ws/root:bank/kinds/configmaps.v1/default/files/edit").fill("#f-data-1", "two\nlines").follow("Save")
	ann.Get(kit.ConfigMaps+"/files").Has(".data", `{"dos":"\na\r\nb\r\n","note":"two\nlines"}`)
}

func testTables(t *testing.T, s scene) {
	ann := s.team(t, "archive")
	for i := range 110 {
		ann.Post(kit.ConfigMaps, kit.ConfigMap(fmt.Sprintf("name: c%03d, labels: {tens: t%d}", i, i/10))).OK()
	}
	b := signedIn(s.browser, ann).open("/ws/root:archive/kinds/configmaps.v1?namespace=default")
	b.sees("#live", "c000", "c049", "61 more").lacks("#live", "c050").follow("Next page").sees("#live", "c050", "c099").lacks("#live",
		"c049")
	b.do(chromedp.Focus(named("c070")))
	ann.Delete(kit.ConfigMaps + "/c060").OK()
	b.lacks("#live", "c060").sees("#live", "c100").sees(":focus", "c070")
	b.follow("Next page").sees("#live", "c109").lacks("#live", "Next page").follow("First page").sees("#live", "c000")
	b.fill("[name=selector]", "tens=t10").enter().sees("#live", "c100").lacks("#live", "c000").sees(".cli", "--selector=tens=t10")
	b.fill("[name=selector]", "((").enter().sees("[role=alert]", "found '('")
}

func testObjectPages(t *testing.T, s scene) {
	ann := withDatabases(s.team(t, "clinic"))
	uid := ann.Post(databases, database("patients", "sizeGB: 5")).OK().Field(".metadata.uid")
	ann.Patch(databases+"/patients/status",
		`{status: {conditions: [{type: Ready, status: "False", reason: Restoring, message: Half done}]}}`).OK()
	ann.Post("/api/v1/namespaces/default/events", `{metadata: {name: e}, type: Warning, reason: SlowDisk, message: The disk is slow,
		involvedObject: {kind: Database, namespace: default, name: patients, uid: `+uid+`}}`).OK()
	ann.Post(secrets, `{stringData: {password: hunter2}, metadata: {name: login, annotations: {copy: hunter2},
		ownerReferences: [{apiVersion: db.example.io/v1, kind: Database, name: patients, uid: `+uid+`}]}}`).OK()
	b := signedIn(s.browser, ann).open("/ws/root:clinic/kinds/secrets.v1")
	hidden := func() {
		t.Helper()
		if page := b.eval("document.documentElement.outerHTML"); strings.Contains(page, "hunter2") || strings.Contains(page, "aHVudGVy") {
			t.Errorf("the Secret's value is in %s", page)
		}
	}
	hidden()
	b.follow("login").sees("#values", "password").looks("secret")
	hidden()
	b.follow("Reveal").sees("#values", "hunter2")
	b.follow("patients").sees("#conditions", "Ready False Restoring Half done").sees("#events",
		"Warning SlowDisk The disk is slow").looks("object")
}

func testButtonsFollowRights(t *testing.T, s scene) {
	ann := s.team(t, "library")
	ann.Post(kit.ConfigMaps, kit.ConfigMap("name: hours")).OK()
	grant(ann, "bob", accessRole, "view")
	b := signedIn(s.browser, as("bob", ann)).lacks("body", "Platform", "APIs", "Exports", "Access", "Delete", "Clone", "New workspace",
		"limits")
	b.follow("Objects").lacks("main", "Secret").follow("ConfigMap").lacks("main", "New").follow("hours").lacks("main", "Edit", "Delete")
	for _, page := range []string{"/new", "/delete", "/access", "/kinds/configmaps.v1/default/hours/edit", "/kinds/secrets.v1/default/a"} {
		b.open("/ws/root:library"+page).sees("h1", "You may not do this")
	}
	b.open("/platform").sees("h1", "You may not do this").open("/ws/root:data").sees("main", "does not exist, or you may not enter it")
	grant(ann, "bob", "edit")
	b.open("/ws/root:library/kinds/configmaps.v1").sees("main", "New ConfigMap").follow("hours").sees("main", "Edit", "Delete")
}

func testTenantsTextStaysText(t *testing.T, s scene) {
	ann, quoted := s.team(t, "vandal"), strconv.Quote(hostile)
	ann.Create(`{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: a.traps.example.io}, spec: {
		group: example.io, scope: Cluster, names: {plural: traps, singular: trap, kind: Trap, listKind: TrapList}, versions: [{
		name: v1, served: true, storage: true,
		additionalPrinterColumns: [{name: ` + quoted + `, description: ` + quoted + `, type: string, jsonPath: .text}],
		schema: {type: object, description: ` + quoted + `, properties: {text: {type: string, description: ` + quoted + `},
			status: {type: object, x-kubernetes-preserve-unknown-fields: true},
			` + quoted + `: {type: string, enum: [` + quoted + `]}}}}]}}`).OK()
	described := `annotations: {kubernetes.io/description: ` + quoted + `}`
	ann.Create(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: traps, ` + described + `},
		spec: {resources: [{name: traps, group: example.io, schema: a.traps.example.io}]}}`).OK()
	ann.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: trap, ` + described + `}}`).OK()
	ann.Create(kit.Binding("traps", "", "traps")).OK()
	ann.Await(kit.Bindings+"/traps", ".status.phase", "Bound")
	ann.Post("/apis/example.io/v1/traps", `{apiVersion: example.io/v1, kind: Trap, metadata: {name: a}, text: `+quoted+`,
		status: {conditions: [{type: `+quoted+`, message: `+quoted+`}]}}`).OK()
	const name = `<img class=injected src=x>?a#b'; rm -r ~`
	ann.Post("/apis/rbac.authorization.k8s.io/v1/clusterroles", `{metadata: {name: "`+name+`"}}`).OK()
	grant(ann, hostile, name)

	b := signedIn(s.browser, ann)
	for page, part := range map[string]string{
		"/catalog?search=vandal": "#offers", "/bind?export=root:vandal:traps": "main", "/new": "main", "/access": "table",
		"/kinds/traps.v1.example.io/-/a": "#conditions", "/kinds/traps.v1.example.io/-/a/edit": "#f-text",
		"/catalog?search=" + url.QueryEscape(hostile+"!"): "q",
	} {
		b.open("/ws/root:vandal"+page).sees(part, hostile)
	}
	b.open("/ws/root:vandal/kinds/traps.v1.example.io/-/a/edit?mode=yaml").sees("#text", "</textarea>")
	b.open("/ws/root:vandal/kinds/traps.v1.example.io").sees("thead", hostile).sees("tbody", hostile)
	ann.Patch("/apis/example.io/v1/traps/a", `{text: `+strconv.Quote("live "+hostile)+`}`).OK()
	if b.sees("tbody", "live "+hostile).eval("document.querySelector('.injected')") != "null" {
		t.Error("a live table has made markup of a cell")
	}
	b.open("/ws/root:vandal/kinds/clusterroles.v1.rbac.authorization.k8s.io").follow(name).sees("h1", name)
	b.sees(".cli", `'clusterroles.rbac.authorization.k8s.io/<img class=injected src=x>?a#b'\''; rm -r ~'`)
}

func testSigningInAtTheIssuer(t *testing.T, s scene) {
	commandOf(s.team(t, "sales")).Run("", "grant", "view", "--group", "sales")
	b := newTab(t, s.browser, s.proxy.URL).open("/ws/root:sales/kinds").looks("sign-in-issuer").enter()
	b.fill("#username", "olga").fill("#password", oidctest.Password).enter().sees("#user", "olga").sees("main", "ConfigMap")
	if cookies := b.eval("document.cookie"); cookies != "" {
		t.Errorf("a script can read %s", cookies)
	}
}

func testProviderPages(t *testing.T, s scene) {
	provider := s.admin(t).In("root:data")
	withDatabases(s.team(t, "customer")).Post(databases, database("a", "sizeGB: 1")).OK()
	commandOf(provider).Run("", "connect", "frankfurt", "--export", "databases", "--kubeconfig-only")
	provider.Create(`{apiVersion: workload.kcp.io/v1alpha1, kind: SyncTarget, metadata: {name: east},
		spec: {supportedAPIExports: [{export: databases}]}}`).OK()
	b := signedIn(s.browser, provider).follow("Exports").looks("exports").follow("databases")
	b.sees("#consumers", "root:customer Bound", "databases.db.example.io", "v1", "secrets: Unanswered")
	b.sees("#agents", "frankfurt").sees("#targets", "east never heard", "NotReady").looks("export")
}

func testPlatformPages(t *testing.T, s scene) {
	admin := s.admin(t)
	kit.Eventually(t, func() error {
		var status report.Status
		if admin.Get("/reports/status?history=true").OK().Into(&status); len(status.Shards[1].History) < 2 {
			return errors.New("there is too little history for a chart")
		}
		return nil
	})
	b := signedIn(s.browser, admin).follow("Platform").sees("h1", "All is well")
	b.sees("#members", "root shard Up", "alpha shard Up", "front proxy Up", "of 16 GiB", "left serving")
	b.follow("alpha").sees("#charts", "Requests per second", "Latency", "Storage").looks("platform")
	b.follow("Tenants").follow("By objects").sees("table", "root:data").looks("tenants")
}
