package bench

import (
	"context"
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

const (
	flooders  = 200
	floodTime = 8 * time.Second
)

// The rule of costlyCRD takes 90,000 steps for costlyThing.
var (
	costlyCRD = kit.CRD("Thing", "Cluster",
		`numbers: {type: array, maxItems: 300, items: {type: integer},
    x-kubernetes-validations: [{rule: "self.all(a, self.all(b, a + b >= 0))"}]}`)
	costlyThing = `{"apiVersion": "example.io/v1", "kind": "Thing", "metadata": {"generateName": "t-"}, "spec": {"numbers": [` +
		strings.Repeat("1,", 299) + `1]}}`
)

// BenchmarkFlood has one workspace flooded by clients that ignore Retry-After, while its neighbour gets and creates in turn.
func BenchmarkFlood(b *testing.B) {
	configMap := fmt.Sprintf(`{"metadata": {"generateName": "c-"}, "data": {"text": %q}}`, strings.Repeat("x", 1000))
	b.Run("lists", func(b *testing.B) {
		flooded, neighbour := twoTenants(b)
		inParallel(b, 5000, func(int) error { return expect(flooded, http.MethodPost, kit.ConfigMaps, []byte(configMap), "") })
		flood(b, flooded, neighbour, http.MethodGet, kit.ConfigMaps, "")
	})
	b.Run("writes", func(b *testing.B) {
		flooded, neighbour := twoTenants(b)
		flood(b, flooded, neighbour, http.MethodPost, kit.ConfigMaps, configMap)
	})
	b.Run("CEL", func(b *testing.B) {
		flooded, neighbour := twoTenants(b)
		flooded.Post(kit.CRDs, costlyCRD).OK()
		flood(b, flooded, neighbour, http.MethodPost, "/apis/example.io/v1/things", costlyThing)
	})
}

// twoTenants returns clients that share no connection.
func twoTenants(b *testing.B) (first, second *kit.Client) {
	root := kit.StartProcess(b).Admin
	root.Post(kit.Workspaces, kit.Workspace("first", "")).OK()
	root.Post(kit.Workspaces, kit.Workspace("second", "")).OK()
	return kit.NewClient(b, kit.OwnConnection(root.In("root:first").Config)), root.In("root:second")
}

func flood(b *testing.B, flooded, neighbour *kit.Client, method, url, body string) {
	client, err := rest.HTTPClientFor(flooded.Config)
	kit.Must(b, err)
	flooded.Get(kit.Namespaces).OK()
	ctx, stop := context.WithTimeout(b.Context(), floodTime)
	defer stop()
	var served, refused atomic.Int64
	var group errgroup.Group
	for range flooders {
		group.Go(func() error {
			for {
				switch code, err := discard(ctx, client, method, flooded.Config.Host+url, body); {
				case ctx.Err() != nil:
					return nil //nolint:nilerr // That is the flood's end.
				case code == http.StatusTooManyRequests:
					refused.Add(1)
				case err == nil && code/100 == 2:
					served.Add(1)
				default:
					return fmt.Errorf("the flood got %d: %w", code, err)
				}
			}
		})
	}

	var gets, creates []time.Duration
	for i := 0; ctx.Err() == nil; i++ {
		start := time.Now()
		neighbour.Post(kit.ConfigMaps, kit.ConfigMap(fmt.Sprint("name: n", i))).OK()
		created := time.Now()
		neighbour.Get(fmt.Sprint(kit.ConfigMaps, "/n", i)).OK()
		creates, gets = append(creates, created.Sub(start)), append(gets, time.Since(created))
		time.Sleep(5 * time.Millisecond)
	}
	kit.Must(b, group.Wait())
	for unit, times := range map[string][]time.Duration{"ms/get-p99": gets, "ms/create-p99": creates} {
		slices.Sort(times)
		b.ReportMetric(float64(times[len(times)*99/100])/float64(time.Millisecond), unit)
	}
	b.ReportMetric(float64(served.Load()), "served")
	b.ReportMetric(float64(refused.Load()), "refused")
	b.ReportMetric(0, "ns/op")
}

// discard keeps nothing of the answer, so that the flood's own memory does not slow the neighbour's client.
func discard(ctx context.Context, client *http.Client, method, url, body string) (code int, _ error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}
