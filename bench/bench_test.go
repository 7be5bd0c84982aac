// Package bench measures a server in a process of its own, from the outside,
// over TLS, as a user whom RBAC lets in. Run it with "make bench".
package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

const (
	samples = 101
	workers = 16
)

// medianTime times each call of step, in milliseconds.
func medianTime(count int, step func(name string)) float64 {
	times := make([]time.Duration, count)
	for i := range times {
		start := time.Now()
		step(fmt.Sprint("s", i))
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return float64(times[count/2]) / float64(time.Millisecond)
}

func reportMedian(b *testing.B, unit string, count int, step func(name string)) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianTime(count, step), unit)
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

// measureUsable times from a create until the new workspace or API has stored an object. It leaves the workspaces s0, s1 and so on.
func measureUsable(root *kit.Client, parent, provider string) (workspace, binding, crd float64) {
	workspace = medianTime(samples, func(name string) {
		root.In(parent).Post(kit.Workspaces, kit.Workspace(name, "")).OK()
		root.In(parent+":"+name).Post(kit.ConfigMaps, kit.ConfigMap("name: a")).OK()
	})
	binding = medianTime(samples, func(name string) {
		root.In(parent+":"+name).Post(kit.Bindings, kit.Binding("gadgets", provider, "gadgets")).OK()
		root.In(parent+":"+name).Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	})
	crd = medianTime(samples, func(name string) {
		// The property's name makes each schema a new one to compile.
		root.In(parent+":"+name).Post(kit.CRDs, kit.CRD("Thing", "Cluster", name+": {type: string}")).OK()
		root.In(parent+":"+name).Post("/apis/example.io/v1/things", "{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}}").OK()
	})
	return workspace, binding, crd
}
