package console

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/report"
)

func TestReports(t *testing.T) {
	t.Parallel()
	in := startInstallation(t, "--backup-interval=1s")
	t.Run("while all is up", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, *installation){
			"status": testStatus, "top": testTop, "consumers": testConsumers, "catalog": testCatalog, "explain": testExplain,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, in)
			})
		}
	})

	admin := in.admin(t)
	provider := admin.CreateChild("steady", kit.On("root"))
	kit.ExportGadgets(provider)
	provider.Create(kit.Binding("gadgets", "", "gadgets")).OK()
	admin.CreateChild("far", kit.On("alpha"))
	browser := visitorAs(t, admin)
	in.alpha.Kill()
	coppice := commandOf(admin)
	matches(t, failsWith(t, 2, coppice, "status"), `shard alpha +Unreachable`, `shard alpha +it does not answer`, `shard root +Up`)
	matches(t, failsWith(t, 1, coppice, "top"), `root:steady`, `incomplete.*alpha`)
	matches(t, failsWith(t, 1, coppice, "consumers", "steady:gadgets"), `root:steady +gadgets`, `incomplete.*alpha`)
	matches(t, failsWith(t, 2, coppice, "explain-workspace", "far"), `root:far is Unavailable`, `"alpha"`)
	browser.get(in.proxy.URL+"/console/platform").want(200, "Needs a person", "it does not answer", "Unreachable")
	browser.get(in.proxy.URL+"/console/").want(200, "steady", "Some workspaces may be missing")
	browser.get(in.proxy.URL+"/console/ws/root:far").want(200, "Why it is not ready", "is unavailable")
	browser.get(in.proxy.URL+"/console/ws/root:far/kinds").want(503, "Not available just now")
}

func testStatus(t *testing.T, in *installation) {
	admin := in.admin(t)
	admin.Await("/reports/status", ".proxies[*].name", "front")
	kit.Eventually(t, func() error {
		if admin.Get("/reports/status").OK().Field(".shards[0].backups.last") == "" {
			return errors.New("no backup yet")
		}
		return nil
	})
	matches(t, commandOf(admin).Run("", "status"), `shard root +Up +v1\S+ +1 +[\d.]+ .iB of 16 GiB \(0%\) +\w+ left +\w+ ago +0`,
		`shard alpha +Up .* none yet`, `proxy front +Up +v1\S+ .* \w+ left`)
	kit.Contains(t, commandOf(admin.Through(in.alpha)).Run("", "status", "-o", "yaml"), "name: alpha", "notAfter:")

	as("eve", admin).Get("/reports/status").Want(403)
	as("eve", admin).Get("/reports/top").Want(403)
	in.root.Home("eve").Get("/reports/status").Want(404) // she is its admin
	in.root.Home("eve").Get("/reports/top").Want(404)
	grant(admin, "bob", "system:coppice:status-reader")
	as("bob", admin).Get("/reports/status").Has(".shards[*].name", "root alpha")
	as("bob", admin).Get("/reports/top").OK()
}

func testTop(t *testing.T, in *installation) {
	admin := in.admin(t)
	heavy := admin.CreateChild("heavy", kit.On("root"))
	grant(heavy, "ann", "cluster-admin")
	// What a user makes belongs to the tenant above it, on whichever shard.
	below := as("ann", heavy).CreateChild("below", kit.On("alpha"))
	for _, c := range []*kit.Client{heavy, below} {
		c.Post(kit.ConfigMaps, `{metadata: {name: large}, data: {a: `+strings.Repeat("x", 900_000)+`}}`).OK()
		c.Watch(kit.ConfigMaps+"?watch=true&fieldSelector=metadata.name=large").Want("ADDED", "large")
	}
	for range 30 {
		below.Get(kit.Namespaces).OK()
	}
	var usage report.Usage
	below.Get("/reports/usage").OK().Into(&usage)
	objects, size := usage.Limits[0], usage.Limits[1]
	if objects.Name != "objects" || objects.Limit != 250_000 || size.Used < 1_800_000 {
		t.Fatalf("the usage is %+v", usage)
	}
	// A count of the store and the limits' counters must agree.
	kit.Eventually(t, func() error {
		var top report.Top
		admin.Get("/reports/top?limit=1").OK().Into(&top)
		if got := top.Tenants[0]; len(top.Tenants) != 1 || got.Path != "root:heavy" || got.Bytes != size.Used ||
			got.Objects != objects.Used || got.Watches != 2 || got.Requests < 30 {
			return fmt.Errorf("got %+v, want the usage %+v", top, usage)
		}
		return nil
	})
	in.root.Home("ann")
	coppice := commandOf(admin)
	matches(t, coppice.Run("", "top", "--by", "watches"), `WATCHES\nroot:heavy +1\.7 MiB +\d+ +\d+ +2\n`, `\nuser:ann `)
	kit.Contains(t, failsWith(t, 1, coppice, "top", "--by", "weight"), "choose among [storage objects requests watches]")
	kit.Contains(t, failsWith(t, 1, coppice, "top", "--limit", "0"), "from 1 to 500")
}

