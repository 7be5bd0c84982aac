package bench

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// BenchmarkColumns times one table of many objects, with JSONPath columns and with the same columns in CEL.
func BenchmarkColumns(b *testing.B) {
	const objects, rounds = 5000, 15
	const properties = `colour: {type: string}, size: {type: integer},
  conditions: {type: array, items: {type: object, properties: {type: {type: string}, status: {type: string}}}}`
	columns := []struct{ kind, path, expression string }{
		{"string", `.spec.colour`, `self.spec.colour`},
		{"integer", `.spec.size`, `self.spec.size`},
		{"string", `.spec.conditions[?(@.type=="Ready")].status`, `self.spec.conditions.filter(c, c.type == "Ready")[0].status`},
		{"date", `.metadata.creationTimestamp`, `self.metadata.creationTimestamp`},
	}
	var paths, expressions []string
	for i, column := range columns {
		paths = append(paths, fmt.Sprintf("{name: c%d, type: %s, jsonPath: %q}", i, column.kind, column.path))
		expressions = append(expressions, fmt.Sprintf("{name: c%d, type: %s, expression: %q}", i, column.kind, column.expression))
	}

	root := kit.StartProcess(b).Admin
	url := func(kind string) string { return "/apis/example.io/v1/" + strings.ToLower(kind) + "s" }
	for kind, columns := range map[string][]string{"Path": paths, "Expression": expressions} {
		root.Post(kit.CRDs, kit.WithColumns(kit.CRD(kind, "Cluster", properties), columns...)).OK()
		var group errgroup.Group
		group.SetLimit(workers)
		for i := range objects {
			body := kit.JSON(b, fmt.Sprintf(`{apiVersion: example.io/v1, kind: %s, metadata: {name: o%d},
  spec: {colour: green, size: 3, conditions: [{type: Synced, status: "False"}, {type: Ready, status: "True"}]}}`, kind, i))
			group.Go(func() error {
				answer, err := root.Try(http.MethodPost, url(kind), "application/json", body)
				if err == nil && answer.Code != http.StatusCreated {
					err = fmt.Errorf("%s", answer)
				}
				return err
			})
		}
		kit.Must(b, group.Wait())
	}

	// The two take turns, so that both meet the same noise.
	tables, times := root.With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io"), map[string][]float64{}
	for range rounds {
		for _, kind := range []string{"Path", "Expression"} {
			start := time.Now()
			table := tables.Get(url(kind))
			times[kind] = append(times[kind], time.Since(start).Seconds()*1000)
			if complete := strings.Count(string(table.Body), `,"green",3,"True","`); complete != objects {
				b.Fatalf("%d rows are complete in %s", complete, table)
			}
		}
	}
	median := func(kind string) float64 { return slices.Sorted(slices.Values(times[kind]))[rounds/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median("Path"), "ms/jsonpath")
	b.ReportMetric(median("Expression"), "ms/cel")
	b.ReportMetric(median("Expression")/median("Path"), "cel/jsonpath")
}
