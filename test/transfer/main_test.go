// Package transfer tests snapshots, clones, undeletion and moves, with the real commands against servers in processes of their own.
package transfer

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the kills; 0 takes a new one")
	kills = flag.Int("kills", 12, "how many times a shard is killed during a move")
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	flag.Parse()
	*seed = cmp.Or(*seed, rand.Uint64())
	os.Exit(m.Run())
}

const (
	uid     = ".metadata.uid"
	version = ".metadata.resourceVersion"
	phase   = ".status.phase"
	rbac    = "/apis/rbac.authorization.k8s.io/v1/"
	secrets = "/api/v1/namespaces/default/secrets"
	widgets = "/apis/example.io/v1/namespaces/default/widgets"
)

var shardOf = kit.Annotation("core.kcp.io/shard")

// installation has a root shard, and perhaps the shard alpha. Its Client is kcp-admin in root, through a proxy if there is alpha.
type installation struct {
	*kit.Client
	root, alpha *kit.Process
	flags       []string
}

func single(t *testing.T, flags ...string) *installation {
	t.Helper()
	in := &installation{flags: append(flags, kit.Users(t, "alice", "bob"))}
	in.root = kit.StartRoot(t, in.flags...)
	in.Client = in.root.Admin
	return in
}

func sharded(t *testing.T, flags ...string) *installation {
	t.Helper()
	in := single(t, flags...)
	in.alpha = in.root.AddShard("alpha", in.flags...)
	in.Client = in.root.AddProxy("front", in.flags[len(flags):]...).Admin
	return in
}

func bearing(c *kit.Client, token string) *kit.Client {
	config := rest.CopyConfig(c.Config)
	config.BearerToken = token
	return kit.NewClient(c.T, config)
}

func as(c *kit.Client, user string) *kit.Client { return bearing(c, "token-of-"+user) }

func (in *installation) try(c *kit.Client, args ...string) (string, error) {
	return kit.NewCoppiceCommand(c.T, in.root.Kubeconfig).Try("",
		append(args, "--server", c.Config.Host, "--token", c.Config.BearerToken)...)
}

// run runs coppice as a client's user, in its workspace.
func (in *installation) run(c *kit.Client, args ...string) string {
	c.T.Helper()
	output, err := in.try(c, args...)
	kit.Must(c.T, err)
	return output
}

// refuse is run for a command that must fail with those words.
func (in *installation) refuse(c *kit.Client, words string, args ...string) {
	c.T.Helper()
	if output, err := in.try(c, args...); err == nil || !strings.Contains(output, words) {
		c.T.Fatalf("coppice %v gave %v and %q, want a failure with %q", args, err, output, words)
	}
}

// team returns alice's client for a workspace of which she, and no server admin, is the admin.
func (in *installation) team(name string) *kit.Client {
	in.T.Helper()
	grant(in.CreateChild(name, kit.On("root")), "alice", mayAll)
	return as(in.In("root:"+name), "alice")
}

const (
	mayAll  = `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}, {nonResourceURLs: ["*"], verbs: ["*"]}`
	mayBind = "{apiGroups: [apis.kcp.io], resources: [apiexports], verbs: [bind]}"
	mayIn   = `{nonResourceURLs: [/], verbs: [access]}`
)

// grant gives a user the rules, which are YAML, and returns the URL of the binding.
func grant(admin *kit.Client, user, rules string) string {
	admin.T.Helper()
	role := admin.Post(rbac+"clusterroles", "{metadata: {generateName: test-}, rules: ["+rules+"]}").OK().Field(".metadata.name")
	admin.Post(rbac+"clusterrolebindings", fmt.Sprintf(
		"{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %q}]}", role, user)).OK()
	return rbac + "clusterrolebindings/" + role
}

func below(c *kit.Client, name string) *kit.Client { return c.AtURL(c.Config.Host + ":" + name) }

func ownedBy(owner *kit.Response) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]",
		owner.Field(".apiVersion"), owner.Field(".kind"), owner.Field(".metadata.name"), owner.Field(uid))
}

