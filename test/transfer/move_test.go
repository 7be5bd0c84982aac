package transfer

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const migrations = "/apis/migration.kcp.io/v1alpha1/logicalclustermigrations"

func migration(name, id, shard string) string {
	return fmt.Sprintf("{apiVersion: migration.kcp.io/v1alpha1, kind: LogicalClusterMigration, metadata: {name: %s}, "+
		"spec: {logicalCluster: %q, destinationShard: %q}}", name, id, shard)
}

func idOf(c *kit.Client) string {
	return c.Get(kit.LogicalCluster).OK().Field(kit.Annotation("kcp.io/cluster"))
}

func TestAWorkspaceMovesThereAndBackWithAllThatItHas(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	identity := provide(in.CreateChild("provider", kit.On("root")))
	team := in.team("team")
	shop := team.CreateChild("shop", kit.On("root"))
	orders := shop.CreateChild("orders", kit.On("root"))
	robot := bearing(shop, shop.Post("/api/v1/namespaces/default/serviceaccounts/default/token", "{}").OK().Field(".status.token"))
	furnish(shop, "root:provider")
	before := shop.Get(widgets + "/w").Field(uid)
	in.refuse(team, "forbidden", "move", "shop", "--to-shard", "alpha")

	shards, stayers := map[string]*kit.Process{"root": in.root, "alpha": in.alpha}, map[string]*kit.Client{}
	for shard := range shards {
		stayers[shard] = team.CreateChild("on-"+shard, kit.On(shard))
		stayers[shard].Create(kit.Binding("gadgets", "root:provider", "gadgets")).OK()
	}
	for i, way := range [][2]string{{"root", "alpha"}, {"alpha", "root"}, {"root", "alpha"}} {
		from, to := way[0], way[1]
		old := shop.Get(kit.ConfigMaps).Field(version)
		watch := shop.Watch(kit.ConfigMaps + "?watch=true&resourceVersion=" + old)
		source, all := allGadgets(shards[from], identity)
		left := source.Watch(all + "?watch=true&resourceVersion=" + source.Get(all).Field(version))
		came := shards[to].Master.Watch(all + "?watch=true&resourceVersion=" + shards[to].Master.Get(all).Field(version))

		kit.Contains(t, in.run(in.Client, "move", "team:shop", "--to-shard", to), fmt.Sprintf("from the shard %q to %q", from, to))
		team.Await(kit.Workspaces+"/shop", shardOf, to)
		for _, stale := range []*kit.Watch{watch, shop.Watch(kit.ConfigMaps + "?watch=true&resourceVersion=" + old)} {
			stale.Want("ERROR", "").Has(".code", "410")
		}
		came.Want("ADDED", "g")
		// The next that the provider hears on the former shard is no deletion.
		marker := fmt.Sprint("marker-", i)
		stayers[from].Post(kit.Gadgets, kit.Gadget("name: "+marker)).OK()
		left.Want("ADDED", marker)

		for _, through := range []*kit.Client{shop, shop.Through(in.root), shop.Through(in.alpha)} {
			through.Get(widgets+"/w").Has(uid, before)
		}
		wantFurnished(shop)
		robot.Get("/api").OK()
		orders.Get(kit.ConfigMaps).OK()
		in.root.Check()
		in.alpha.Check()
	}
	kit.Contains(t, in.run(in.Client, "move", "team:shop", "--to-shard", "alpha"), "already")
	in.Get(migrations).Has(kit.Names, "")
	kit.Contains(t, in.run(team, "workspaces"), "root:team:shop")
	wantCollected(shop)
	remove(team, "shop")
	in.run(team, "undelete", "shop")
	orders.Get(kit.ConfigMaps).OK()
	robot.Get("/api").OK()
}

func TestAProviderMovesUnderItsConsumers(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	provider := in.CreateChild("provider", kit.On("root"))
	kit.PrepareDatabases(provider)
	var consumers []*kit.Client
	for _, shard := range []string{"root", "alpha"} {
		consumer := in.CreateChild("on-"+shard, kit.On(shard))
		consumer.Create(kit.Binding("databases", "root:provider", "databases")).OK()
		consumer.Post(kit.DatabasesV1, kit.Database("d", "3")).OK()
		consumers = append(consumers, consumer)
	}
	const slice, urls = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/databases", ".status.endpoints[*].url"
	kit.Eventually(t, func() error {
		if got := provider.Get(slice).Field(urls); len(strings.Fields(got)) != 2 {
			return fmt.Errorf("the endpoints are %q", got)
		}
		return nil
	})
	endpoints := provider.Get(slice).Field(urls)

	in.run(in.Client, "move", "provider", "--to-shard", "alpha")
	kit.OfferDatabases(provider, "both").OK()
	for _, consumer := range consumers {
		consumer.Await(kit.DatabasesV2+"/d", ".spec.storage.gb", "3")
	}
	provider.Get(slice).Has(urls, endpoints)
	in.run(in.Client, "move", "on-root", "--to-shard", "alpha")
	provider.Await(slice, urls, strings.Fields(endpoints)[slices.IndexFunc(strings.Fields(endpoints), func(url string) bool {
		return strings.HasPrefix(url, in.alpha.URL)
	})])
	consumers[0].Get(kit.DatabasesV2+"/d").Has(".spec.storage.gb", "3")
}

