package limits

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var memberOf = kit.Annotation("internal.tenancy.kcp.io/tenant")

func idOf(c *kit.Client) string {
	c.T.Helper()
	return c.Get(kit.LogicalCluster).OK().Field(kit.Annotation("kcp.io/cluster"))
}

func markTenant(c *kit.Client, value string) *kit.Response {
	c.T.Helper()
	return c.Patch(kit.LogicalCluster, `{metadata: {annotations: {coppice.dev/tenant: `+value+`}}}`)
}

// awaitCreate repeats a create until it has that outcome.
func awaitCreate(c *kit.Client, bytes, code int) {
	c.T.Helper()
	kit.Eventually(c.T, func() error {
		response := c.Post(kit.ConfigMaps, sized("probe", bytes))
		if response.Code == http.StatusCreated {
			c.Delete(kit.ConfigMaps + "/probe").OK()
		}
		if response.Code != code {
			return fmt.Errorf("want %d from %s", code, response)
		}
		return nil
	})
}

func TestDescendantsShareTheirTenantsLimits(t *testing.T) {
	t.Parallel()
	org := newSpace(t)
	owner := org.owner()
	team := owner.CreateChild("team", "type: {name: universal, path: root}")
	project := team.CreateChild("project", "")
	project.Get(kit.LogicalCluster).Has(memberOf, org.ID)
	setLimit(org.Client, "bytes", "1Mi").OK()
	for i := range 3 {
		owner.Post(kit.ConfigMaps, sized(fmt.Sprint("a", i), 100<<10)).OK()
		team.Post(kit.ConfigMaps, sized(fmt.Sprint("a", i), 100<<10)).OK()
	}
	if got := fill(project, "a", 100<<10, "tenant's limit of 1Mi bytes", "topmost workspace"); got != 3 && got != 4 {
		t.Errorf("%d more objects of 100 KiB fitted beside six", got)
	}
	awaitCreate(owner, 100<<10, http.StatusForbidden)

	// A team that is a tenant of its own takes its descendants with it, and only an admin can say so.
	markTenant(team, `"true"`).Want(http.StatusForbidden, "only system:masters and system:kcp:admin")
	team.Patch(kit.LogicalCluster, `{metadata: {annotations: {internal.tenancy.kcp.io/tenant: root}}}`)
	team.Get(kit.LogicalCluster).Has(memberOf, org.ID)
	asAdmin := org.In(org.Path + ":team")
	markTenant(asAdmin, `"yes"`).Want(http.StatusForbidden, `"true" or "false"`)
	markTenant(asAdmin, `"true"`).OK()
	project.Await(kit.LogicalCluster, memberOf, idOf(team))
	awaitCreate(project, 500<<10, http.StatusCreated)
	awaitCreate(owner, 500<<10, http.StatusCreated)

	markTenant(asAdmin, "null").OK()
	project.Await(kit.LogicalCluster, memberOf, org.ID)
	awaitCreate(project, 100<<10, http.StatusForbidden)

	// What is deleted makes room for the others, once it is no longer kept.
	team.Delete(kit.Workspaces + "/project").OK()
	team.Delete("/deleted-workspaces?name=project").OK()
	awaitCreate(owner, 200<<10, http.StatusCreated)
}

func TestAWorkspaceThatAnAdminMakesIsATenant(t *testing.T) {
	t.Parallel()
	org := newSpace(t)
	owner := org.owner()
	org.Client.CreateChild("admins", "").Get(kit.LogicalCluster).Has(memberOf, "")
	owner.Post(kit.Workspaces, `{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace,
  metadata: {name: forged, annotations: {coppice.dev/tenant: "true"}}}`).Want(http.StatusForbidden, "LogicalCluster")
	owner.CreateChild("owners", "").Get(kit.LogicalCluster).Has(memberOf, org.ID)
}

