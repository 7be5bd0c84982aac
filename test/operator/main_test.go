// Package operator tests the operator as the chart installs it, with the chart's rights alone, on a
// real kube-apiserver and kube-controller-manager. A stand-in for the kubelet runs pods as processes.
package operator

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

const (
	operatorNamespace = "coppice-system"
	operatorPod       = "coppice-operator-"
	// restricted has a namespace refuse any pod that runs as root or keeps a privilege.
	restricted = "pod-security.kubernetes.io/enforce: restricted"
)

// cluster is a host cluster in which the chart is installed.
type cluster struct {
	*kubelet
	config     *rest.Config
	kubeconfig string
	namespaces atomic.Int32
}

func startCluster(t *testing.T, values ...string) *cluster {
	t.Helper()
	config := kit.StartKubeAPIServer(t)
	c := &cluster{config: config, kubeconfig: coppicetest.Kubeconfig(t, config)}
	c.newNamespace(t, operatorNamespace, true)
	c.helm(t, "install", values...)

	kit.StartControllers(t, c.kubeconfig, "deployment,replicaset,statefulset,garbagecollector,namespace,serviceaccount")
	c.kubelet = startKubelet(t, config)
	c.awaitOperator(t)
	return c
}

func (c *cluster) helm(t *testing.T, verb string, values ...string) {
	t.Helper()
	args := []string{verb, "coppice", filepath.Join(kit.Root(), "deploy", "chart"), "--namespace", operatorNamespace}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	kit.NewCommand(t, "helm", c.kubeconfig).Run("", args...)
}

func (c *cluster) awaitOperator(t *testing.T) {
	t.Helper()
	kit.NewCommand(t, "kubectl", c.kubeconfig).Run("", "rollout", "status", "deployment/coppice-operator",
		"--namespace", operatorNamespace, "--timeout=2m")
	// The Lease may still be that of the pod before.
	kit.Eventually(t, func() error {
		if c.metric(t, "leader_election_master_status") == 0 {
			return errors.New("the operator is not the leader")
		}
		return nil
	})
}

// killOperator is kill -9. It spares the next process the wait for the Lease to expire.
func (c *cluster) killOperator(t *testing.T) {
	t.Helper()
	c.kill(t, operatorNamespace, operatorPod, func() {
		kit.NewClient(t, c.config).Delete("/apis/coordination.k8s.io/v1/namespaces/" + operatorNamespace + "/leases/coppice-operator").OK()
	})
	c.awaitOperator(t)
}

// metric adds up those series of the operator's that match the pattern.
func (c *cluster) metric(t *testing.T, pattern string) (sum float64) {
	t.Helper()
	kit.Eventually(t, func() error {
		addresses := c.addresses(operatorNamespace, operatorPod, 8080)
		if len(addresses) != 1 {
			return fmt.Errorf("the operator has %d pods", len(addresses))
		}
		sum = kit.MetricSum(t, addresses[0], pattern)
		return nil
	})
	return sum
}

// namespace is one test's part of the host cluster.
type namespace struct {
	*kit.Client
	t       *testing.T
	cluster *cluster
	name    string
}

// newNamespace makes up a name if it is given none. Its pods run only if they are to.
func (c *cluster) newNamespace(t *testing.T, name string, runPods bool) *namespace {
	t.Helper()
	if name == "" {
		name = fmt.Sprint("test-", c.namespaces.Add(1))
	}
	n := &namespace{kit.NewClient(t, c.config), t, c, name}
	n.Post(kit.Namespaces, fmt.Sprintf(`{metadata: {name: %s, labels: {%s, %s: "%t"}}}`, name, restricted, runLabel, runPods)).OK()
	return n
}

