package kinds

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/openapi3"
	openapiproto "k8s.io/kube-openapi/pkg/util/proto"

	kit "github.com/coppice-dev/coppice/internal/testkit"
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
			kinds[schema.GroupVersionKind{Group: kind["group"].(string), Version: kind["version"].(string), Kind: kind["kind"].(string)}] = true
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
	ws.With("Accept", "application/json").Get("/openapi/v2").Want(http.StatusNotAcceptable, "served only as", "/openapi/v3")
}
