package connect

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// accountCollections hold the five objects of a connection's account.
var accountCollections = []string{
	serviceAccounts, rbac + "/clusterroles", rbac + "/clusterrolebindings",
	rbac + "/namespaces/default/roles", rbac + "/namespaces/default/rolebindings",
}

func (p *provider) wantNothingOfConnect() {
	p.t.Helper()
	for _, collection := range append(accountCollections, kit.Exports) {
		p.Get(collection+"?labelSelector=coppice.dev/connection").OK().Has(kit.Names, "")
	}
}

func TestTheAccountServesItsExportAndNothingElse(t *testing.T) {
	t.Parallel()
	p := newProvider(t)
	kit.ExportGadgets(p.Client)
	p.connect("other", "--export", "others")
	file, said := p.connect("east", "--export", "gadgets", "--kubeconfig-only")
	kit.Contains(t, said, "as the agent gadgets-syncagent", "expires at", "Warning: a pod cannot reach")
	info, err := os.Stat(file)
	kit.Must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the file has the mode %v", info.Mode())
	}

	agent := kit.NewClient(t, configOf(t, file))
	consumer, virtual := p.consumer()
	agent.Put(kit.Exports+"/gadgets", string(agent.Get(kit.Exports+"/gadgets").OK().Body)).OK()
	agent.Get(kit.Exports + "?fieldSelector=metadata.name=gadgets").OK()
	agent.Get(endpointSlices + "?fieldSelector=metadata.name=gadgets").OK()
	agent.Post(kit.Schemas, kit.DatabaseSchema("first", "v1")).OK()
	agent.Post(serviceAccounts+"/coppice-agent-east/token", "{spec: {}}").OK()
	consumer.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	agent.AtURL(virtual).Patch(kit.Gadgets+"/a", "{metadata: {labels: {seen: here}}}").OK()

	p.Post(kit.Namespaces, "{metadata: {name: elsewhere}}").OK()
	p.Post(kit.Namespaces+"/elsewhere/serviceaccounts", "{metadata: {name: coppice-agent-east}}").OK()
	for _, refused := range []*kit.Response{
		agent.Get(kit.Exports),
		agent.Get(kit.Exports + "/others"),
		agent.Get(endpointSlices + "/others"),
		agent.Delete(kit.Exports + "/gadgets"),
		agent.Delete(kit.Schemas + "/first.gadgets.example.io"),
		agent.Get("/api/v1/secrets"),
		agent.Post(kit.ConfigMaps, kit.ConfigMap("name: a")),
		agent.Patch(rbac+"/clusterroles/coppice-agent-east", "{metadata: {labels: {a: b}}}"),
		agent.Post(serviceAccounts+"/coppice-agent-other/token", "{spec: {}}"),
		agent.Post(kit.Namespaces+"/elsewhere/serviceaccounts/coppice-agent-east/token", "{spec: {}}"),
		agent.AtURL(consumer.Config.Host).Get(kit.Gadgets),
		agent.AtURL(virtual).Delete(kit.Gadgets),
	} {
		refused.Want(http.StatusForbidden)
	}
}

func TestConnectingAgainKeepsTheSettings(t *testing.T) {
	t.Parallel()
	p := newProvider(t)
	first, _ := p.connect("east", "--export", "gadgets", "--kubeconfig-only")
	second, _ := p.connect("east", "--export", "gadgets", "--kubeconfig-only")
	if configOf(t, first).BearerToken == configOf(t, second).BearerToken {
		t.Error("the token is the same")
	}
	for _, file := range []string{first, second} {
		kit.NewClient(t, configOf(t, file)).Get(kit.Exports + "/gadgets").OK()
	}

	_, said := p.connect("west", "--export", "gadgets", "--agent-namespace", "ours", "--url", "https://coppice.example:6443/")
	kit.Contains(t, said, "--agent-name west")
	kit.Contains(t, string(p.stdout("connect", "west")), "--agent-name=west", "--namespace=ours")
	config, err := clientcmd.Load(p.stdout("connect", "west", "--kubeconfig-only"))
	kit.Must(t, err)
	kit.Contains(t, config.Clusters[p.path].Server, "https://coppice.example:6443/clusters/"+p.path)

	p.refuses("disconnect it first", "connect", "east", "--export", "others")
	p.refuses("disconnect it first", "connect", "east", "--agent-name", "new")
	p.refuses("the connection west has the agent name west", "connect", "north", "--export", "gadgets", "--agent-name", "west")
}

