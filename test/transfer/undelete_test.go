package transfer

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func remove(parent *kit.Client, name string) {
	parent.T.Helper()
	parent.Delete(kit.Workspaces + "/" + name).OK()
	parent.AwaitCode(kit.Workspaces+"/"+name, http.StatusNotFound)
}

func TestADeletedWorkspaceComesBackWithItsChildrenAndItsRoles(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	identity := provide(in.CreateChild("provider", kit.On("root")))
	team := in.team("team")
	for _, shards := range [][2]string{{"root", "alpha"}, {"alpha", "root"}} {
		name := "on-" + shards[0]
		shop := team.CreateChild(name, kit.On(shards[0]))
		furnish(shop.CreateChild("orders", kit.On(shards[1])), "root:provider")
		token := shop.Post("/api/v1/namespaces/default/serviceaccounts/default/token", "{}").OK().Field(".status.token")
		furnish(shop, "root:provider")
		before, id := shop.Get(widgets+"/w").Field(uid), team.Get(kit.Workspaces+"/"+name).Field(".spec.cluster")
		remove(team, name)
		shop.Get(kit.ConfigMaps).Want(http.StatusForbidden)
		in.root.Check()
		in.alpha.Check()

		grant(team, "bob", mayIn)
		in.refuse(as(team, "bob"), "forbidden", "undelete", name)
		admin := grant(team, "bob", mayAll)
		kit.Contains(t, in.run(as(team, "bob"), "undelete"), name, id)
		kit.Contains(t, in.run(as(team, "bob"), "undelete", name), "is back", "does not return")
		team.Delete(admin).OK()
		as(shop, "bob").Get(secrets + "/password").Want(http.StatusForbidden)

		team.Get(kit.Workspaces+"/"+name).Has(".spec.cluster", id)
		shop.Get(widgets+"/w").Has(uid, before)
		bearing(shop, token).Get("/api").OK()
		for _, back := range []*kit.Client{shop, below(shop, "orders")} {
			wantFurnished(back)
		}
		in.refuse(team, "no deleted workspace", "undelete", name)
	}
	master, all := allGadgets(in.alpha, identity)
	master.Get(all).Has(kit.Names, "g g")
	wantCollected(below(team, "on-alpha"))
}

func TestADeletedProviderServesItsConsumersAgain(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	team := in.team("team")
	kit.ExportGadgets(team.CreateChild("provider", kit.On("alpha")))
	shop := team.CreateChild("shop", kit.On("root"))
	furnish(shop, "root:team:provider")
	remove(team, "provider")
	shop.Await(kit.Bindings+"/gadgets", kit.Condition("APIExportValid", "status"), "False")
	in.run(team, "undelete", "provider")
	shop.Await(kit.Bindings+"/gadgets", kit.Condition("APIExportValid", "status"), "True")
	wantFurnished(shop)
	furnish(team.CreateChild("later", kit.On("alpha")), "root:team:provider")
}

func TestKeptContentCountsUntilItIsPurgedOrExpires(t *testing.T) {
	t.Parallel()
	in := single(t)
	team := in.team("team")
	in.In("root:team").Patch(kit.LogicalCluster, "{metadata: {annotations: {coppice.dev/max-bytes: 1Mi}}}").OK()
	large := fmt.Sprintf("{metadata: {name: large}, stringData: {a: %s}}", strings.Repeat("sesame", 110_000))
	team.CreateChild("shop", "").Post(secrets, large).OK()
	remove(team, "shop")
	team.Post(secrets, large).Want(http.StatusForbidden, "undelete")

	team.CreateChild("shop", "")
	in.refuse(team, "another workspace has that name", "undelete", "shop")
	kit.Contains(t, in.run(team, "undelete", "shop", "--purge"), "for good")
	team.Post(secrets, large).OK()
	in.refuse(team, "no deleted workspace", "undelete", "shop", "--purge")

	remove(team, "shop")
	team.Get("/deleted-workspaces").Has(".items[*].name", "shop")
	kit.Must(t, in.root.Stop(syscall.SIGTERM))
	in.root.Restart("--deleted-workspace-retention=1ms")
	team.Await("/deleted-workspaces", ".items[*].name", "")
}
