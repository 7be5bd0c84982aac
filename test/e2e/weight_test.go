package e2e

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/component-base/metrics/legacyregistry"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func metric(t *testing.T, server *kit.Process, name string) float64 {
	t.Helper()
	return server.Master.Get("/metrics").Figure(name)
}

// call is one request that must succeed.
type call struct{ method, url, body string }

// forTenants makes each tenant's calls in order, for several tenants at a time.
func forTenants(t *testing.T, server *kit.Process, from, to int, calls func(name string) []call) {
	t.Helper()
	var tenants errgroup.Group
	tenants.SetLimit(8)
	client := server.Admin.At("/clusters/root")
	for i := from; i < to; i++ {
		all, bodies := calls(fmt.Sprint("t", i)), map[string][]byte{}
		for _, c := range all {
			if c.body != "" {
				bodies[c.body] = kit.JSON(t, c.body)
			}
		}
		tenants.Go(func() error {
			for _, c := range all {
				if answer, err := client.Try(c.method, c.url, "application/json", bodies[c.body]); err != nil || answer.Code/100 != 2 {
					return fmt.Errorf("%v: %w", answer, err)
				}
			}
			return nil
		})
	}
	kit.Must(t, tenants.Wait())
}

// use creates a workspace, binds Gadgets in it, and writes and reads one.
func use(name string) []call {
	return []call{
		{http.MethodPost, kit.Workspaces, kit.Workspace(name, "")},
		{http.MethodPost, ":" + name + kit.Bindings, kit.Binding("gadgets", "root", "gadgets")},
		{http.MethodPost, ":" + name + kit.Gadgets, kit.Gadget("name: a")},
		{http.MethodGet, ":" + name + kit.Gadgets, ""},
		{http.MethodGet, ":" + name + "/apis", ""},
	}
}

// The profile counts goroutines more steadily than /metrics, which starts a varying number of its own.
const goroutineProfile, goroutineTotal = "/debug/pprof/goroutine?debug=1", "goroutine profile: total"

// settledGoroutines returns the least of several readings, since a request's own goroutines take a moment to end.
func settledGoroutines(t *testing.T, server *kit.Process) float64 {
	t.Helper()
	kit.Eventually(t, func() error { // the audit log starts one when it is first written
		log, err := os.Stat(filepath.Join(server.Directory, "audit.log"))
		if err == nil && log.Size() == 0 {
			err = errors.New("the audit log is empty")
		}
		return err
	})
	least := math.Inf(1)
	for range 20 {
		least = min(least, server.Master.Get(goroutineProfile).Figure(goroutineTotal))
	}
	return least
}

func awaitGoroutines(t *testing.T, server *kit.Process, baseline float64) {
	t.Helper()
	kit.Eventually(t, func() error {
		if profile := server.Master.Get(goroutineProfile); profile.Figure(goroutineTotal) > baseline {
			return fmt.Errorf("there were %v goroutines, and now:\n%s", baseline, profile.Body)
		}
		return nil
	})
}

func TestThousandTenantsCostNoMoreThanTen(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	kit.ExportGadgets(server.Admin)
	forTenants(t, server, 0, 10, use)
	series := func() int { return strings.Count(string(server.Master.Get("/metrics").Body), "\n") }
	goroutines, compiles := settledGoroutines(t, server), metric(t, server, "coppice_schema_compiles_total")
	lines := series()

	forTenants(t, server, 10, 1000, use)
	awaitGoroutines(t, server, goroutines)
	t.Logf("there were %v goroutines with 10 tenants, and %v with 1,000", goroutines, settledGoroutines(t, server))
	if now := metric(t, server, "coppice_schema_compiles_total"); now != compiles || series() != lines {
		t.Errorf("compiles went from %v to %v, and lines of metrics from %d to %d", compiles, now, lines, series())
	}
}

// Nobody reads the libraries' own registry, but a series in it would stay in memory for ever.
func TestLibrariesKeepNoSeriesForATenantsNames(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const url = "/apis/example.io/v1/tenantchosens"
	ws.Create(kit.CRD("TenantChosen", "Cluster", "")).OK()
	watch := ws.Watch(url + "?watch=1")
	ws.Post(url, "{apiVersion: example.io/v1, kind: TenantChosen, metadata: {name: a}}").OK()
	watch.Want("ADDED", "a")
	ws.Patch(url+"/a", "{spec: {}}").OK()
	ws.Delete(url).OK()
	families, err := legacyregistry.DefaultGatherer.Gather()
	kit.Must(t, err)
	for _, family := range families {
		if strings.Contains(strings.ToLower(family.String()), "tenantchosen") {
			t.Errorf("%s has a series for the tenant's resource", family.GetName())
		}
	}
}

func TestEqualCRDsAreCompiledOnce(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	install := func(name string) []call {
		return []call{
			{http.MethodPost, kit.Workspaces, kit.Workspace(name, "")},
			{http.MethodPost, ":" + name + kit.CRDs, kit.CRD("Gadget", "Namespaced", "")},
			{http.MethodPost, ":" + name + kit.Gadgets, kit.Gadget("name: a")},
		}
	}
	forTenants(t, server, 0, 1, install)
	compiles := metric(t, server, "coppice_schema_compiles_total")
	forTenants(t, server, 1, 20, install)
	if metric(t, server, "coppice_schema_compiles_total") != compiles {
		t.Error("a schema was compiled again for another workspace")
	}
}

// TestDeletionReturnsWhatCreationTook compacts every second, since until then
// etcd and the broadcaster keep a workspace's history, and the cache what was asked about it.
func TestDeletionReturnsWhatCreationTook(t *testing.T) {
	t.Parallel()
	flags := []string{"--etcd-compaction-interval=1s", "--deleted-workspace-retention=0"}
	r, embedded := newRig(t, flags...), kit.StartProcess(t, flags...)
	for server, rounds := range map[*kit.Process]int{r.Process: 100, embedded: 1000} {
		kit.ExportGadgets(server.Admin)
		round := func(name string) []call {
			return append(use(name), call{http.MethodDelete, kit.Workspaces + "/" + name, ""})
		}
		rest := func() {
			server.Admin.Await(kit.Workspaces, kit.Names, "")
			kit.Eventually(t, func() error {
				// Each reading itself uses a few entries.
				if history, cached := metric(t, server, "coppice_store_history_bytes"),
					metric(t, server, "coppice_cache_entries"); history > 0 || cached > 3 {
					return fmt.Errorf("the history has %v bytes, and the cache %v entries", history, cached)
				}
				return nil
			})
		}
		heap := func() float64 {
			server.Master.Get("/debug/pprof/heap?gc=1").OK() // pools outlast one collection
			return server.Master.Get("/debug/pprof/heap?gc=1&debug=1").Figure("# HeapAlloc =")
		}
		keys := r.baseline()
		forTenants(t, server, 0, 50, round) // what is built on first use is part of the baseline
		rest()
		goroutines, before := settledGoroutines(t, server), heap()

		forTenants(t, server, 50, 50+rounds, round)
		rest()
		awaitGoroutines(t, server, goroutines)
		kit.Eventually(t, func() error {
			if after := heap(); after > before*1.05 {
				return fmt.Errorf("the heap went from %.0f to %.0f bytes", before, after)
			}
			return nil
		})
		t.Logf("after %d rounds there are %v goroutines again, and the heap went from %.0f to %.0f bytes",
			rounds, goroutines, before, heap())
		if left := r.added(keys); len(left) > 0 {
			t.Errorf("keys are left: %v", left)
		}
	}
}
