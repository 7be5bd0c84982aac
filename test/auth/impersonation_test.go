package auth

import (
	"net/url"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func as(c *kit.Client, name string, groups ...string) *kit.Client {
	c = c.With("Impersonate-User", name)
	for _, group := range groups {
		c = c.With("Impersonate-Group", group)
	}
	return c
}

func withExtra(c *kit.Client, key, value string) *kit.Client {
	return c.With("Impersonate-Extra-"+url.PathEscape(key), value)
}

func TestImpersonationIsScopedToItsWorkspace(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	admin, bob := ws.member("ann", "cluster-admin"), ws.member("bob", "view")
	whoami(as(admin, "bob", "staff")).Has(username, "bob").Has(groups, "staff system:authenticated").Has(scopes, "cluster:"+ws.ID)
	as(admin, "bob").Get(kit.ConfigMaps).OK()
	as(admin, "bob").Get(secrets).Want(403, `User "bob"`)
	as(bob, "ann").Get(kit.ConfigMaps).Want(403, `User "bob" cannot impersonate`)
	whoami(as(ws.master(), "bob", "system:masters")).Has(scopes, "")
	admin.With("Impersonate-Group", "staff").Get("/api").Want(400)
	as(ws.Client, "bob").In("root").Get(kit.Workspaces + "/~").Want(403)

	const view = "/services/initializingworkspaces/root:universal/clusters/"
	as(admin, "ann").At(view+ws.ID).Get("/api").Want(403, "impersonation is not allowed")
	as(ws.master(), "bob", "system:kcp:admin").At(view + "*").Get("/api").OK()
}

func TestImpersonationGivesNoPrivileges(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	admin := ws.member("ann", "cluster-admin")
	const refusal = "impersonation is not allowed for the requestor"
	for _, group := range []string{
		"system:masters", "system:kcp:admin", "system:kcp:logical-cluster-admin",
		"system:kcp:external-logical-cluster-admin", "system:kcp:tenancy:workspace-bootstrapper",
	} {
		as(admin, "ann", "staff", group).Get("/api").Want(403, refusal)
		lender := subject(t, "bob", nil, group)
		withExtra(as(admin, "ann"), warrantExtra, lender).Get("/api").Want(403, refusal)
		withExtra(as(admin, "ann"), warrantExtra, subject(t, "bob", extra{warrantExtra: {lender}})).Get("/api").Want(403, refusal)
	}
	as(ws.Client, "bob", "system:kcp:admin").Get(secrets).OK()
	as(ws.Client, "bob", "system:masters").Get(secrets).Want(403, refusal)
	withExtra(as(ws.Client, "bob"), warrantExtra, subject(t, "bob", nil, "system:masters")).Get(secrets).Want(403, refusal)
	withExtra(as(admin, "ann"), warrantExtra, "bob").Get("/api").Want(403, refusal, "as JSON")
	deep := subject(t, "bob", nil)
	for range 8 {
		deep = subject(t, "bob", extra{warrantExtra: {deep}})
	}
	withExtra(as(admin, "ann"), warrantExtra, deep).Get("/api").Want(403, refusal, "at most 8 deep")
	withExtra(as(admin, "ann"), warrantExtra, subject(t, strings.Repeat("a", 70_000), nil)).Get("/api").Want(403, refusal, "larger than")
}

func TestImpersonationTakesKcpsExtras(t *testing.T) {
	t.Parallel()
	ws, other := newSpace(t), newSpace(t)
	admin := ws.member("ann", "cluster-admin")
	ws.member("bob", "edit")
	here, there, bob := "cluster:"+ws.ID, "cluster:"+other.ID, subject(t, "bob", nil)
	foreign := withExtra(as(admin, robotName), homeExtra, other.ID)
	foreignWarrant := withExtra(as(admin, "guest"), warrantExtra, subject(t, robotName, extra{homeExtra: {other.ID}}))

	withExtra(as(admin, "bob"), scopesExtra, here+","+there).Get(secrets).OK()
	withExtra(as(admin, "bob"), scopesExtra, there).Get(secrets).Want(403, denied)
	as(admin, "guest").Get(secrets).Want(403, denied)
	withExtra(as(admin, "guest"), warrantExtra, bob).Get(secrets).OK()
	whoami(withExtra(as(admin, "guest"), warrantExtra, bob)).Has(username, "guest")
	withExtra(withExtra(as(admin, "guest"), scopesExtra, there), warrantExtra, bob).Get(secrets).OK()
	withExtra(as(admin, "guest"), warrantExtra, subject(t, "nobody", extra{warrantExtra: {bob}})).Get(secrets).OK()
	withExtra(as(admin, "guest"), warrantExtra, subject(t, "bob", extra{scopesExtra: {there}})).Get(secrets).Want(403, denied)
	withExtra(as(ws.Client, "guest"), warrantExtra, subject(t, "any", nil, "system:kcp:admin")).Get(secrets).OK()

	// Another workspace's account is not the local one of that name.
	ws.grant("cluster-admin", "ServiceAccount", "robot")
	for _, client := range []*kit.Client{foreign, foreignWarrant} {
		client.Get(secrets).Want(403, denied)
	}
	ws.member("system:kcp:serviceaccount:"+other.ID+":default:robot", "edit")
	for _, client := range []*kit.Client{foreign, foreignWarrant} {
		client.Get(secrets).OK()
	}
}

func TestAWarrantTakesTheRightToImpersonateItsUser(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(clusterRoles, role("actor",
		`{verbs: [impersonate], apiGroups: [""], resources: [users], resourceNames: [guest, bob]}`,
		rule("impersonate", "authentication.k8s.io", "userextras/"+warrantExtra))).OK()
	guest := as(ws.member("ann", "actor"), "guest")
	ws.member("bob", "view")
	ws.member("boss", "cluster-admin")
	for warrant, lacking := range map[string]string{
		subject(t, "boss", nil):                                           `resource "users"`,
		subject(t, "bob", nil, "staff"):                                   `resource "groups"`,
		subject(t, "bob", extra{warrantExtra: {subject(t, "boss", nil)}}): `resource "users"`,
		subject(t, robotName, extra{homeExtra: {ws.ID}}):                  `resource "serviceaccounts"`,
		subject(t, "bob", extra{scopesExtra: {"cluster:" + ws.ID}}):       `resource "userextras/` + scopesExtra,
	} {
		withExtra(guest, warrantExtra, warrant).Get(kit.ConfigMaps).Want(403, `User "ann" cannot impersonate `+lacking)
	}
	withExtra(guest, warrantExtra, subject(t, "bob", nil)).Get(kit.ConfigMaps).OK()
}

func TestAnImpersonatedUserHasNoRightsElsewhere(t *testing.T) {
	t.Parallel()
	provider, ws := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	provider.Post(clusterRoles, role("binder", rule("bind", "apis.kcp.io", "apiexports"))).OK()
	provider.grant("binder", "User", "bob")
	provider.grant("binder", "ServiceAccount", "robot")
	admin, bob := ws.member("ann", "cluster-admin"), ws.member("bob", "cluster-admin")
	ws.grant("cluster-admin", "ServiceAccount", "robot")
	bind := func(c *kit.Client) *kit.Response {
		return c.Post(kit.Bindings+"?dryRun=All", kit.Binding("gadgets", provider.Path, provider.Get(kit.Exports).Field(kit.Names)))
	}
	bind(bob).OK()
	confined := []*kit.Client{
		as(admin, "bob"), as(admin, robotName), ws.robot(),
		withExtra(as(admin, "bob"), scopesExtra, "cluster:"+provider.ID+",cluster:"+ws.ID),
		withExtra(as(admin, "guest"), warrantExtra, subject(t, "bob", nil)),
		withExtra(as(admin, "guest"), warrantExtra, subject(t, "bob", extra{
			scopesExtra: {"cluster:" + provider.ID + ",cluster:" + ws.ID},
		})),
		withExtra(as(admin, "ann"), warrantExtra, subject(t, "guest", extra{warrantExtra: {subject(t, "bob", nil)}})),
		withExtra(as(admin, "ann"), warrantExtra, subject(t, robotName, extra{homeExtra: {provider.ID}})),
		withExtra(as(admin, "ann"), warrantExtra, subject(t, "guest", nil, "system:cluster:"+provider.ID)),
		withExtra(as(admin, robotName), homeExtra, provider.ID),
	}
	providersRobot := "system:kcp:serviceaccount:" + provider.ID + ":default:robot"
	ws.grant("cluster-admin", "User", providersRobot)
	provider.grant("binder", "User", providersRobot)
	provider.grant("binder", "Group", "system:cluster:"+provider.ID)
	for _, client := range confined {
		bind(client).Want(403, "no permission to bind")
	}
	provider.grant("binder", "Group", "system:cluster:"+ws.ID)
	for _, client := range confined {
		bind(client).OK()
	}
}

func TestInitializersActForAConfinedCreator(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.WorkspaceTypes, `{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: held},
  spec: {initializer: true, extend: {with: [{name: universal, path: root}]}}}`).OK()
	bob := ws.member("bob", "cluster-admin")
	ws.grant("cluster-admin", "ServiceAccount", "robot")
	for name, creator := range map[string]*kit.Client{"for-bob": as(ws.Client, "bob"), "for-robot": ws.robot()} {
		id := creator.Create(kit.Workspace(name, "type: {name: held, path: "+ws.ID+"}")).Has(".status.phase",
			"Initializing").Field(".spec.cluster")
		ws.At("/services/initializingworkspaces/" + ws.ID + ":held/clusters/" + id).Get(secrets).OK()
	}
	bob.In(ws.Path + ":for-bob").Get(secrets).OK()
}

func TestAnInitializerGrantsRolesOnlyThroughItsVirtualWorkspace(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.WorkspaceTypes, `{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: held},
  spec: {initializer: true, initializerPermissions: [`+rule("create", rbacGroup, "clusterrolebindings")+`]}}`).OK()
	ws.Post(clusterRoles, role("initializer", rule("initialize", "tenancy.kcp.io", "workspacetypes"))).OK()
	ws.grant("initializer", "User", "hook")
	id := ws.Create(kit.Workspace("new", "type: {name: held, path: "+ws.ID+"}")).Has(".status.phase", "Initializing").Field(".spec.cluster")
	hook, grant := ws.user("hook", "system:kcp:initializer:"+ws.ID+":held"), binding("ClusterRole", "cluster-admin", "User", "ann")
	hook.In(id).Post(clusterBindings, grant).Want(403, denied)
	hook.At("/services/initializingworkspaces/"+ws.ID+":held/clusters/"+id).Post(clusterBindings, grant).OK()
	ws.user("ann").In(id).Get(secrets).OK()
}
