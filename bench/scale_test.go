package bench

import (
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var (
	tenants   = flag.Int("tenants", 1000000, "how many tenants BenchmarkScale grows to")
	created   = flag.Int("created", 100000, "how many of those it creates through the API; it copies the others in the store")
	chartFile = flag.String("chart", "", "SVG `file` into which BenchmarkScale draws")
)

const (
	// perOrganisation is the number of tenants under one parent.
	perOrganisation = 100
	// fillStep is the number of tenants between two lines of progress.
	fillStep = 10000
	// restTime is how long the server is left alone before its memory is read, and then for how long its CPU is measured.
	restTime = 10 * time.Second
	// churn is the number of workspaces that are created and deleted at each size.
	churn = 1000
	// mostBackedUp is the largest size at which a backup is taken, restored and checked. Above it, a compaction is waited for instead.
	mostBackedUp = 100000
)

// stage is the figures of one size. Times are medians in milliseconds, and sizes are in MiB.
type stage struct {
	tenants                 int
	workspace, binding, crd float64
	traffic
	created, deleted, coldGets      float64
	anonymous, resident, peak, file float64
	cpuPercent, goroutines, series  float64
	compactingPercent               float64
	restart, providerList           float64
	backup, backupFile, restore     float64
}

// BenchmarkScale grows one server, and takes every figure at each size. A tenant has a ConfigMap, a binding and a Gadget.
func BenchmarkScale(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("it reads the server's memory from /proc")
	}
	server := kit.StartProcess(b, "--secure-port", fmt.Sprint(kit.FreePort(b)))
	server.Admin.Post(kit.Workspaces, kit.Workspace("provider", "")).OK()
	kit.ExportGadgets(server.Admin.In("root:provider"))
	var stages []stage
	present := 0
	for _, size := range []int{1000, 10000, 100000, 1000000} {
		size = min(size, *tenants)
		if size > present {
			for last := min(size, *created); present < last; present = min(present+fillStep, last) {
				addTenants(b, server.Admin, present, min(present+fillStep, last))
			}
			if present < size {
				copyTenants(b, server, present, size)
			}
			present, stages = size, append(stages, measureStage(b, server, size))
			reportStages(b, stages)
		}
	}
	b.ReportMetric(0, "ns/op")
}

// reportStages is called after each size, since the last takes long.
func reportStages(b *testing.B, stages []stage) {
	for _, row := range stageRows {
		line := fmt.Sprintf("%-46s", row.name)
		for _, s := range stages {
			line += fmt.Sprintf("%12.1f", row.figure(s))
		}
		fmt.Println(line) // a benchmark's log is cut after ten lines
	}
	if *chartFile != "" {
		kit.Must(b, os.WriteFile(*chartFile, []byte(drawChart(stages)), 0o644)) //nolint:gosec // It is part of the manual.
	}
}

// row is one figure across the stages.
type row struct {
	name   string
	figure func(stage) float64
}

var (
	latencyRows = []row{
		{"Workspace usable, ms", func(s stage) float64 { return s.workspace }},
		{"Binding usable, ms", func(s stage) float64 { return s.binding }},
		{"CRD usable, ms", func(s stage) float64 { return s.crd }},
		{"Write until seen on a watch, ms", func(s stage) float64 { return s.watch }},
	}
	memoryRows = []row{
		{"Anonymous memory at rest, MiB", func(s stage) float64 { return s.anonymous }},
		{"With the mapped files, MiB", func(s stage) float64 { return s.resident }},
		{"The database's file, MiB", func(s stage) float64 { return s.file }},
	}
	stageRows = append(append(append([]row{
		{"Tenants", func(s stage) float64 { return float64(s.tenants) }},
	}, latencyRows...), memoryRows...), []row{
		{"Peak with the mapped files, MiB", func(s stage) float64 { return s.peak }},
		{"CPU at rest, % of a core", func(s stage) float64 { return s.cpuPercent }},
		{"The same from the load on, with a compaction", func(s stage) float64 { return s.compactingPercent }},
		{"Goroutines", func(s stage) float64 { return s.goroutines }},
		{"Metric series", func(s stage) float64 { return s.series }},
		{"Workspaces created a second", func(s stage) float64 { return s.created }},
		{"Workspaces deleted a second", func(s stage) float64 { return s.deleted }},
		{"Creates a second", func(s stage) float64 { return s.creates }},
		{"Applies a second", func(s stage) float64 { return s.applies }},
		{"Gets a second", func(s stage) float64 { return s.gets }},
		{"Gets a second, each from a cold tenant", func(s stage) float64 { return s.coldGets }},
		{"Large list, ms", func(s stage) float64 { return s.list }},
		{"A provider's list of all tenants' objects, ms", func(s stage) float64 { return s.providerList }},
		{"Restart after kill -9, s", func(s stage) float64 { return s.restart / 1000 }},
		{"Backup, s", func(s stage) float64 { return s.backup / 1000 }},
		{"Its file, MiB", func(s stage) float64 { return s.backupFile }},
		{"Restore, s", func(s stage) float64 { return s.restore / 1000 }},
	}...)
)

// All organisations have names of one length, and so have all tenants.
func organisationName(tenant int) string { return fmt.Sprintf("org%05d", tenant/perOrganisation) }
func tenantName(i int) string            { return fmt.Sprintf("t%07d", i) }
func tenantPath(i int) string            { return "root:" + organisationName(i) + ":" + tenantName(i) }

// addOrganisations creates the parents that the tenants from one up to another lack.
func addOrganisations(b *testing.B, root *kit.Client, from, to int) {
	first := (from + perOrganisation - 1) / perOrganisation
	inParallel(b, (to+perOrganisation-1)/perOrganisation-first, func(i int) error {
		return createWorkspace(root, "root:"+organisationName((first+i)*perOrganisation))
	})
}

