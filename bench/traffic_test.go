package bench

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// objects are behind each rate, and in the large list.
const objects = 2000

// gadget is about 1 KB, gets a default and passes a CEL rule.
func gadget(name string, buttons int) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"example.io/v1","kind":"Gadget","metadata":{"name":%q},
"spec":{"buttons":%d,"parts":[{"name":"case"},{"name":%q}]}}`, name, buttons, strings.Repeat("x", 700))
}

// rate returns the calls a second that the workers manage.
func rate(b *testing.B, count int, call func(i int) error) float64 {
	start := time.Now()
	inParallel(b, count, call)
	return float64(count) / time.Since(start).Seconds()
}

// traffic is what object traffic measures: three rates a second, and two medians in milliseconds.
type traffic struct{ creates, applies, gets, list, watch float64 }

// measureTraffic works in a new namespace of a server or workspace that serves Gadgets.
func measureTraffic(b *testing.B, client *kit.Client, namespace string) (t traffic) {
	client.Post(kit.Namespaces, "{metadata: {name: "+namespace+"}}").OK()
	client = client.With("Accept-Encoding", "identity")
	gadgets := "/apis/example.io/v1/namespaces/" + namespace + "/gadgets"
	name := func(i int) string { return fmt.Sprint("g", i%objects) }
	t.creates = rate(b, objects, func(i int) error { return expect(client, http.MethodPost, gadgets, gadget(name(i), 1), name(i)) })
	t.gets = rate(b, 3*objects, func(i int) error { return expect(client, http.MethodGet, gadgets+"/"+name(i), nil, name(i)) })
	t.applies = rate(b, objects, func(i int) error {
		answer, err := client.Try(http.MethodPatch, gadgets+"/"+name(i)+"?fieldManager=bench&force=true",
			"application/apply-patch+yaml", gadget(name(i), 2))
		if err == nil && answer.Code != http.StatusOK {
			err = fmt.Errorf("an apply failed: %s", answer)
		}
		return err
	})
	var list *kit.Response
	t.list = medianTime(11, func(string) { list = client.Get(gadgets).OK() })
	watch := client.Watch(gadgets + "?watch=true&resourceVersion=" + list.Field(".metadata.resourceVersion"))
	t.watch = medianTime(201, func(name string) {
		kit.Must(b, expect(client, http.MethodPost, gadgets, gadget(name, 1), name))
		if event := watch.Next(); event == nil || !strings.Contains(string(event.Body), `"`+name+`"`) {
			b.Fatalf("want the event of %s, got %v", name, event)
		}
	})
	return t
}

// BenchmarkTraffic takes Coppice and a real kube-apiserver in turn, and reports the median of the rounds.
func BenchmarkTraffic(b *testing.B) {
	const rounds = 5
	root := kit.StartProcess(b).Admin
	root.Post(kit.Workspaces, kit.Workspace("tenant", "")).OK()
	clients := [2]*kit.Client{root.In("root:tenant"), kit.NewClient(b, kit.StartKubeAPIServer(b))}
	for _, client := range clients {
		client.Post(kit.CRDs, kit.Example(b, "gadgets/crd.yaml")).OK()
		client.AwaitCode(kit.Gadgets, http.StatusOK)
		// For its first seconds, kube-apiserver delays each create of a new kind.
		kit.Eventually(b, func() error {
			if took := medianTime(1, func(string) { client.Post(kit.Gadgets, kit.Gadget("generateName: warm-")).OK() }); took > 1000 {
				return fmt.Errorf("a create took %.0f ms", took)
			}
			return nil
		})
	}
	var runs [2][]traffic
	for round := range rounds {
		for i, client := range clients {
			runs[i] = append(runs[i], measureTraffic(b, client, fmt.Sprint("round-", round)))
		}
	}
	report := func(unit string, figure func(traffic) float64) {
		for i, server := range []string{"coppice", "kube"} {
			var values []float64
			for _, run := range runs[i] {
				values = append(values, figure(run))
			}
			slices.Sort(values)
			b.ReportMetric(values[rounds/2], unit+"-"+server)
		}
	}
	report("creates/s", func(t traffic) float64 { return t.creates })
	report("applies/s", func(t traffic) float64 { return t.applies })
	report("gets/s", func(t traffic) float64 { return t.gets })
	report("ms/list", func(t traffic) float64 { return t.list })
	report("ms/watch", func(t traffic) float64 { return t.watch })
	b.ReportMetric(0, "ns/op")
}
