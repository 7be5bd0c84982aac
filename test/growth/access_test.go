package growth

import (
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func workspacesOf(c *kit.Client, query string) *kit.Response {
	c.T.Helper()
	return c.At("").Get(access.WorkspacesPath + "?" + query).OK()
}

const itemPaths = ".items[*].path"

func TestWorkspacesAreFoundOnAllShards(t *testing.T) {
	t.Parallel()
	in := install(t)
	a, b := in.top().child("a", "alpha"), in.top().child("b", "root")
	for _, ws := range []space{a, a.child("x", "root"), a.child("y", "alpha"), b} {
		grant(ws.Client, "alice", mayAll)
	}
	in.top().child("c", "alpha")
	in.Patch(kit.Shards+"/root", "{metadata: {annotations: {experimental.core.kcp.io/unschedulable: 'true'}}}").OK() // for her home
	alice := bearing(in.Client, "alice")
	alice.Get(kit.Workspaces + "/~").OK()

	const hers = "root root:a root:a:x root:a:y root:b user:alice"
	for _, member := range []*kit.Process{in.proxy, in.root, in.alpha} {
		workspacesOf(alice.Through(member), "").Has(itemPaths, hers).Has(".unavailable", "")
		workspacesOf(in.Through(member), "user=alice").Has(itemPaths, hers)
		workspacesOf(in.Through(member), "").Has(itemPaths, "root root:a root:a:x root:a:y root:b root:c user:alice")
	}
	first := workspacesOf(alice, "prefix=root:&shallow=true&limit=2").Has(itemPaths, "root:a").Has(".branches[*]", "root:a")
	workspacesOf(alice, "prefix=root:&shallow=true&limit=2&continue="+first.Field(".continue")).
		Has(itemPaths, "root:b").Has(".branches", "").Has(".continue", "")
	workspacesOf(bearing(in.Client, tokenOf(a.Client)), "").Has(itemPaths, "root root:a")
	in.root.Check()
	in.alpha.Check()

	in.alpha.Kill()
	workspacesOf(alice, "").Has(itemPaths, "root root:a:x root:b").Has(".unavailable[*]", "alpha")
}

func TestDataWithoutTheAccessIndexGetsIt(t *testing.T) {
	t.Parallel()
	url := kit.Etcd(t)
	server := kit.StartProcess(t, "--etcd-servers", url, kit.KeyFile(t), "--token-auth-file", kit.WriteFile(t, "tokens.csv", users))
	grant(server.Admin.CreateChild("a", "type: {name: universal}"), "alice", mayAll)
	bearing(server.Admin, "alice").Get(kit.Workspaces + "/~").OK()
	kit.Must(t, server.Stop(syscall.SIGTERM))

	etcd, err := clientv3.NewFromURL(url)
	kit.Must(t, err)
	defer func() { kit.Must(t, etcd.Close()) }()
	for _, prefix := range []string{"/coppice/i/access/", "/coppice/m/access-index"} {
		deleted, err := etcd.Delete(t.Context(), prefix, clientv3.WithPrefix())
		if err != nil || deleted.Deleted == 0 {
			t.Fatalf("nothing was deleted below %s: %v", prefix, err)
		}
	}

	server.Restart()
	server.Admin.At("").Await(access.WorkspacesPath, ".indexing", "")
	for _, caller := range []*kit.Client{bearing(server.Admin, "alice"), server.Admin} {
		workspacesOf(caller, "").Has(itemPaths, "root root:a user:alice")
	}
	server.Check()
}