func createWorkspace(root *kit.Client, path string) error {
	cut := strings.LastIndex(path, ":")
	body := fmt.Appendf(nil,
		`{"apiVersion":"tenancy.kcp.io/v1alpha1","kind":"Workspace","metadata":{"name":%q},`+
			`"spec":{"type":{"name":"universal","path":"root"}}}`, path[cut+1:])
	return expect(root.In(path[:cut]), http.MethodPost, kit.Workspaces, body, `"phase":"Ready"`)
}

func addTenants(b *testing.B, root *kit.Client, from, to int) {
	content := []struct {
		url  string
		body []byte
	}{
		{kit.ConfigMaps, kit.JSON(b, `{metadata: {name: a}, data: {note: `+strings.Repeat("x", 700)+`}}`)},
		{kit.Bindings, kit.JSON(b, kit.Binding("gadgets", "root:provider", "gadgets"))}, {kit.Gadgets, gadget("a", 1)},
	}
	addOrganisations(b, root, from, to)
	perSecond := rate(b, to-from, func(i int) error {
		err := createWorkspace(root, tenantPath(from+i))
		for _, object := range content {
			if err == nil {
				err = expect(root.In(tenantPath(from+i)), http.MethodPost, object.url, object.body, "")
			}
		}
		return err
	})
	fmt.Printf("%d tenants, %.0f more a second\n", to, perSecond)
}

// measureStage leaves the server with the tenants that it had.
func measureStage(b *testing.B, server *kit.Process, size int) stage {
	s := stage{tenants: size}
	if size > mostBackedUp {
		s.compactingPercent = cpuPercent(server, kv.DefaultCompactEvery)
	}
	s.measureRest(b, server)

	server.Kill()
	s.restart = medianTime(1, func(string) {
		server.Restart()
		server.Admin.In(tenantPath(size - 1)).Get(kit.Gadgets + "/a").OK()
	})
	// Nothing is cached after the restart, and a step that is prime to the size visits no tenant twice.
	root := server.Admin
	s.coldGets = rate(b, min(size, 3*objects), func(i int) error {
		return expect(root.In(tenantPath(i*7919%size)), http.MethodGet, kit.Gadgets+"/a", nil, "Gadget")
	})
	s.providerList = measureProviderList(b, root.In("root:provider"), size)

	const scratch = "root:scratch"
	kit.Must(b, createWorkspace(root, scratch))
	s.workspace, s.binding, s.crd = measureUsable(root, scratch, "root:provider")
	s.traffic = measureTraffic(b, root.In(scratch+":s0"), "traffic")
	remove := func() {
		root.Delete(kit.Workspaces + "/scratch").OK()
		root.AwaitCode(kit.Workspaces+"/scratch", http.StatusNotFound)
	}
	remove()
	kit.Must(b, createWorkspace(root, scratch))
	s.created = rate(b, churn, func(i int) error { return createWorkspace(root, fmt.Sprint(scratch, ":t", i)) })
	s.deleted = churn * 1000 / medianTime(1, func(string) { remove() })
	if size <= mostBackedUp {
		s.measureBackup(b, server)
	}
	return s
}

// measureProviderList takes the median of three lists. The first finds the cache cold.
func measureProviderList(b *testing.B, provider *kit.Client, size int) float64 {
	view := virtualWorkspaceOf(provider).With("Accept-Encoding", "identity")
	return medianTime(3, func(string) {
		if got := bytes.Count(view.Get(allGadgets).OK().Body, []byte(`"name":"a"`)); got != size {
			b.Fatalf("the list has %d gadgets, want %d", got, size)
		}
	})
}

func (s *stage) measureBackup(b *testing.B, server *kit.Process) {
	directory := b.TempDir()
	file := filepath.Join(directory, "backup")
	run := func(args ...string) float64 {
		return medianTime(1, func(string) {
			if output, err := kit.Coppice(b, args...).CombinedOutput(); err != nil {
				b.Fatalf("coppice %s: %v\n%s", args[0], err, output)
			}
		})
	}
	s.backup = run("backup", "-o", file, "--kubeconfig", server.Kubeconfig)
	s.restore = run("restore", file, "--root-directory", filepath.Join(directory, "restored"))
	s.backupFile = fileMiB(b, file)
	kit.Check(b, file)
	kit.Must(b, os.RemoveAll(directory))
}

func fileMiB(b *testing.B, path ...string) float64 {
	file, err := os.Stat(filepath.Join(path...))
	kit.Must(b, err)
	return float64(file.Size()) / (1 << 20)
}

// cpuPercent returns the part of a core that the server uses while it is left alone.
func cpuPercent(server *kit.Process, during time.Duration) float64 {
	used := func() float64 { return server.Master.Get("/metrics").Figure("process_cpu_seconds_total") }
	before := used()
	time.Sleep(during)
	return 100 * (used() - before) / during.Seconds()
}

func (s *stage) measureRest(b *testing.B, server *kit.Process) {
	time.Sleep(restTime)
	s.cpuPercent = cpuPercent(server, restTime)
	now := server.Master.Get("/metrics").OK()
	s.goroutines, s.series = now.Figure("go_goroutines"), float64(strings.Count(string(now.Body), "\n")-
		strings.Count(string(now.Body), "\n#")-1)
	s.anonymous, s.resident, s.peak = server.MemoryMiB("RssAnon"), server.MemoryMiB("VmRSS"), server.MemoryMiB("VmHWM")
	s.file = fileMiB(b, server.Directory, "etcd-server", "member", "snap", "db")
}