// url leads to a resource, or with a slash to an object.
func (n *namespace) url(rest string) string {
	resource, _, _ := strings.Cut(rest, "/")
	group := map[string]string{
		"secrets": "api/v1", "configmaps": "api/v1", "services": "api/v1", "pods": "api/v1",
		"persistentvolumeclaims": "api/v1", "events": "api/v1",
		"deployments": "apis/apps/v1", "statefulsets": "apis/apps/v1", "certificates": "apis/cert-manager.io/v1",
		"poddisruptionbudgets": "apis/policy/v1",
	}[resource]
	if group == "" {
		group = "apis/operator.kcp.io/v1alpha1"
	}
	return "/" + group + "/namespaces/" + n.name + "/" + rest
}

// create posts one of the operator's kinds. Its spec is YAML.
func (n *namespace) create(kind, name, spec string) *kit.Response {
	n.t.Helper()
	resource := strings.Replace(strings.ToLower(kind)+"s", "ys", "ies", 1)
	return n.Post(n.url(resource)+"?fieldValidation=Strict",
		fmt.Sprintf(`{apiVersion: operator.kcp.io/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}`, kind, name, spec))
}

func (n *namespace) kubectl(stdin string, args ...string) string {
	n.t.Helper()
	return kit.NewCommand(n.t, "kubectl", n.cluster.kubeconfig).Run(stdin, append(args, "--namespace", n.name)...)
}

// setSecret creates or replaces a Secret from keys and values in turn.
func (n *namespace) setSecret(name string, pairs ...string) {
	n.t.Helper()
	var data []string
	for i := 0; i < len(pairs); i += 2 {
		data = append(data, fmt.Sprintf("%s: %q", pairs[i], base64.StdEncoding.EncodeToString([]byte(pairs[i+1]))))
	}
	n.Do(http.MethodPatch, n.url("secrets/"+name)+"?fieldManager=test&force=true", "application/apply-patch+yaml",
		fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, data: {%s}}`, name, strings.Join(data, ", "))).OK()
}

// secret waits for a Secret, and returns one value.
func (n *namespace) secret(name, key string) []byte {
	n.t.Helper()
	n.AwaitCode(n.url("secrets/"+name), http.StatusOK)
	var secret struct{ Data map[string][]byte }
	n.Get(n.url("secrets/" + name)).OK().Into(&secret)
	return secret.Data[key]
}

// await waits for a condition that describes the object's present generation. What is wanted is its status and reason, as "True/InSync".
func (n *namespace) await(object, condition, want string) (response *kit.Response) {
	n.t.Helper()
	kit.Eventually(n.t, func() error {
		response = n.Get(n.url(object)).OK()
		got := response.Field(kit.Condition(condition, "status")) + "/" + response.Field(kit.Condition(condition, "reason"))
		generation := response.Field(".metadata.generation")
		if !strings.HasPrefix(got, want) || response.Field(kit.Condition(condition, "observedGeneration")) != generation ||
			response.Field(".status.observedGeneration") != generation {
			return fmt.Errorf("want %s %s of %s in generation %s, but its status is %s",
				condition, want, object, generation, response.Field(".status"))
		}
		return nil
	})
	return response
}

// remove deletes an object, and waits until it is gone.
func (n *namespace) remove(object string) {
	n.t.Helper()
	n.Delete(n.url(object)).OK()
	n.AwaitCode(n.url(object), http.StatusNotFound)
}

func (n *namespace) awaitEvent(object, reason string) {
	n.t.Helper()
	kit.Eventually(n.t, func() error {
		if n.Get(n.url("events")+"?fieldSelector=type=Warning,involvedObject.name="+object+",reason="+reason).OK().Field(kit.Names) == "" {
			return fmt.Errorf("%s has no warning %s", object, reason)
		}
		return nil
	})
}

func message(response *kit.Response, condition string) string {
	return response.Field(kit.Condition(condition, "message"))
}

// group runs parallel subtests of one cluster, and returns when all have ended.
func group[T any](t *testing.T, shared T, tests map[string]func(*testing.T, T)) {
	t.Run("group", func(t *testing.T) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, shared)
			})
		}
	})
}