func TestWatchesAndChildrenCountForTheTenant(t *testing.T) {
	t.Parallel()
	org := newSpace(t)
	owner := org.owner()
	setLimit(org.Client, "children", `"2"`).OK()
	a := owner.CreateChild("a", "type: {name: universal, path: root}")
	b := a.CreateChild("b", "")
	b.Post(kit.Workspaces, kit.Workspace("c", "")).Want(http.StatusForbidden, "tenant's limit of 2 child workspaces")

	// Watches are counted on each shard.
	here := kit.ShardOf(org.Client).Field(".metadata.name")
	setLimit(org.Client, "children", "null").OK()
	near := owner.CreateChild("near", kit.On(here))
	setLimit(org.Client, "watches", `"2"`).OK()
	owner.Watch(kit.ConfigMaps + "?watch=true")
	near.Watch(kit.ConfigMaps + "?watch=true")
	near.Get(kit.ConfigMaps+"?watch=true").Want(http.StatusTooManyRequests, "tenant's limit of 2 open watches")
}

func TestATenantIsCountedOnAllShards(t *testing.T) {
	t.Parallel()
	flags := []string{kit.Users(t, "ann"), "--workspace-max-bytes=1Mi"}
	root := kit.StartRoot(t, flags...)
	home := root.Home("ann") // before there is another shard for it
	east := root.AddShard("east", flags...)
	there := home.CreateChild("there", kit.On("east"))
	back := there.CreateChild("back", kit.On("root"))
	back.Get(kit.LogicalCluster).Has(memberOf, idOf(home))
	for i := range 6 {
		there.Post(kit.ConfigMaps, sized(fmt.Sprint("a", i), 100<<10)).OK()
	}
	if got := fill(back, "a", 100<<10, "tenant's limit of 1Mi bytes"); got != 3 && got != 4 {
		t.Errorf("%d more objects of 100 KiB fitted beside six", got)
	}
	there.Post(kit.ConfigMaps, sized("b", 100<<10)).Want(http.StatusForbidden, "tenant's limit of 1Mi bytes")
	setLimit(root.Admin.In("user:ann"), "bytes", "2Mi").OK()
	awaitCreate(there, 100<<10, http.StatusCreated)
	root.Check()
	east.Check()

	// A shard that is down keeps nobody on the others from writing.
	east.Kill()
	back.Post(kit.ConfigMaps, sized("b", 100<<10)).OK()
}

func TestAnObjectCannotGrowMuchWhileItIsDeleted(t *testing.T) {
	t.Parallel()
	org := newSpace(t)
	owner := org.owner()
	owner.Post(kit.ConfigMaps, kit.ConfigMap("name: held, finalizers: [example.io/hold]")).OK()
	setLimit(org.Client, "bytes", "200Ki").OK()
	fill(owner, "a", 10<<10, "limit of 200Ki bytes")
	owner.Delete(kit.ConfigMaps + "/held").OK()
	grow := func(bytes int) *kit.Response {
		return send(owner, http.MethodPatch, kit.ConfigMaps+"/held", "application/merge-patch+json", sized("held", bytes))
	}
	grow(1<<20).Want(http.StatusForbidden, "limit of 200Ki bytes")
	grow(20 << 10).OK()
	owner.Patch(kit.ConfigMaps+"/held", `{metadata: {finalizers: null}}`).OK()
	owner.Get(kit.ConfigMaps + "/held").Want(http.StatusNotFound)
}

func TestRolesAndPoliciesOfOneWorkspaceAreLimited(t *testing.T) {
	t.Parallel()
	org := newSpace(t)
	owner := org.owner()
	setLimit(org.Client, "policy-bytes", "1Ki").OK()
	owner.Post("/apis/rbac.authorization.k8s.io/v1/clusterroles", `{metadata: {name: a}}`).Want(http.StatusForbidden,
		"workspace's limit of 1Ki bytes of roles")
	owner.Post(kit.ConfigMaps, sized("a", 10<<10)).OK()
}

