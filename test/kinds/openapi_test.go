package kinds

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/openapi3"
	openapiproto "k8s.io/kube-openapi/pkg/util/proto"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const kindExtension = "x-kubernetes-group-version-kind"

// kindsInV2 parses the document as kubectl does, which fails on a dangling reference.
func kindsInV2(t *testing.T, ws space) map[schema.GroupVersionKind]bool {
	t.Helper()
	document, err := discovery.NewDiscoveryClientForConfigOrDie(ws.Client.Config).OpenAPISchema()
	kit.Must(t, err)
	models, err := openapiproto.NewOpenAPIData(document)
	kit.Must(t, err)
	kinds := map[schema.GroupVersionKind]bool{}
	for _, name := range models.ListModels() {
		listed, _ := models.LookupModel(name).GetExtensions()[kindExtension].([]any)
		for _, item := range listed {
			kind := item.(map[any]any)
			kinds[schema.GroupVersionKind{
				Group: kind["group"].(string), Version: kind["version"].(string), Kind: kind["kind"].(string),
			}] = true
		}
	}
	return kinds
}

func TestOpenAPIDescribesEveryServedKind(t *testing.T) {
	t.Parallel()
	ws := spaceWithAllFamilies(t)
	client := discovery.NewDiscoveryClientForConfigOrDie(ws.Client.Config)
	_, lists, err := client.ServerGroupsAndResources()
	kit.Must(t, err)
	inV2 := kindsInV2(t, ws)
	for _, list := range lists {
		groupVersion, err := schema.ParseGroupVersion(list.GroupVersion)
		kit.Must(t, err)
		document, err := openapi3.NewRoot(client.OpenAPIV3()).GVSpec(groupVersion)
		kit.Must(t, err)
		inV3 := map[schema.GroupVersionKind]bool{}
		for _, model := range document.Components.Schemas {
			var kinds []schema.GroupVersionKind
			kit.Must(t, model.Extensions.GetObject(kindExtension, &kinds))
			for _, kind := range kinds {
				inV3[kind] = true
			}
		}
		paths, err := json.Marshal(document.Paths)
		kit.Must(t, err)
		for _, resource := range list.APIResources {
			kit.Contains(t, string(paths), "/"+strings.Replace(resource.Name, "/", "/{name}/", 1)+`"`)
			if kind := groupVersion.WithKind(resource.Kind); !strings.Contains(resource.Name, "/") && (!inV2[kind] || !inV3[kind]) {
				t.Errorf("%s: in v2 %t, in v3 %t", kind, inV2[kind], inV3[kind])
			}
		}
	}
}

func TestOpenAPIV2FollowsItsWorkspace(t *testing.T) {
	t.Parallel()
	ws, neighbour := newSpace(t), newSpace(t)
	widget := schema.GroupVersionKind{Group: "example.io", Version: "v1", Kind: "Widget"}
	protobuf := ws.With("Accept", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf")
	cached := protobuf.With("If-None-Match", protobuf.Get("/openapi/v2").OK().Header.Get("Etag"))
	cached.Get("/openapi/v2").Want(http.StatusNotModified)

	ws.Create(kit.CRD("Widget", "Namespaced", "")).OK()
	cached.Get("/openapi/v2").Want(http.StatusOK)
	if here, there := kindsInV2(t, ws)[widget], kindsInV2(t, neighbour)[widget]; !here || there {
		t.Errorf("the CRD is described in its workspace: %t, in another: %t", here, there)
	}
	ws.Get("/openapi/v2").Has(`.definitions.io\.example\.v1\.Widget.type`, "object")
	neighbour.Get("/openapi/v2").Has(`.definitions.io\.example\.v1\.Widget.type`, "")
}

func TestOpenAPINegotiatesItsForm(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	for url, protobuf := range map[string]string{
		"/openapi/v2":        "application/com.github.proto-openapi.spec.v2.v1.0+protobuf",
		"/openapi/v3/api/v1": "application/com.github.proto-openapi.spec.v3.v1.0+protobuf",
		"/openapi/v3":        "",
	} {
		types := map[string]string{
			"*/*": "application/json", "application/json, */*": "application/json",
			protobuf + ";q=0.5, application/json": "application/json",
		}
		if protobuf != "" {
			types[protobuf], types[strings.Replace(protobuf, ".v1.0", "@v1.0", 1)] = protobuf, protobuf
		}
		bodies := map[string][]byte{} // by ETag
		for accept, want := range types {
			fetch := func(encoding string) *kit.Response {
				client := ws.With("Accept", accept).With("Accept-Encoding", encoding)
				answer := client.Get(url).OK()
				tag := answer.Header.Get("Etag")
				if got, vary := answer.Header.Get("Content-Type"), answer.Header.Values("Vary"); got != want ||
					!slices.Equal(vary, []string{"Accept", "Accept-Encoding"}) {
					t.Errorf("%s for %s: got %s, which varies by %s", url, accept, got, vary)
				}
				if other, seen := bodies[tag]; seen && !bytes.Equal(other, answer.Body) {
					t.Errorf("two forms of %s have the ETag %s", url, tag)
				}
				bodies[tag] = answer.Body
				client.With("If-None-Match", tag).Get(url).Want(http.StatusNotModified)
				return answer
			}
			plain, packed := fetch("gzip;q=0, identity"), fetch("br, gzip;q=0.8")
			reader, err := gzip.NewReader(bytes.NewReader(packed.Body))
			kit.Must(t, err)
			unpacked, err := io.ReadAll(reader)
			kit.Must(t, err)
			if !bytes.Equal(unpacked, plain.Body) || packed.Header.Get("Content-Encoding") != "gzip" {
				t.Errorf("%s for %s differs with gzip", url, accept)
			}
		}
		ws.With("Accept", "text/html").Get(url).Want(http.StatusNotAcceptable, "application/json")
	}
}

func TestWorkspacesWithTheSameAPIsShareOpenAPI(t *testing.T) {
	t.Parallel()
	server := coppicetest.Start(t) // nobody else fills its cache
	provider, master := spaceOn(t, server), kit.NewClient(t, server.MasterConfig("root")).At("")
	kit.ExportGadgets(provider.Client)
	cached := func() float64 { return master.Get("/metrics").Figure("coppice_cache_bytes") }
	var tags []string
	for i := range 4 {
		ws := spaceOn(t, server)
		ws.Create(kit.Binding(fmt.Sprint("gadgets-", i), provider.Path, "gadgets")).OK()
		ws.Create(kit.CRD("Widget", "Namespaced", "")).OK()
		before := cached()
		document := ws.With("Accept-Encoding", "identity").Get("/openapi/v2").OK()
		if grew := int(cached() - before); (i == 0) != (grew > len(document.Body)/10) {
			t.Errorf("workspace %d added %d bytes to the cache, for a document of %d", i, grew, len(document.Body))
		}
		tags = append(tags, document.Header.Get("Etag"))
	}
	if len(slices.Compact(tags)) != 1 {
		t.Errorf("the ETags differ: %q", tags)
	}
}
