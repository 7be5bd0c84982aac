package auth

import (
	"net/url"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/testkit"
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
	}
	as(ws.Client, "bob", "system:kcp:admin").Get(secrets).OK()
	as(ws.Client, "bob", "system:masters").Get(secrets).Want(403, refusal)
	withExtra(as(admin, "ann"), warrantExtra, subject(t, "bob", nil, "system:kcp:admin")).Get("/api").Want(403, refusal)
	withExtra(as(admin, robotName), homeExtra, "root").Get("/api").Want(403, refusal)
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
	}
	for _, client := range confined {
		bind(client).Want(403)
	}
	provider.grant("binder", "Group", "system:cluster:"+ws.ID)
	for _, client := range confined {
		bind(client).OK()
	}
}

func TestHooksActForAConfinedCreator(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.WorkspaceTypes, `{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: held},
  spec: {initializer: true, extend: {with: [{name: universal, path: root}]}}}`).OK()
	bob := ws.member("bob", "cluster-admin")
	ws.grant("cluster-admin", "ServiceAccount", "robot")
	for name, creator := range map[string]*kit.Client{"for-bob": as(ws.Client, "bob"), "for-robot": ws.robot()} {
		id := creator.Create(kit.Workspace(name, "type: {name: held, path: "+ws.ID+"}")).Has(".status.phase", "Initializing").Field(".spec.cluster")
		ws.At("/services/initializingworkspaces/" + ws.ID + ":held/clusters/" + id).Get(secrets).OK()
	}
	bob.In(ws.Path + ":for-bob").Get(secrets).OK()
}

func TestAHookGrantsRolesOnlyThroughItsView(t *testing.T) {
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
