package bench

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var placedNamespaces = flag.Int("namespaces", 1000, "how many namespaces BenchmarkWorkloads places")

// BenchmarkWorkloads places namespaces with a Deployment and a Service each on one cluster, and then drains that to a second.
func BenchmarkWorkloads(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("it reads the agents' memory from /proc")
	}
	const perTenant, provider = 10, "root:clusters"
	count, server := *placedNamespaces, kit.StartProcess(b)
	root, coppice := server.Admin, kit.NewCoppiceCommand(b, server.Kubeconfig)
	root.Post(kit.Workspaces, kit.Workspace("clusters", "")).OK()
	addTarget := func(name string) *kit.Agent {
		kubeconfig := filepath.Join(b.TempDir(), "kubeconfig")
		coppice.Run("", "workload", "sync", name, "-w", "clusters", "--kubeconfig-only", "-o", kubeconfig)
		agent := kit.StartAgent(b, "--kubeconfig", coppicetest.Kubeconfig(b, kit.StartCluster(b, name)), "--kcp-kubeconfig", kubeconfig,
			"--sync-target", name, "--namespace", "default")
		root.In(provider).Await(kit.SyncTargets+"/"+name, kit.Condition("Ready", "status"), "True")
		return agent
	}
	east := addTarget("east")

	tenants := (count + perTenant - 1) / perTenant
	addOrganisations(b, root, 0, tenants)
	post := func(i int, url, manifest string) error {
		return expect(root.In(tenantPath(i%tenants)), http.MethodPost, url, kit.JSON(b, manifest), "")
	}
	inParallel(b, tenants, func(i int) error {
		return errors.Join(createWorkspace(root, tenantPath(i)), post(i, kit.Bindings, kit.Binding("kubernetes", provider, "kubernetes")))
	})
	inParallel(b, count, func(i int) error {
		in := fmt.Sprint("/v1/namespaces/n", i)
		return errors.Join(
			post(i, kit.Namespaces, fmt.Sprintf("{metadata: {name: n%d, labels: {placed: 'true'}}}", i)),
			post(i, "/apis/apps"+in+"/deployments", kit.Deployment("web", "web", "", "")),
			post(i, "/api"+in+"/services", "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {clusterIP: None}}"))
	})

	start := time.Now()
	inParallel(b, tenants, func(i int) error {
		return post(i, kit.Placements, kit.Placement("all", provider, "namespaceSelector: {matchLabels: {placed: 'true'}}"))
	})
	awaitAvailable := func(target string) {
		view := root.At("/services/syncer/" + provider + "/" + target + "/clusters/*")
		for last, since := 0, time.Now(); last < count; time.Sleep(2 * time.Second) {
			if now := bytes.Count(view.Get("/apis/apps/v1/deployments").OK().Body, []byte(`"availableReplicas":1`)); now > last {
				last, since = now, time.Now()
			} else if time.Since(since) > 5*kit.Patience {
				b.Fatalf("only %d Deployments are available", now)
			}
		}
	}
	awaitAvailable("east")
	b.ReportMetric(time.Since(start).Seconds(), "s/placed")

	west := addTarget("west")
	start = time.Now()
	coppice.Run("", "workload", "drain", "east", "-w", "clusters")
	b.ReportMetric(time.Since(start).Seconds(), "s/drained")
	awaitAvailable("west")
	for name, agent := range map[string]*kit.Agent{"east": east, "west": west} {
		b.ReportMetric(agent.MemoryMiB("VmHWM"), "MiB-peak-"+name)
		b.ReportMetric(agent.MemoryMiB("RssAnon"), "MiB-anonymous-"+name)
	}
	b.ReportMetric(0, "ns/op")
}
