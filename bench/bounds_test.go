package bench

import (
	"flag"
	"fmt"
	"net/http"
	"testing"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var (
	openWatches = flag.Int("watches", 10000, "watches that BenchmarkOpenWatches opens")
	ownSchemas  = flag.Int("schemas", 5000, "tenants that BenchmarkDistinctSchemas makes")
	schemaCache = flag.String("schema-cache", "256Mi", "--cache-size in BenchmarkDistinctSchemas")
)

// BenchmarkOpenWatches measures the heap and the stacks of watches that have each been sent an event.
func BenchmarkOpenWatches(b *testing.B) {
	server := kit.StartProcess(b)
	root := server.Admin
	client, err := rest.HTTPClientFor(root.Config)
	kit.Must(b, err)
	memory := func() float64 {
		return server.LiveHeap() + server.Master.Get("/metrics").Figure("go_memstats_stack_inuse_bytes")
	}
	root.Get(kit.ConfigMaps).OK()
	before := memory()
	inParallel(b, *openWatches, func(int) error {
		request, err := http.NewRequestWithContext(b.Context(), http.MethodGet,
			root.Config.Host+kit.ConfigMaps+"?watch=true&allowWatchBookmarks=true", nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request) //nolint:bodyclose // It ends with the benchmark.
		if err != nil {
			return err
		} else if response.StatusCode != http.StatusOK {
			return fmt.Errorf("a watch got %s", response.Status)
		}
		_, err = response.Body.Read(make([]byte, 1))
		return err
	})
	b.ReportMetric((memory()-before)/float64(*openWatches)/1024, "KiB/watch")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkDistinctSchemas compares the cache's estimate with the heap that the
// tenants have added, and with what remains of that when the cache is empty after a restart.
func BenchmarkDistinctSchemas(b *testing.B) {
	server := kit.StartProcess(b, "--cache-size", *schemaCache)
	before := server.LiveHeap()
	for i := range *ownSchemas {
		kit.AddOwnSchema(server.Admin, fmt.Sprint("t", i))
	}
	const mebibyte = 1 << 20
	b.ReportMetric(server.Master.Get("/metrics").Figure("coppice_cache_bytes")/mebibyte, "MiB-estimated")
	b.ReportMetric((server.LiveHeap()-before)/mebibyte, "MiB-heap")
	server.Kill()
	server.Restart()
	b.ReportMetric((server.LiveHeap()-before)/mebibyte, "MiB-heap-cold")
	b.ReportMetric(0, "ns/op")
}
