package bench

import (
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
)

var (
	tenants   = flag.Int("tenants", 100000, "how many tenants BenchmarkScale grows to")
	chartFile = flag.String("chart", "", "SVG `file` into which BenchmarkScale draws")
)

const (
	// perOrganisation is the number of tenants under one parent.
	perOrganisation = 100
	// restTime is how long the server is left alone before its memory is read, and then for how long its CPU is measured.
	restTime = 10 * time.Second
	// churn is the number of workspaces that are created and deleted at each size.
	churn = 1000
)

// stage is the figures of one size. Times are medians in milliseconds, and sizes are in MiB.
type stage struct {
	tenants                 int
	workspace, binding, crd float64
	traffic
	created, deleted, coldGets      float64
	anonymous, resident, peak, file float64
	cpuPercent, goroutines, series  float64
	restart                         float64
	backup, backupFile, restore     float64
}

// BenchmarkScale grows one server, and takes every figure at each size. A tenant has a ConfigMap, a binding and a Gadget.
func BenchmarkScale(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("it reads the server's memory from /proc")
	}
	// A server that came back on another port would rewrite every workspace's URL.
	server := kit.StartProcess(b, "--secure-port", fmt.Sprint(kit.FreePort(b)))
	server.Admin.Post(kit.Workspaces, kit.Workspace("provider", "")).OK()
	kit.ExportGadgets(server.Admin.In("root:provider"))
	var stages []stage
	present := 0
	for _, size := range []int{1000, 10000, 30000, 100000} {
		size = min(size, *tenants)
		if size > present {
			addTenants(b, server.Admin, present, size)
			present, stages = size, append(stages, measureStage(b, server, size))
		}
	}
	for _, row := range stageRows {
		line := fmt.Sprintf("%-42s", row.name)
		for _, s := range stages {
			line += fmt.Sprintf("%10.1f", row.figure(s))
		}
		fmt.Println(line) // a benchmark's log is cut after ten lines
	}
	if *chartFile != "" {
		kit.Must(b, os.WriteFile(*chartFile, []byte(drawChart(stages)), 0o644)) //nolint:gosec // It is part of the manual.
	}
	b.ReportMetric(0, "ns/op")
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
		{"Goroutines", func(s stage) float64 { return s.goroutines }},
		{"Metric series", func(s stage) float64 { return s.series }},
		{"Workspaces created a second", func(s stage) float64 { return s.created }},
		{"Workspaces deleted a second", func(s stage) float64 { return s.deleted }},
		{"Creates a second", func(s stage) float64 { return s.creates }},
		{"Applies a second", func(s stage) float64 { return s.applies }},
		{"Gets a second", func(s stage) float64 { return s.gets }},
		{"Gets a second, each from a cold tenant", func(s stage) float64 { return s.coldGets }},
		{"Large list, ms", func(s stage) float64 { return s.list }},
		{"Restart after kill -9, s", func(s stage) float64 { return s.restart / 1000 }},
		{"Backup, s", func(s stage) float64 { return s.backup / 1000 }},
		{"Its file, MiB", func(s stage) float64 { return s.backupFile }},
		{"Restore, s", func(s stage) float64 { return s.restore / 1000 }},
	}...)
)

func tenantPath(i int) string { return fmt.Sprintf("root:org%d:t%d", i/perOrganisation, i) }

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
	first := from / perOrganisation
	inParallel(b, (to+perOrganisation-1)/perOrganisation-first, func(i int) error {
		return createWorkspace(root, fmt.Sprint("root:org", first+i))
	})
	inParallel(b, to-from, func(i int) error {
		err := createWorkspace(root, tenantPath(from+i))
		for _, object := range content {
			if err == nil {
				err = expect(root.In(tenantPath(from+i)), http.MethodPost, object.url, object.body, "")
			}
		}
		return err
	})
}

// measureStage leaves the server with the tenants that it had.
func measureStage(b *testing.B, server *kit.Process, size int) stage {
	s := stage{tenants: size}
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
	s.measureBackup(b, server)
	return s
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

func (s *stage) measureRest(b *testing.B, server *kit.Process) {
	metrics := func() *kit.Response { return server.Master.Get("/metrics").OK() }
	time.Sleep(restTime)
	before := metrics().Figure("process_cpu_seconds_total")
	time.Sleep(restTime)
	now := metrics()
	s.cpuPercent = 100 * (now.Figure("process_cpu_seconds_total") - before) / restTime.Seconds()
	s.goroutines, s.series = now.Figure("go_goroutines"), float64(strings.Count(string(now.Body), "\n")-
		strings.Count(string(now.Body), "\n#")-1)
	s.anonymous, s.resident, s.peak = server.MemoryMiB("RssAnon"), server.MemoryMiB("VmRSS"), server.MemoryMiB("VmHWM")
	s.file = fileMiB(b, server.Directory, "etcd-server", "member", "snap", "db")
}
