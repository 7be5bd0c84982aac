package connect

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/agent/rights"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestInACluster(t *testing.T) {
	t.Parallel()
	config := kit.StartKubeAPIServer(t)
	for name, test := range map[string]func(*testing.T, *rest.Config){
		"the manifest applies": testManifest,
		"the chart installs":   testChart,
		"roles are generated":  testGrant,
		"an admin is left be":  testUnmanaged,
		"the policy confines":  testPolicy,
		"the token is renewed": testRenewal,
	} {
		t.Run(name, func(t *testing.T) { test(t, config) })
	}
}

// installed is an agent whose manifest has been applied.
type installed struct {
	*provider
	name, namespace string
	// admin and agent are clients for the cluster.
	admin, agent *kit.Client
	kubectl      *kit.Command
	manifest     string
}

func install(t *testing.T, cluster *rest.Config, name string, flags ...string) *installed {
	t.Helper()
	i := &installed{provider: newProvider(t), name: name, namespace: "coppice-" + name, admin: kit.NewClient(t, cluster)}
	i.kubectl = kit.NewCommand(t, "kubectl", coppicetest.Kubeconfig(t, cluster))
	i.manifest, _ = i.connect(append(flags, "east", "--export", "gadgets", "--agent-name", name)...)
	i.kubectl.Run("", "apply", "--warnings-as-errors", "-f", i.manifest)
	i.logIn()
	return i
}

// logIn waits until the agent's roles and its policy are in force.
func (i *installed) logIn() {
	i.t.Helper()
	config := rest.AnonymousClientConfig(i.admin.Config)
	config.BearerToken = i.admin.Post(kit.Namespaces+"/"+i.namespace+"/serviceaccounts/"+rights.Account(i.name)+"/token", "{spec: {}}").
		OK().Field(".status.token")
	i.agent = kit.NewClient(i.t, config)
	kit.Eventually(i.t, func() error {
		response := i.agent.Post(kit.Namespaces+"?dryRun=All", "{metadata: {name: unlabelled}}")
		if response.Code != http.StatusUnprocessableEntity {
			return fmt.Errorf("the policy is not in force: %s", response)
		}
		return nil
	})
}

func testManifest(t *testing.T, cluster *rest.Config) {
	const image = "registry.example/coppice:1\n---\n# ${AGENT}"
	i := install(t, cluster, "123", "--image", image)
	i.admin.Get("/apis/apps/v1/namespaces/coppice-123/deployments/coppice-agent-123").OK().
		Has(".spec.replicas", "2").Has(".spec.template.spec.containers[0].image", image)
	i.admin.Get(kit.Namespaces+"/coppice-123").OK().Has(kit.Label("pod-security.kubernetes.io/enforce"), "restricted")
	i.agent.AwaitCode("/apis/syncagent.kcp.io/v1alpha1/publishedresources", http.StatusOK)

	var secret struct{ Data map[string][]byte }
	i.admin.Get(kit.Namespaces + "/coppice-123/secrets/123-kubeconfig").OK().Into(&secret)
	kit.NewClient(t, configOf(t, kit.WriteFile(t, "kubeconfig", string(secret.Data["kubeconfig"])))).Get(kit.Exports + "/gadgets").OK()
}

var chart = filepath.Join(kit.Root(), "deploy", "chart")

func testChart(t *testing.T, cluster *rest.Config) {
	i := &installed{provider: newProvider(t), name: "gadgets-syncagent", namespace: "charted", admin: kit.NewClient(t, cluster)}
	file, _ := i.connect("east", "--export", "gadgets", "--kubeconfig-only")
	helm := kit.NewCommand(t, "helm", coppicetest.Kubeconfig(t, cluster))
	args := []string{"agent", chart, "--namespace", i.namespace, "--create-namespace", "--set-file", "agent.kubeconfig=" + file,
		"--set", "operator.enabled=false,installCRDs=false,agent.enabled=true,agent.export=gadgets"}
	helm.Run("", append([]string{"install"}, args...)...)
	i.logIn()
	i.admin.Get("/apis/apps/v1/namespaces/charted/deployments").OK().Has(kit.Names, "coppice-agent-gadgets-syncagent")

	manager := i.manager()
	kit.Must(t, manager.Grant(t.Context(), []rights.Need{configMaps}))
	helm.Run("", append([]string{"upgrade"}, args...)...)
	i.admin.Get(i.role("kinds")).OK().Has(".rules[*].resources[*]", "configmaps")
}

func TestTheChartInstallsWhatTheManifestDoes(t *testing.T) {
	t.Parallel()
	p := newProvider(t)
	file, _ := p.connect("east", "--export", "gadgets", "--agent-namespace", "agents")
	manifest, err := os.ReadFile(file)
	kit.Must(t, err)
	want := objectsOf(t, string(manifest))
	got := objectsOf(t, kit.NewCommand(t, "helm", p.kubeconfig).Run("", "template", "agent", chart, "--namespace", "agents", "--set",
		"operator.enabled=false,agent.enabled=true,agent.export=gadgets,agent.existingSecret=gadgets-syncagent-kubeconfig"))
	delete(want, "Namespace agents")
	delete(want, "Secret gadgets-syncagent-kubeconfig")
	if len(got) < 10 || !equality.Semantic.DeepEqual(want, got) {
		t.Errorf("the chart's %d objects differ from the manifest's:\n%s", len(got), diff.Diff(want, got))
	}
}

// objectsOf leaves out the annotations, and the empty fields of a Go type.
func objectsOf(t *testing.T, text string) map[string]map[string]any {
	t.Helper()
	objects := map[string]map[string]any{}
	for documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var object unstructured.Unstructured
		err := documents.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		kit.Must(t, err)
		for _, field := range []string{"metadata.annotations", "spec.template.metadata.annotations", "spec.strategy", "status"} {
			unstructured.RemoveNestedField(object.Object, strings.Split(field, ".")...)
		}
		if object.Object != nil {
			objects[object.GetKind()+" "+object.GetName()] = object.Object
		}
	}
}