func testConsumers(t *testing.T, in *installation) {
	admin := in.admin(t)
	provider := admin.CreateChild("dba", kit.On("alpha"))
	kit.PrepareDatabases(provider)
	kit.OfferDatabases(provider, "both").OK()
	provider.Patch(kit.Exports+"/databases", `{spec: {permissionClaims: [{resource: secrets, verbs: [get]}]}}`).OK()
	matches(t, commandOf(provider).Run("", "consumers", "databases"), `^No workspace binds root:dba:databases.\n$`)
	for name, shard := range map[string]string{"v1-a": "root", "v1-b": "root", "v2-c": "alpha"} {
		consumer := admin.CreateChild(name, kit.On(shard))
		consumer.Create(kit.Binding("db", "root:dba", "databases")).OK()
		consumer.Await(kit.Bindings+"/db", ".status.phase", "Bound")
		consumer.Post("/apis/example.io/"+name[:2]+"/databases", `{apiVersion: example.io/`+name[:2]+
			`, kind: Database, metadata: {name: a}, spec: {tier: gold}}`).OK()
		if shard == "alpha" {
			commandOf(consumer).Run("", "claims", "accept", "db")
		}
	}
	matches(t, commandOf(admin).Run("", "consumers", "root:dba:databases"),
		`root:v1-a +db +Bound +databases.example.io +1 +v1 +\S*v2 +both.databases.example.io +secrets=Unanswered\nroot:v1-b`,
		`root:v2-c +db +Bound +databases.example.io +1 +v2 .* secrets=Accepted`)

	const consumers = "/reports/consumers?export=databases"
	for _, limit := range []string{"1", "2", "3"} {
		var paths []string
		for next, more := "", true; more; more = next != "" {
			var page report.Consumers
			provider.Get(consumers+"&limit="+limit+"&continue="+next).Has(".total", "3").Into(&page)
			for _, item := range page.Items {
				paths = append(paths, item.Path)
			}
			next = page.Continue
		}
		if slices.Sort(paths); !slices.Equal(paths, []string{"root:v1-a", "root:v1-b", "root:v2-c"}) {
			t.Errorf("pages of %s have %v", limit, paths)
		}
	}
	commandOf(admin).Run("", "move", "v1-b", "--to-shard", "alpha")
	provider.Await(consumers, ".total", "3").Has(".items[*].shard", "root alpha alpha")
	provider.Get(consumers + "&continue=nowhere").Want(400)
	provider.Get("/reports/consumers").Want(400)
	provider.Get("/reports/consumers?export=other").Want(404)

	// It takes what the export's virtual workspace takes.
	grant(provider, "bob", accessRole)
	allow(provider, "bob", `{verbs: [get, list], apiGroups: [apis.kcp.io], resources: [apiexports]}`)
	as("bob", provider).Get(consumers).Want(403)
	allow(provider, "bob", `{verbs: [list], apiGroups: [apis.kcp.io], resources: [apiexports/content], resourceNames: [databases]}`)
	as("bob", provider).Get(consumers).OK()
	as("bob", provider).Get("/reports/consumers?export=other").Want(403)
}

