package bench

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/watch"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// BenchmarkWorkspaceObjects declares 100 workspaces with ten ConfigMaps each in a real kube-apiserver, the
// ConfigMaps first. It times from the first create until all are Ready, and then counts the operator's requests at rest.
func BenchmarkWorkspaceObjects(b *testing.B) {
	const (
		workspaces, each = 100, 10
		objects          = "/apis/operator.kcp.io/v1alpha1/namespaces/default/workspaceobjects"
		rest             = 20 * time.Second
	)
	host := kit.NewClient(b, kit.StartKubeAPIServer(b))
	crd, err := os.ReadFile(filepath.Join(kit.Root(), "deploy", "chart", "definitions", "operator.kcp.io_workspaceobjects.yaml"))
	kit.Must(b, err)
	host.Post(kit.CRDs, string(crd)).OK()
	host.AwaitCode(objects, http.StatusOK)
	access, err := os.ReadFile(kit.StartProcess(b).Kubeconfig)
	kit.Must(b, err)
	host.AwaitCode(kit.Namespaces+"/default", http.StatusOK)
	host.Post("/api/v1/namespaces/default/secrets", fmt.Sprintf(`{metadata: {name: access}, stringData: {kubeconfig: %q}}`, access)).OK()

	metrics := fmt.Sprint("127.0.0.1:", kit.FreePort(b))
	operator := kit.Coppice(b, "operator", "--kubeconfig", coppicetest.Kubeconfig(b, host.Config),
		"--controllers", "workspaceobject", "--metrics-bind-address", metrics)
	var log bytes.Buffer
	operator.Stderr = &log
	kit.Must(b, operator.Start())
	b.Cleanup(func() {
		_ = operator.Wait()
		if b.Failed() { // the benchmark's context has killed it
			b.Logf("the operator's log:\n%.20000s", &log)
		}
	})
	kit.AwaitListener(b, metrics)

	var bodies [][]byte
	declare := func(name, path, manifest string) {
		bodies = append(bodies, kit.JSON(b, fmt.Sprintf(`{apiVersion: operator.kcp.io/v1alpha1, kind: WorkspaceObject, metadata: {name: %s},
  spec: {rootShard: {kubeconfigSecretRef: {name: access}}, workspace: {path: %q}, manifest: %s}}`, name, path, manifest)))
	}
	for i := range workspaces * each {
		declare(fmt.Sprint("c", i), fmt.Sprint("root:w", i/each), kit.ConfigMap(fmt.Sprintf("name: c%d, namespace: default", i%each)))
	}
	for i := range workspaces {
		declare(fmt.Sprint("w", i), "root", kit.Workspace(fmt.Sprint("w", i), ""))
	}
	// kube-apiserver ends a watch that falls behind.
	deadline, cancel := context.WithTimeout(b.Context(), 5*time.Minute)
	defer cancel()
	resource := dynamic.NewForConfigOrDie(host.Config).Resource(v1alpha1.SchemeGroupVersion.WithResource("workspaceobjects"))
	changes, err := watch.NewRetryWatcherWithContext(deadline, host.Get(objects).Field(".metadata.resourceVersion"),
		&cache.ListWatch{WatchFuncWithContext: resource.Watch})
	kit.Must(b, err)
	defer changes.Stop()

	start := time.Now()
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() error {
			for i := worker; i < len(bodies); i += workers {
				if answer, err := host.Try(http.MethodPost, objects, "application/json", bodies[i]); err != nil {
					return err
				} else if answer.Code != http.StatusCreated {
					return fmt.Errorf("%s", answer)
				}
			}
			return nil
		})
	}
	for ready := sets.New[string](); ready.Len() < len(bodies); {
		change := <-changes.ResultChan()
		obj, ok := change.Object.(*unstructured.Unstructured)
		if !ok {
			b.Fatalf("the watch ended with %d ready: %v, %v", ready.Len(), change.Object, group.Wait())
		}
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		for _, item := range conditions {
			if condition := item.(map[string]any); condition["type"] == v1alpha1.Ready && condition["status"] == "True" {
				ready.Insert(obj.GetName())
			}
		}
	}
	b.ReportMetric(time.Since(start).Seconds(), "s/ready")
	kit.Must(b, group.Wait())

	// The periodic checks, one read for each object, begin a minute after it has become ready.
	time.Sleep(2 * time.Second)
	before := kit.MetricSum(b, metrics, "rest_client_requests_total")
	time.Sleep(rest)
	b.ReportMetric(before, "requests")
	b.ReportMetric(kit.MetricSum(b, metrics, "rest_client_requests_total")-before, "requests/20s-at-rest")
	b.ReportMetric(0, "ns/op")
}
