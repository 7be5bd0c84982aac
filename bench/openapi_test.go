package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	customKinds = 100
	sharers     = 1000
	openAPIV2   = "/openapi/v2"
)

// exportManyKinds publishes the export "many". Each of its kinds is the example's, under another name.
func exportManyKinds(provider *kit.Client) {
	var resources []string
	for i := range customKinds {
		renamed := strings.NewReplacer("Gadget", fmt.Sprint("Gadget", i), "gadget", fmt.Sprint("gadget", i), "[gd]", "[]")
		provider.Post(kit.Schemas, renamed.Replace(kit.Example(provider.T, "gadgets/schema.yaml"))).OK()
		resources = append(resources, renamed.Replace("{name: gadgets, group: example.io, schema: first.gadgets.example.io}"))
	}
	provider.Post(kit.Exports, `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: many}, spec: {resources: [`+
		strings.Join(resources, ",")+`]}}`).OK()
}

func bindManyKinds(root *kit.Client, name string) *kit.Client {
	root.Post(kit.Workspaces, kit.Workspace(name, "")).OK()
	tenant := root.In("root:" + name)
	tenant.Post(kit.Bindings, kit.Binding("many", "root", "many")).Has(".status.phase", "Bound")
	return tenant
}

// BenchmarkOpenAPIV2 fetches the document of a workspace with many custom kinds. The
// first request finds a server that has built no document yet, not even of the built-in kinds.
func BenchmarkOpenAPIV2(b *testing.B) {
	for _, format := range []struct{ name, mediaType string }{
		{"json", "application/json"}, {"protobuf", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"},
	} {
		b.Run(format.name, func(b *testing.B) {
			root := kit.StartProcess(b).Admin
			exportManyKinds(root)
			unpacking := bindManyKinds(root, "tenant").With("Accept", format.mediaType)
			// A client that names the encoding itself gets the body as it was sent.
			gzipped := unpacking.With("Accept-Encoding", "gzip")

			start := time.Now()
			document := unpacking.Get(openAPIV2).OK()
			b.ReportMetric(float64(time.Since(start))/float64(time.Millisecond), "ms/first")
			kit.Contains(b, string(document.Body), "io.example.v1.Gadget99")
			b.ReportMetric(float64(len(document.Body))/1024, "KiB")
			b.ReportMetric(float64(len(gzipped.Get(openAPIV2).OK().Body))/1024, "KiB/gzipped")
			reportMedian(b, "ms/later", samples, func(string) { gzipped.Get(openAPIV2).OK() })
			reportMedian(b, "ms/later-and-unpacked", samples, func(string) { unpacking.Get(openAPIV2).OK() })
		})
	}
}

// BenchmarkOpenAPISharing reports what the documents of many workspaces with the same APIs add to the cache, beyond the first one's.
func BenchmarkOpenAPISharing(b *testing.B) {
	server := kit.StartProcess(b)
	exportManyKinds(server.Admin)
	cached := func() float64 { return server.Master.Get("/metrics").Figure("coppice_cache_bytes") / 1024 }
	var first, others float64
	for i := range sharers {
		tenant := bindManyKinds(server.Admin, fmt.Sprint("t", i)).With("Accept-Encoding", "gzip")
		tenant.Get("/apis").OK() // caches what any request needs of the workspace
		before := cached()
		tenant.Get(openAPIV2).OK()
		if growth := max(cached()-before, 0); i == 0 {
			first = growth
		} else {
			others += growth
		}
	}
	b.ReportMetric(first, "KiB/first")
	b.ReportMetric(others, "KiB/all-others")
	b.ReportMetric(0, "ns/op")
}
