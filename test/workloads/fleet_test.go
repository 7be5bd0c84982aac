package workloads

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/agent/rights"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	deployments  = "/apis/apps/v1/namespaces/default/deployments"
	statefulSets = "/apis/apps/v1/namespaces/default/statefulsets"
	jobs         = "/apis/batch/v1/namespaces/default/jobs"
	services     = "/api/v1/namespaces/default/services"
	secrets      = "/api/v1/namespaces/default/secrets"
	claims       = "/api/v1/namespaces/default/persistentvolumeclaims"
	namespace    = kit.Namespaces + "/default"

	image     = "registry.example/app"
	uid       = ".metadata.uid"
	available = ".status.availableReplicas"
)

var (
	made      atomic.Int32
	scheduled = kit.Condition("NamespaceScheduled", "reason")
)

func newName(prefix string) string { return fmt.Sprint(prefix, made.Add(1)) }

// fleet is one provider, on the root shard.
type fleet struct {
	*kit.Client
	world   *world
	t       *testing.T
	path    string
	coppice *kit.Command
}

func (w *world) newFleet(t *testing.T) *fleet {
	t.Helper()
	name := newName("clusters")
	provider := kit.NewClient(t, w.proxy).CreateChild(name, kit.On("root"))
	return &fleet{provider, w, t, "root:" + name, kit.NewCoppiceCommand(t, coppicetest.Kubeconfig(t, provider.Config))}
}

// target is a SyncTarget in the cluster of its name.
type target struct {
	*kit.Agent
	name, url, agentName string
	cluster              *kit.Client
	// account has the agent's credentials for Coppice, and flags are its flags.
	account *kit.Client
	flags   []string
}

// addTarget returns once the target is ready.
func (f *fleet) addTarget(name string, flags ...string) *target {
	f.t.Helper()
	added := f.installTarget(name, flags...)
	added.Agent = kit.StartAgent(f.t, added.flags...)
	f.Await(added.url, kit.Condition("Ready", "status"), "True")
	return added
}

func (f *fleet) installTarget(name string, flags ...string) *target {
	t, admin := f.t, f.world.clusters[name]
	t.Helper()
	added := &target{name: name, url: kit.SyncTargets + "/" + name, agentName: newName(name), cluster: kit.NewClient(t, admin)}
	file := filepath.Join(t.TempDir(), "agent.yaml")
	f.coppice.Run("", append([]string{"workload", "sync", name, "--agent-name", added.agentName, "-o", file}, flags...)...)
	kit.NewCommand(t, "kubectl", coppicetest.Kubeconfig(t, admin)).Run("", "apply", "--validate=false", "-f", file)

	own := kit.Namespaces + "/coppice-" + added.agentName
	var secret corev1.Secret
	added.cluster.Get(own + "/secrets/" + added.agentName + "-kubeconfig").OK().Into(&secret)
	inCoppice, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["kubeconfig"])
	kit.Must(t, err)
	added.account = kit.NewClient(t, inCoppice)
	inCluster := rest.CopyConfig(admin)
	inCluster.BearerToken = added.cluster.Post(own+"/serviceaccounts/"+rights.Account(added.agentName)+"/token",
		"{}").OK().Field(".status.token")
	added.flags = []string{
		"--kubeconfig", coppicetest.Kubeconfig(t, inCluster), "--kcp-kubeconfig",
		kit.WriteFile(t, "kubeconfig", string(secret.Data["kubeconfig"])),
		"--sync-target", name, "--namespace", "coppice-" + added.agentName, "--agent-name", added.agentName,
	}
	return added
}

// refuses demands that a command fails with the texts.
func refuses(t *testing.T, command *kit.Command, args string, texts ...string) {
	t.Helper()
	output, err := command.Try("", strings.Fields(args)...)
	if err == nil {
		t.Fatalf("%s has succeeded: %s", args, output)
	}
	kit.Contains(t, output, texts...)
}

type tenant struct {
	*kit.Client
	name, id, kubeconfig string
	coppice              *kit.Command
}

// newWorkspace returns one on the shard that has not bound anything.
func (f *fleet) newWorkspace(shard string) *tenant {
	f.t.Helper()
	name := newName("tenant")
	return tenantOf(f.In("root").CreateChild(name, kit.On(shard)), name)
}

func tenantOf(client *kit.Client, name string) *tenant {
	kubeconfig := coppicetest.Kubeconfig(client.T, client.Config)
	id := client.Get(kit.LogicalCluster).OK().Field(kit.Annotation("kcp.io/cluster"))
	return &tenant{client, name, id, kubeconfig, kit.NewCoppiceCommand(client.T, kubeconfig)}
}

// newTenant has a Placement named all.
func (f *fleet) newTenant(shard string, flags ...string) *tenant {
	f.t.Helper()
	n := f.newWorkspace(shard)
	n.coppice.Run("", append([]string{"bind", "compute", f.path, "--name", "all"}, flags...)...)
	return n
}

// run creates a Deployment, and waits until it is available.
func (n *tenant) run(name, labels, spec string) string {
	n.T.Helper()
	n.Post(deployments, kit.Deployment(name, image, labels, spec)).OK()
	n.Await(deployments+"/"+name, available, "1")
	return deployments + "/" + name
}

// awaitWarning waits for an event about the named object, whose reason and message have the texts.
func (n *tenant) awaitWarning(name string, texts ...string) {
	n.T.Helper()
	kit.Eventually(n.T, func() error {
		list := n.Get("/api/v1/events?fieldSelector=type=Warning,involvedObject.name=" + name).OK()
		all := list.Field(".items[*].reason") + " " + list.Field(".items[*].message")
		if slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
			return fmt.Errorf("want %q in the warnings about %s: %s", texts, name, all)
		}
		return nil
	})
}

// copiesOf lists the target's copies of a tenant's namespace default.
func (g *target) copiesOf(n *tenant) *kit.Response {
	return g.cluster.Get(kit.Namespaces + "?labelSelector=" + url.QueryEscape(labels.Set{
		v1alpha1.AgentLabel: g.agentName, v1alpha1.ClusterLabel: n.id, v1alpha1.NameHashLabel: rules.Hash("default"),
	}.String())).OK()
}

// place waits for that copy, and returns a URL of the tenant's namespace default as it is in the cluster.
func (g *target) place(n *tenant, original string) string {
	n.T.Helper()
	var name string
	kit.Eventually(n.T, func() error {
		if name = g.copiesOf(n).Field(kit.Names); name == "" {
			return fmt.Errorf("%s has no copy of the namespace: %s", g.name, n.Get(namespace))
		}
		return nil
	})
	return strings.Replace(original, "/namespaces/default", "/namespaces/"+name, 1)
}

// awaitLeft does not wait for the cluster to finish the deletion of the namespace, which takes it seconds.
func (g *target) awaitLeft(n *tenant) {
	n.T.Helper()
	kit.Eventually(n.T, func() error {
		if g.copiesOf(n).Field(".items[*].status.phase") == "Active" {
			return fmt.Errorf("%s still has a copy of %s", g.name, n.Get(namespace))
		}
		return nil
	})
}

func service(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {ports: [{port: 80}], %s}}", name, spec)
}

func secret(name, password string) string {
	return fmt.Sprintf("{metadata: {name: %s}, data: {password: %s}}", name, password)
}
