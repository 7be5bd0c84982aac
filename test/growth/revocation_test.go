package growth

import (
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

func TestAWatchThroughAnotherMemberEndsWithItsRight(t *testing.T) {
	t.Parallel()
	// The proxy has no token file, and so asks the root shard.
	tokens := kit.WriteFile(t, "tokens.csv", users+"leaver,leaver,4\n")
	root := kit.StartRoot(t, "--token-auth-file", tokens)
	alpha, proxy := root.AddShard("alpha", "--token-auth-file", tokens), root.AddProxy("front")
	top := space{proxy.Admin, "root", "root"}
	ws, provider := top.child("ws", "alpha"), top.child("provider", "root")
	kit.ExportGadgets(provider.Client)
	ws.Create(kit.Binding("gadgets", provider.path, "gadgets")).OK()
	grant(ws.Client, "leaver", mayAll)
	grant(ws.Client, "system:serviceaccount:default:default", mayAll)
	granted, content := grant(ws.Client, "alice", mayAll), grant(provider.Client, "controller", mayAll)

	const watching = "/api/v1/namespaces/default/secrets?watch=true"
	bystander := ws.Watch(watching)
	lost := map[string]*kit.Watch{
		"binding removed, through the proxy": bearing(ws.Client, "alice").Watch(watching),
		"binding removed, through a shard":   bearing(ws.Through(root), "alice").Watch(watching),
		"token gone, through the proxy":      bearing(ws.Client, "leaver").Watch(watching),
		"token gone, through a shard":        bearing(ws.Through(root), "leaver").Watch(watching),
		"account deleted, through the proxy": bearing(ws.Client, tokenOf(ws.Client)).Watch(watching),
		"a provider on another shard": bearing(ws.Through(alpha), "controller").At("/services/apiexport/" +
			provider.id + "/gadgets/clusters/*").
			Watch("/apis/example.io/v1/gadgets?watch=true"),
	}
	ws.Delete(granted).OK()
	provider.Delete(content).OK()
	ws.Delete("/api/v1/namespaces/default/serviceaccounts/default").OK()
	kit.Must(t, fileutil.WritePrivate(tokens, []byte(users)))
	for name, watch := range lost {
		t.Log("waiting for the end of the watch:", name)
		watch.Drain()
	}
	ws.Post("/api/v1/namespaces/default/secrets", "{metadata: {name: a}}").OK()
	bystander.Want("ADDED", "a")

	if output, err := kit.Coppice(t, "revoke", "proxy", "front", "--kubeconfig", root.Kubeconfig).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	bystander.Drain()
}
