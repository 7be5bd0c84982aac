package bench

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var storedMiB = flag.Int("stored", 1024, "MiB that BenchmarkSlowReaders stores")

// twoUsers returns their homes.
func twoUsers(b *testing.B, flags ...string) (server *kit.Process, busy, neighbour *kit.Client) {
	server = kit.StartProcess(b, append(flags, kit.Users(b, "busy", "neighbour"))...)
	b.ReportMetric(0, "ns/op")
	return server, server.Home("busy"), server.Home("neighbour")
}

// medianCreate has the client create objects, with short pauses, as a person's tools would.
func medianCreate(c *kit.Client) float64 {
	const pause = 10 * time.Millisecond
	times := make([]float64, samples)
	for i := range times {
		time.Sleep(pause)
		times[i] = medianTime(1, func(string) { c.Post(kit.ConfigMaps, kit.ConfigMap("generateName: n-")).OK() })
	}
	slices.Sort(times)
	return times[len(times)/2]
}

// keepBusy repeats a step in that many goroutines, until stop is called.
func keepBusy(b *testing.B, count int, step func(ctx context.Context, i int) error) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var group errgroup.Group
	for i := range count {
		group.Go(func() error {
			for {
				if err := step(ctx, i); ctx.Err() != nil {
					return nil //nolint:nilerr // That is the end.
				} else if err != nil {
					return err
				}
			}
		})
	}
	return func() {
		cancel()
		kit.Must(b, group.Wait())
	}
}

// BenchmarkBusyTenant has one user keep 160 requests going, spread over its workspaces. It obeys Retry-After, as client-go does.
func BenchmarkBusyTenant(b *testing.B) {
	const clients = 160
	for _, load := range []struct{ name, url, body string }{
		{"CEL", "/apis/example.io/v1/things", costlyThing},
		{"writes", kit.ConfigMaps, fmt.Sprintf(`{"metadata": {"generateName": "c-"}, "data": {"text": %q}}`, strings.Repeat("x", 1000))},
	} {
		for _, workspaces := range []int{1, 40, 160} {
			b.Run(fmt.Sprint(load.name, "/", workspaces), func(b *testing.B) {
				_, busy, neighbour := twoUsers(b)
				var hosts []string
				for i := range workspaces {
					ws := busy.CreateChild(fmt.Sprint("w", i), "")
					ws.Post(kit.CRDs, costlyCRD).OK()
					hosts = append(hosts, ws.Config.Host)
				}
				client, err := rest.HTTPClientFor(busy.Config)
				kit.Must(b, err)
				quiet := medianCreate(neighbour)
				var served atomic.Int64
				stop := keepBusy(b, clients, func(ctx context.Context, i int) error {
					switch code, err := discard(ctx, client, http.MethodPost, hosts[i%workspaces]+load.url, load.body); {
					case code == http.StatusTooManyRequests:
						time.Sleep(time.Second)
					case code != http.StatusCreated:
						return fmt.Errorf("the busy user got %d: %w", code, err)
					default:
						served.Add(1)
					}
					return nil
				})
				medianCreate(neighbour) // while the server learns the cost
				loaded := medianCreate(neighbour)
				stop()
				b.ReportMetric(quiet, "ms/quiet")
				b.ReportMetric(loaded, "ms/busy")
				b.ReportMetric(loaded/quiet, "times")
				b.ReportMetric(float64(served.Load()), "served")
			})
		}
	}
}

// BenchmarkMassDeletion times the deletion of a neighbour's namespace, before and while one user's 1,000 workspaces go.
func BenchmarkMassDeletion(b *testing.B) {
	_, busy, neighbour := twoUsers(b)
	parent := busy.CreateChild("parent", "")
	inParallel(b, 1000, func(i int) error {
		return expect(parent, http.MethodPost, kit.Workspaces, kit.JSON(b, kit.Workspace(fmt.Sprint("w", i), "")), "")
	})
	deleteNamespace := func() float64 {
		neighbour.Post(kit.Namespaces, "{metadata: {name: a}}").OK()
		return medianTime(1, func(string) {
			neighbour.Delete(kit.Namespaces + "/a").OK()
			neighbour.AwaitCode(kit.Namespaces+"/a", http.StatusNotFound)
		})
	}
	b.ReportMetric(deleteNamespace(), "ms/quiet")
	start := time.Now()
	busy.Delete(kit.Workspaces + "/parent").OK()
	var times []float64
	for busy.Get(kit.Workspaces+"/parent").Code != http.StatusNotFound {
		times = append(times, deleteNamespace())
		time.Sleep(50 * time.Millisecond)
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2], "ms/busy")
	b.ReportMetric(times[len(times)-1], "ms/slowest")
	b.ReportMetric(time.Since(start).Seconds(), "s/all")
}

// BenchmarkSlowReaders has 50 clients list or watch all that one user has stored, at 1 MB a second each.
func BenchmarkSlowReaders(b *testing.B) {
	const readers, duration = 50, 30 * time.Second
	server, busy, neighbour := twoUsers(b, "--workspace-max-bytes=2Gi")
	object := fmt.Appendf(nil, `{"metadata": {"generateName": "c-"}, "data": {"text": %q}}`, strings.Repeat("x", 256<<10))
	inParallel(b, 4**storedMiB, func(int) error { return expect(busy, http.MethodPost, kit.ConfigMaps, object, "") })
	b.ReportMetric(server.MemoryMiB("RssAnon"), "MiB-stored")
	for _, query := range []struct{ name, text string }{{"lists", ""}, {"watches", "?watch=true"}} {
		var read atomic.Int64
		stop := keepBusy(b, readers, func(ctx context.Context, _ int) error {
			return readSlowly(ctx, busy.Config, kit.ConfigMaps+query.text, &read)
		})
		var peak, create float64
		for start := time.Now(); time.Since(start) < duration; {
			create = max(create, medianTime(5, func(string) { neighbour.Post(kit.ConfigMaps, kit.ConfigMap("generateName: n-")).OK() }))
			peak = max(peak, server.MemoryMiB("RssAnon"))
			time.Sleep(100 * time.Millisecond)
		}
		stop()
		b.ReportMetric(peak, "MiB-"+query.name)
		b.ReportMetric(create, "ms/create-"+query.name)
		b.ReportMetric(float64(read.Load())/duration.Seconds(), "MB/s-"+query.name)
	}
}

// readSlowly counts the megabytes that it reads. A refusal is one way for the server to keep its memory, and no error.
func readSlowly(ctx context.Context, config *rest.Config, url string, read *atomic.Int64) error {
	config = kit.OwnConnection(config)
	config.DisableCompression = true
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusTooManyRequests {
		return fmt.Errorf("a reader got %s", response.Status)
	}
	for ctx.Err() == nil {
		time.Sleep(time.Second)
		if _, err := io.CopyN(io.Discard, response.Body, 1e6); err != nil {
			break
		}
		read.Add(1)
	}
	return nil
}
