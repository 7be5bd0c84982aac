// Package bench measures a server in a process of its own, from the outside,
// over TLS, as a user whom RBAC lets in. Run it with "make bench".
package bench

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-dev/coppice/internal/cli"
	kit "github.com/coppice-dev/coppice/internal/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

const (
	samples = 101
	fleet   = 2000
	workers = 16
)

// reportMedian times each call of step.
func reportMedian(b *testing.B, unit string, count int, step func(name string)) {
	times := make([]time.Duration, count)
	for i := range times {
		start := time.Now()
		step(fmt.Sprint("s", i))
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(times[count/2])/float64(time.Millisecond), unit)
}

// inParallel fails the benchmark unless each call succeeds.
func inParallel(b *testing.B, count int, call func(i int) error) {
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range count {
		group.Go(func() error { return call(i) })
	}
	kit.Must(b, group.Wait())
}

// expect returns an error unless the answer is a success that has the text.
func expect(client *kit.Client, method, url string, body []byte, text string) error {
	answer, err := client.Try(method, url, "application/json", body)
	if err == nil && (answer.Code/100 != 2 || !strings.Contains(string(answer.Body), text)) {
		err = fmt.Errorf("want %q from %s", text, answer)
	}
	return err
}

func BenchmarkStartToFirstWrite(b *testing.B) {
	reportMedian(b, "ms/start", 5, func(string) { kit.StartProcess(b).Admin.Post(kit.ConfigMaps, kit.ConfigMap("name: first")).OK() })
}

// BenchmarkUsable times from a create until the new workspace or API has stored an object.
func BenchmarkUsable(b *testing.B) {
	root := kit.StartProcess(b).Admin
	kit.ExportGadgets(root)
	reportMedian(b, "ms/workspace", samples, func(name string) {
		root.Post(kit.Workspaces, kit.Workspace(name, "")).OK()
		root.In("root:"+name).Post(kit.ConfigMaps, kit.ConfigMap("name: a")).OK()
	})
	reportMedian(b, "ms/binding", samples, func(name string) {
		root.In("root:"+name).Post(kit.Bindings, kit.Binding("gadgets", "root", "gadgets")).OK()
		root.In("root:"+name).Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	})
	reportMedian(b, "ms/crd", samples, func(name string) {
		// The property's name makes each schema a new one to compile.
		root.In("root:"+name).Post(kit.CRDs, kit.CRD("Thing", "Cluster", name+": {type: string}")).OK()
		root.In("root:"+name).Post("/apis/example.io/v1/things", "{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}}").OK()
	})
}

// BenchmarkFleet creates many workspaces, and deletes them until the last is gone.
func BenchmarkFleet(b *testing.B) {
	root := kit.StartProcess(b).Admin
	each := func(method string, request func(name string) (url string, body []byte)) {
		inParallel(b, fleet, func(i int) error {
			url, body := request(fmt.Sprint("t", i))
			return expect(root, method, url, body, "")
		})
	}
	start := time.Now()
	each(http.MethodPost, func(name string) (string, []byte) { return kit.Workspaces, kit.JSON(b, kit.Workspace(name, "")) })
	b.ReportMetric(fleet/time.Since(start).Seconds(), "created/s")

	start = time.Now()
	each(http.MethodDelete, func(name string) (string, []byte) { return kit.Workspaces + "/" + name, nil })
	root.Await(kit.Workspaces+"?limit=1", kit.Names, "")
	b.ReportMetric(fleet/time.Since(start).Seconds(), "deleted/s")
	b.ReportMetric(0, "ns/op")
}