func testCatalog(t *testing.T, in *installation) {
	admin := in.admin(t)
	for name, shard := range map[string]string{"open-a": "root", "open-b": "alpha", "closed-a": "root", "closed-b": "alpha"} {
		provider := admin.CreateChild(name, kit.On(shard))
		kit.ExportGadgets(provider)
		if strings.HasPrefix(name, "open") {
			allow(provider, "eve", `{verbs: [bind], apiGroups: [apis.kcp.io], resources: [apiexports]}`)
		}
	}
	home := in.root.Home("eve").Through(in.proxy)
	home.T = t
	home.Get("/reports/catalog").Has(".offers[*].path", "root:open-a root:open-b").Has(".offers[*].resources[*].kind", "Gadget Gadget")
	home.Get("/reports/catalog?search=OPEN-b").Has(".offers[*].path", "root:open-b")
	home.Get("/reports/catalog?export=root:open-a:gadgets").Has(".offers[*].path", "root:open-a")
	home.Get("/reports/catalog?export=root:closed-b:gadgets").Has(".offers", "[]")
	as("eve", admin).Get("/reports/catalog").Want(403) // she can bind nothing in the root
}

func testExplain(t *testing.T, in *installation) {
	admin := in.admin(t)
	org := admin.CreateChild("org", kit.On("root"))
	coppice := commandOf(org)
	matches(t, coppice.Run("", "explain-workspace"), `^root:org is Ready.\n$`)
	matches(t, failsWith(t, 1, coppice, "explain-workspace", "none"), `"root:org:none" not found`)
	matches(t, failsWith(t, 1, commandOf(as("eve", admin)), "explain-workspace", "org"), `does not exist, or you may read neither`)

	org.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: slow}, spec: {initializer: true}}`).OK()
	org.Post(kit.Workspaces, kit.Workspace("new", "type: {name: slow, path: 'root:org'}")).OK()
	org.Await(kit.Workspaces+"/new", ".status.phase", "Initializing")
	matches(t, failsWith(t, 2, coppice, "explain-workspace", "new"),
		`is Initializing. It was created \w+ ago`, `root:org:slow`, `controller`)
	org.Post(kit.Workspaces, kit.Workspace("lost", kit.On("nowhere"))).OK()
	matches(t, failsWith(t, 2, coppice, "explain-workspace", "lost"), `is Scheduling`, `spec.location`)

	child := org.CreateChild("old", kit.On("root")).CreateChild("child", kit.On("alpha"))
	child.Post(kit.ConfigMaps, kit.ConfigMap("name: keep, finalizers: [example.io/hold]")).OK()
	org.Delete(kit.Workspaces + "/old").OK()
	child.Await(kit.LogicalCluster, kit.Condition("WorkspaceContentDeleted", "reason"), "SomeResourcesRemain")
	kit.Eventually(t, func() error {
		output := failsWith(t, 2, coppice, "explain-workspace", "old")
		if !regexp.MustCompile(`(?s)root:org:old is Deleting.*In root:org:old:child: .*keep.*example.io/hold`).MatchString(output) {
			return errors.New(output)
		}
		return nil
	})
}

func TestAReplicaTellsOfTheLeadersWork(t *testing.T) {
	t.Parallel()
	flags := []string{
		"--etcd-servers", kit.Etcd(t), kit.KeyFile(t), "--backup-directory", t.TempDir(), "--backup-interval=1s",
	}
	leader := kit.StartProcess(t, flags...)
	hasBackup := func(p *kit.Process) func() error {
		return func() error {
			if status := p.Admin.Get("/reports/status").OK(); status.Field(".shards[0].backups.last") == "" {
				return errors.New(status.String())
			}
			return nil
		}
	}
	kit.Eventually(t, hasBackup(leader))
	follower := kit.StartProcess(t, flags...)
	kit.Eventually(t, hasBackup(follower))
	follower.Admin.Get("/reports/status").Has(".shards[0].replicas", "2")
}
