package bench

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var agentTenants = flag.Int("agent-tenants", 10000, "how many tenants BenchmarkAgent has")

// BenchmarkAgent has one agent between Coppice and a kube-apiserver, and gives each tenant one Database.
func BenchmarkAgent(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("it reads the agent's memory from /proc")
	}
	const databases = "/apis/example.io/v1/namespaces/default/databases"
	config := kit.StartKubeAPIServer(b)
	cluster, server := kit.NewClient(b, config), kit.StartProcess(b)
	definition, err := os.ReadFile(filepath.Join(kit.Root(), "deploy/chart/definitions/syncagent.kcp.io_publishedresources.yaml"))
	kit.Must(b, err)
	cluster.Post(kit.CRDs, string(definition)).OK()
	cluster.Post(kit.CRDs, kit.Example(b, "agent/crd.yaml")).OK()
	const published = "/apis/syncagent.kcp.io/v1alpha1/publishedresources"
	cluster.AwaitCode(published, http.StatusOK)
	cluster.Post(published, `{apiVersion: syncagent.kcp.io/v1alpha1, kind: PublishedResource, metadata: {name: databases},
	  spec: {resource: {apiGroup: example.io, kind: Database}, naming: {name: "{{ .Object.metadata.name }}"}}}`).OK()

	root, kubeconfig := server.Admin, filepath.Join(b.TempDir(), "kubeconfig")
	root.Post(kit.Workspaces, kit.Workspace("provider", "")).OK()
	kit.NewCoppiceCommand(b, server.Kubeconfig).
		Run("", "connect", "cluster", "--export", "databases", "-w", "provider", "--kubeconfig-only", "-o", kubeconfig)
	agent := kit.StartAgent(b, "--kubeconfig", coppicetest.Kubeconfig(b, config), "--kcp-kubeconfig", kubeconfig,
		"--apiexportendpointslice-ref", "databases", "--namespace", "default")
	cluster.Await(published+"/databases", kit.Condition("Ready", "status"), "True")

	count := *agentTenants
	binding := kit.JSON(b, kit.Binding("databases", "root:provider", "databases"))
	database := kit.JSON(b, kit.Example(b, "agent/database.yaml"))
	addOrganisations(b, root, 0, count)
	start := time.Now()
	inParallel(b, count, func(i int) error {
		err := createWorkspace(root, tenantPath(i))
		if err == nil {
			err = expect(root.In(tenantPath(i)), http.MethodPost, kit.Bindings, binding, "")
		}
		if err == nil {
			err = expect(root.In(tenantPath(i)), http.MethodPost, databases, database, "")
		}
		return err
	})
	awaitMetric := func(pattern string, least float64) {
		for last, since := -1.0, time.Now(); last < least; time.Sleep(200 * time.Millisecond) {
			if now := agent.Metric(pattern); now > last {
				last, since = now, time.Now()
			} else if time.Since(since) > kit.Patience {
				b.Fatalf("%s is stuck at %v", pattern, now)
			}
		}
	}
	awaitMetric(`objects.*state="copied"`, float64(count))
	agent.AwaitIdle(count)
	b.ReportMetric(time.Since(start).Seconds(), "s/all-created")
	b.ReportMetric(agent.MemoryMiB("VmHWM"), "MiB-peak")

	agent.Kill()
	start = time.Now()
	agent.Restart()
	awaitMetric("sync_duration_seconds_count", float64(count))
	agent.AwaitIdle(count)
	b.ReportMetric(time.Since(start).Seconds(), "s/restart")
	b.ReportMetric(agent.Writes(), "writes/restart")
	b.ReportMetric(agent.MemoryMiB("VmHWM"), "MiB-peak-restart")
	before := agent.Metric("requests_total")
	time.Sleep(restTime)
	b.ReportMetric(agent.Metric("requests_total")-before, "requests/10s-at-rest")

	// Each sample runs from the start of a write on one side until a watch on the other has shown it.
	tenant := root.In(tenantPath(0))
	copies := "/apis/example.io/v1/namespaces/" + tenant.Get(databases+"/orders").Field(kit.Annotation("kcp.io/cluster")) + "/databases"
	travel := func(from *kit.Client, path, patch string, to *kit.Client, collection, field string) float64 {
		events := to.Watch(collection + "?watch=true")
		return medianTime(samples, func(name string) {
			from.Patch(path, fmt.Sprintf(patch, name)).OK()
			for events.Next().Field(field) != name {
			}
		})
	}
	b.ReportMetric(travel(tenant, databases+"/orders", "{spec: {secretName: %s}}", cluster, copies, ".spec.secretName"), "ms/spec")
	b.ReportMetric(travel(cluster, copies+"/orders/status", "{status: {phase: %s}}", tenant, databases, ".status.phase"), "ms/status")

	// A related Secret takes a watch in each tenant's namespace.
	sent := agent.Metric(`requests_total.*side="service"`)
	cluster.Patch(published+"/databases",
		"{spec: {related: [{identifier: password, origin: service, kind: Secret, object: {reference: {path: spec.secretName}}}]}}").OK()
	awaitMetric(`requests_total.*side="service"`, sent+float64(count))
	awaitMetric("sync_duration_seconds_count", 2*float64(count))
	agent.AwaitIdle(count)
	b.ReportMetric(agent.MemoryMiB("VmHWM"), "MiB-peak-secrets")
	b.ReportMetric(0, "ns/op")
}