func TestNoTenantCanFillTheStore(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, "--etcd-quota", "200Mi", kit.Users(t, "hoarder", "churner", "ned"))
	hoarder, churner, neighbour := server.Home("hoarder"), server.Home("churner"), server.Home("ned")
	held := 0
	for i := range 3 {
		held += fill(hoarder.CreateChild(fmt.Sprint("w", i), ""), "a", 500<<10, "tenant's limit of 10Mi bytes")
	}
	if held != 20 {
		t.Errorf("a twentieth of 200 MiB has held %d objects of 500 KiB", held)
	}

	// One small object has a large history.
	send(churner, http.MethodPost, kit.ConfigMaps, jsonType, sized("a", 500<<10)).OK()
	updates := 0
	for ; updates < 100; updates++ {
		if response := send(churner, http.MethodPut, kit.ConfigMaps+"/a", jsonType,
			sized("a", 500<<10+updates+1)); response.Code != http.StatusOK {
			if response.Want(http.StatusTooManyRequests, "writes too much", "coppice.dev/max-bytes").Header.Get("Retry-After") == "" {
				t.Error("the refusal lacks Retry-After")
			}
			break
		}
	}
	if updates < 20 || updates > 30 {
		t.Errorf("%d versions of 500 KiB were written", updates)
	}
	churner.Get(kit.ConfigMaps + "/a").OK()
	churner.Delete(kit.ConfigMaps + "/a").OK()
	neighbour.Post(kit.ConfigMaps, sized("a", 500<<10)).OK()

	metrics := server.Master.Get("/metrics")
	for _, name := range []string{
		`coppice_limit_refusals_total{limit="bytes"}`, `coppice_limit_refusals_total{limit="history"}`, "coppice_store_used_bytes",
	} {
		if metrics.Figure(name) == 0 {
			t.Errorf("%s is 0", name)
		}
	}
	kit.Must(t, server.Stop(syscall.SIGTERM))
	kit.Contains(t, server.Log(), "A tenant has met a limit", "user:hoarder:w0")

	// A tenant that finds itself over a new limit keeps everything, and can make it less.
	server.Restart("--workspace-max-bytes=1Mi")
	over := server.Home("hoarder").In("user:hoarder:w0")
	over.Post(kit.ConfigMaps, sized("b", 1)).Want(http.StatusForbidden, "limit of 1Mi bytes")
	over.Get(kit.ConfigMaps + "/a19").OK()
	over.Put(kit.ConfigMaps+"/a0", sized("a0", 1)).OK()
	over.Delete(kit.ConfigMaps + "/a1").OK()
	over.In("user:hoarder").Delete(kit.Workspaces + "/w0").OK()
	over.In("user:hoarder").Delete("/deleted-workspaces?name=w0").OK()
	awaitCreate(over.In("user:hoarder"), 1, http.StatusCreated)
}

func TestRoomIsKeptForAdministrators(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, "--etcd-quota", "16Mi", "--workspace-max-bytes", "1Gi", kit.Users(t, "hoarder"))
	hoarder := server.Home("hoarder")
	for i := 0; ; i++ {
		if response := send(hoarder, http.MethodPost, kit.ConfigMaps, jsonType,
			sized(fmt.Sprint("a", i), 100<<10)); response.Code != http.StatusCreated {
			response.Want(http.StatusInsufficientStorage, "80% of etcd's quota")
			break
		}
	}
	server.Admin.Post(kit.ConfigMaps, sized("note", 1000)).OK()
	server.Admin.In("user:hoarder").Patch(kit.LogicalCluster, `{metadata: {annotations: {internal.kcp.io/inactive: "true"}}}`).OK()
	hoarder.Get(kit.ConfigMaps + "/a0").Want(http.StatusForbidden)
	if server.Master.Get("/metrics").Figure("coppice_store_refusals_total") == 0 {
		t.Error("the refusal has not been counted")
	}
	kit.Must(t, server.Stop(syscall.SIGTERM))
	kit.Contains(t, server.Log(), "Refused a write")
}