func TestAFailedConnectLeavesNothing(t *testing.T) {
	t.Parallel()
	p := newProvider(t)
	p.refuses("--export is missing", "connect", "east")
	p.refuses("name cannot be", "connect", "East", "--export", "gadgets")
	p.refuses("--agent-name cannot be", "connect", "east", "--export", "gadgets", "--agent-name", "a' || true")
	p.refuses("--url cannot be", "connect", "east", "--export", "gadgets", "--url", "http://coppice.example")
	p.refuses("cannot write", "connect", "east", "--export", "gadgets", "-o", filepath.Join(t.TempDir(), "missing", "out"))
	p.wantNothingOfConnect()

	for _, collection := range accountCollections {
		theirs := `{metadata: {name: coppice-agent-east}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}}`
		version := p.Post(collection, theirs).OK().Field(".metadata.resourceVersion")
		p.refuses("coppice connect did not make it", "connect", "east", "--export", "gadgets")
		p.wantNothingOfConnect()
		p.Get(collection+"/coppice-agent-east").OK().Has(".metadata.resourceVersion", version)
		p.Delete(collection + "/coppice-agent-east").OK()
	}
}

func TestDisconnectReleasesTheConsumersObjects(t *testing.T) {
	t.Parallel()
	p := newProvider(t)
	file, _ := p.connect("east", "--export", "gadgets", "--kubeconfig-only")
	p.connect("west", "--export", "gadgets")
	p.Create(kit.Example(t, "gadgets/schema.yaml")).OK()
	offer := func(schema string) {
		p.Patch(kit.Exports+"/gadgets", "{spec: {resources: [{name: gadgets, group: example.io, schema: "+schema+"}]}}").OK()
	}
	offer("first.gadgets.example.io")
	east, west := v1alpha1.Finalizer("gadgets-syncagent"), v1alpha1.Finalizer("west")
	one, _ := p.consumer()
	two, _ := p.consumer()
	one.Post(kit.Gadgets, kit.Gadget("name: kept, finalizers: ["+east+", "+west+"]")).OK()
	two.Post(kit.Gadgets, kit.Gadget("name: deleted, finalizers: ["+east+"]")).OK()
	two.Delete(kit.Gadgets + "/deleted").OK()

	offer("missing.gadgets.example.io")
	p.refuses("run this command again", "disconnect", "east")
	kit.NewClient(t, configOf(t, file)).AwaitCode(kit.Exports+"/gadgets", http.StatusUnauthorized)
	offer("first.gadgets.example.io")
	kit.Contains(t, p.coppice.Run("", "disconnect", "east"), "it has the connection west", "The copies in the service cluster stay")
	one.Get(kit.Gadgets+"/kept").OK().Has(".metadata.finalizers[*]", west)
	two.AwaitCode(kit.Gadgets+"/deleted", http.StatusNotFound)
	p.refuses(`no connection "east"`, "disconnect", "east")

	kit.Contains(t, p.coppice.Run("", "disconnect", "west"), "it has consumers")
	one.Get(kit.Gadgets+"/kept").OK().Has(".metadata.finalizers[*]", "")

	for _, consumer := range []*kit.Client{one, two} {
		consumer.Delete(kit.Bindings + "/gadgets").OK()
		consumer.AwaitCode(kit.Bindings+"/gadgets", http.StatusNotFound)
	}
	p.connect("east", "--export", "gadgets")
	kit.Contains(t, p.coppice.Run("", "disconnect", "east"), "Deleted the export gadgets")
	p.wantNothingOfConnect()
	p.Get(kit.Schemas).OK().Has(kit.Names, "")
}

func TestDisconnectKeepsTheProvidersOwnExport(t *testing.T) {
	t.Parallel()
	p := newProvider(t)
	kit.ExportGadgets(p.Client)
	p.connect("east", "--export", "gadgets")
	kit.Contains(t, p.coppice.Run("", "disconnect", "east"), "coppice connect did not make it")
	p.Get(kit.Exports + "/gadgets").OK()
	p.wantNothingOfConnect()
}