// furnish gives a workspace a bit of everything, with the gadgets of the provider at that path.
func furnish(c *kit.Client, provider string) {
	c.T.Helper()
	crd := strings.Replace(kit.CRD("Widget", "Namespaced", "size: {type: integer}"), "served: true,",
		"served: true, subresources: {status: {}},", 1)
	c.Create(strings.Replace(crd, "properties: {spec:", "properties: {status: {type: object, properties: {seen: {type: integer}}}, spec:",
		1)).OK()
	c.Create(kit.Binding("gadgets", provider, "gadgets")).OK()
	c.Await(kit.Bindings+"/gadgets", phase, "Bound")
	c.Post(widgets, "{apiVersion: example.io/v1, kind: Widget, metadata: {name: w}, spec: {size: 1}}").OK()
	c.Patch(widgets+"/w", "{spec: {size: 2}}").OK()
	widget := c.Patch(widgets+"/w/status", "{status: {seen: 2}}").OK()
	gadget := c.Post(kit.Gadgets, kit.Gadget("name: g, "+ownedBy(widget))).OK()
	c.Post(kit.ConfigMaps, kit.ConfigMap("name: of-gadget, labels: {a: b}, "+ownedBy(gadget))).OK()
	c.Post(kit.ConfigMaps, kit.ConfigMap("name: of-namespace, "+ownedBy(c.Get(kit.Namespaces+"/default").OK()))).OK()
	c.Post(secrets, "{metadata: {name: password}, stringData: {p: sesame}}").OK()
	c.Post(secrets, "{metadata: {name: token, annotations: {kubernetes.io/service-account.name: default}}, "+
		"type: kubernetes.io/service-account-token}").OK()
	c.Post(kit.Namespaces, "{metadata: {name: other}}").OK()
	c.Post("/api/v1/namespaces/default/resourcequotas", "{metadata: {name: full}, spec: {hard: {count/secrets: 1}}}").OK()
	grant(c, "bob", mayIn+", {apiGroups: [''], resources: [configmaps], verbs: [get]}")
}

// wantFurnished checks what furnish has made.
func wantFurnished(c *kit.Client) {
	c.T.Helper()
	const owner = ".metadata.ownerReferences[0].uid"
	widget := c.Get(widgets+"/w").Has(".spec.size", "2").Has(".status.seen", "2").Has(".metadata.generation", "2")
	gadget := c.Get(kit.Gadgets+"/g").Has(owner, widget.Field(uid))
	as(c, "bob").Get(kit.ConfigMaps+"/of-gadget").Has(owner, gadget.Field(uid)).Has(".metadata.labels.a", "b")
	c.Get(kit.ConfigMaps+"/of-namespace").Has(owner, c.Get(kit.Namespaces+"/default").Field(uid))
	c.Get(secrets+"/password").Has(".data.p", "c2VzYW1l")
	c.Get("/api/v1/namespaces/other/serviceaccounts/default").OK()
	c.Post(secrets, "{metadata: {name: third}}").Want(http.StatusForbidden, "exceeded quota")
}

// wantCollected checks that the garbage collector knows the owners, and so ends a test of furnish.
func wantCollected(c *kit.Client) {
	c.T.Helper()
	c.Delete(widgets + "/w").OK()
	c.AwaitCode(kit.ConfigMaps+"/of-gadget", http.StatusNotFound)
	c.Get(kit.ConfigMaps + "/of-namespace").OK()
}

// provide returns the identity of an export of gadgets that alice may bind.
func provide(provider *kit.Client) string {
	provider.T.Helper()
	grant(provider, "alice", mayBind)
	return kit.ExportGadgets(provider)
}

// allGadgets returns the provider's view of them on one shard.
func allGadgets(shard *kit.Process, identity string) (*kit.Client, string) {
	return shard.Master, "/clusters/*/apis/example.io/v1/gadgets:" + identity
}

func tempFile(t *testing.T, name string) string { return filepath.Join(t.TempDir(), name) }