func TestAMigrationIsCheckedFirstAndCanBeAborted(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	shop := in.CreateChild("shop", kit.On("root"))
	id := idOf(shop)
	in.Post(migrations, migration("m", id, "beta")).Want(http.StatusUnprocessableEntity, "destinationShard", "alpha")
	in.Post(migrations, migration("m", "root:shop", "alpha")).Want(http.StatusUnprocessableEntity, "logicalCluster")
	in.Post(migrations, migration("m", "nowhere", "alpha")).Want(http.StatusUnprocessableEntity, "no workspace")
	in.Post(migrations, migration("m", "root", "alpha")).Want(http.StatusUnprocessableEntity, "stays on the root shard")
	grant(in.Client, "alice", mayAll)
	as(in.Client, "alice").Post(migrations, migration("m", id, "alpha")).Want(http.StatusForbidden, "server's admins")
	as(in.Client, "alice").Get("/shard-workspaces?shard=root").Want(http.StatusForbidden, "server's admins")

	in.alpha.Kill()
	in.Post(migrations, migration("m", id, "alpha")).Has(phase, "Preparing")
	in.Await(migrations+"/m", kit.Condition("Completed", "reason"), "Retrying")
	in.Patch(migrations+"/m", "{spec: {destinationShard: root}}").Want(http.StatusUnprocessableEntity, "immutable")
	in.Post(migrations, migration("rival", id, "alpha")).OK()
	in.Await(migrations+"/rival", phase, "Failed")
	shop.Post(kit.ConfigMaps, kit.ConfigMap("name: meanwhile")).OK()
	kit.Contains(t, in.run(in.Client, "move", "shop", "--abort"), `is on the shard "root"`)
	in.Get(migrations).Has(kit.Names, "")

	in.alpha.Restart()
	in.Patch(kit.Shards+"/alpha", "{spec: {resourceLimits: {hard: {workspaces: '0'}}}}").OK()
	in.Await(kit.Shards+"/alpha", kit.Condition("ResourceLimitsApplied", "status"), "True")
	in.refuse(in.Client, "reached its limit", "move", "shop", "--to-shard", "alpha")
	shop.Post(kit.ConfigMaps, kit.ConfigMap("name: afterwards")).OK()
}

func TestADrainMovesHomesToo(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	in.Patch(kit.Shards+"/alpha", "{metadata: {labels: {region: eu}}}").OK()
	for i := range 3 {
		in.CreateChild(fmt.Sprint("ballast-", i), kit.On("root"))
	}
	home := in.root.Home("alice")
	home.Get(kit.LogicalCluster).Has(shardOf, "alpha")
	home.CreateChild("shop", kit.On("alpha")).Post(kit.ConfigMaps, kit.ConfigMap("name: kept")).OK()
	in.CreateChild("european", "location: {selector: {matchLabels: {region: eu}}}")

	in.refuse(in.Client, "root:european stays", "drain", "alpha")
	kit.Contains(t, in.run(in.Client, "drain", "alpha", "--ignore-locations"), "Moved 1 workspace")
	in.root.Home("bob").Get(kit.LogicalCluster).Has(shardOf, "root")
	in.alpha.Check()
	in.Delete(kit.Shards + "/alpha").OK()
	in.alpha.Kill()
	below(in.root.Home("alice"), "shop").Get(kit.ConfigMaps + "/kept").OK()
	in.In("root:european").Post(kit.ConfigMaps, kit.ConfigMap("name: a")).OK()
}

func TestARestoredShardGivesUpAWorkspaceThatHasLeftIt(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	shop, backup := in.CreateChild("shop", kit.On("alpha")), tempFile(t, "backup")
	kit.NewCoppiceCommand(t, in.alpha.Kubeconfig).Run("", "backup", "-o", backup)
	in.run(in.Client, "move", "shop", "--to-shard", "root")
	shop.Post(kit.ConfigMaps, kit.ConfigMap("name: later")).OK()

	in.alpha.Kill()
	kit.Must(t, os.RemoveAll(in.alpha.Directory))
	kit.NewCoppiceCommand(t, "").Run("", "restore", backup, "--root-directory", in.alpha.Directory)
	in.alpha.Restart()
	shop.Through(in.alpha).Get(kit.ConfigMaps + "/later").OK()
	in.alpha.Master.Await("/clusters/*/apis/core.kcp.io/v1alpha1/logicalclusters", kit.Names, "")
	in.Get(kit.Workspaces+"/shop").Has(phase, "Ready").Has(shardOf, "root")
}
