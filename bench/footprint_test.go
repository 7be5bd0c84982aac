package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/testkit"
)

// BenchmarkFootprint measures what tenants cost at rest, once their history has been compacted.
func BenchmarkFootprint(b *testing.B) {
	const tenants = 20000
	server := kit.StartProcess(b, "--etcd-compaction-interval", "1s")
	newProvider(server.Admin, "provider")
	atRest := func() (stored, heap float64) {
		kit.Eventually(b, func() error {
			if history := server.Master.Get("/metrics").Figure("coppice_store_history_bytes"); history > 0 {
				return fmt.Errorf("the history has %v bytes", history)
			}
			return nil
		})
		file, err := os.Stat(filepath.Join(server.Directory, "etcd-server", "member", "snap", "db"))
		kit.Must(b, err)
		return float64(file.Size()), server.Master.Get("/debug/pprof/heap?gc=1&debug=1").Figure("# HeapAlloc =")
	}
	storedBefore, heapBefore := atRest()
	addConsumers(b, server.Admin, "provider", tenants)
	stored, heap := atRest()
	b.ReportMetric((stored-storedBefore)/tenants/1024, "KiB-stored/tenant")
	b.ReportMetric((heap-heapBefore)/tenants/1024, "KiB-heap/tenant")

	server.Kill()
	start := time.Now()
	server.Restart()
	consumerOf(server.Admin, "provider", tenants-1).Get(kit.Gadgets + "/a").OK()
	b.ReportMetric(time.Since(start).Seconds(), "s/restart")
	b.ReportMetric(0, "ns/op")
}
