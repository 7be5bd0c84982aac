package terraform

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	openapiv3 "github.com/google/gnostic-models/openapiv3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/openapi3"
	"k8s.io/kube-openapi/pkg/handler"
	openapiproto "k8s.io/kube-openapi/pkg/util/proto"
	"sigs.k8s.io/yaml"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// bothV2 returns /openapi/v2 in its two formats, each parsed by gnostic.
func bothV2(t *testing.T, client *kit.Client) (fromJSON, fromProtobuf *openapiv2.Document) {
	t.Helper()
	fromJSON, err := openapiv2.ParseDocument(client.Get("/openapi/v2").OK().Body)
	kit.Must(t, err)
	fromProtobuf, err = discovery.NewDiscoveryClientForConfigOrDie(client.Config).OpenAPISchema()
	kit.Must(t, err)
	return fromJSON, fromProtobuf
}

type named interface {
	proto.Message
	GetName() string
}

// wantAll demands that got has each of the wanted items.
func wantAll[T named](t *testing.T, wanted, got []T) {
	t.Helper()
	asValue := protocmp.FilterMessage(&openapiv2.Any{}, cmp.Transformer("yaml", func(m protocmp.Message) string {
		return string(kit.JSON(t, m["yaml"].(string)))
	}))
	for _, want := range wanted {
		i := slices.IndexFunc(got, func(item T) bool { return item.GetName() == want.GetName() })
		if i < 0 {
			t.Errorf("%s is missing", want.GetName())
		} else if !proto.Equal(want, got[i]) {
			if diff := cmp.Diff(want, got[i], protocmp.Transform(), asValue); diff != "" {
				t.Errorf("%s differs (-stock +served):\n%s", want.GetName(), diff)
			}
		}
	}
}

func stockV2(t *testing.T, crd *apiextensionsv1.CustomResourceDefinition, version string) *openapiv2.Document {
	t.Helper()
	built, err := builder.BuildOpenAPIV2(crd, version, builder.Options{V2: true, IncludeSelectableFields: true})
	kit.Must(t, err)
	built.Definitions = handler.PruneDefaults(built.Definitions)
	document, err := openapiv2.ParseDocument([]byte(strings.ReplaceAll(string(toJSON(t, built)), `"/apis//`, `"/api/`)))
	kit.Must(t, err)
	return document
}

// The server fills in stencils where kube-apiserver runs the builder for each kind.
func TestV2SaysWhatTheUpstreamBuilderSays(t *testing.T) {
	t.Parallel()
	ws, shapes := newSpace(t), append(readShapes(t, "shapes.yaml", 0), readShapes(t, "names.yaml", 0)...)
	installByBinding(t, ws, shapes)
	fromJSON, fromProtobuf := bothV2(t, ws.Client)
	for _, s := range shapes {
		crd := s.crd()
		for _, v := range crd.Spec.Versions {
			if !v.Served {
				ws.Get("/openapi/v2").Has(`.definitions.io\.example\.`+v.Name+`\.`+s.Kind, "")
				continue
			}
			stock := stockV2(t, crd, v.Name)
			// Among the built-in kinds, DeleteOptions is claimed for their groups.
			definitions := slices.DeleteFunc(stock.Definitions.AdditionalProperties, func(d *openapiv2.NamedSchema) bool {
				return strings.HasSuffix(d.Name, ".DeleteOptions")
			})
			wantAll(t, definitions, fromProtobuf.Definitions.AdditionalProperties)
			for _, served := range []*openapiv2.Document{fromJSON, fromProtobuf} {
				wantAll(t, stock.Paths.Path, served.Paths.Path)
				wantAll(t, stock.Parameters.AdditionalProperties, served.Parameters.AdditionalProperties)
			}
		}
	}
}

// definitionsByKind parses a document as kubectl does, which fails on a dangling reference, and demands that no kind is claimed twice.
func definitionsByKind(t *testing.T, document *openapiv2.Document) map[schema.GroupVersionKind]openapiproto.Schema {
	t.Helper()
	models, err := openapiproto.NewOpenAPIData(document)
	kit.Must(t, err)
	found := map[schema.GroupVersionKind]openapiproto.Schema{}
	for _, definition := range document.Definitions.AdditionalProperties {
		var kinds []schema.GroupVersionKind
		for _, extension := range definition.Value.VendorExtension {
			if extension.Name == "x-kubernetes-group-version-kind" {
				kit.Must(t, yaml.Unmarshal([]byte(extension.Value.Yaml), &kinds))
			}
		}
		for _, kind := range kinds {
			if found[kind] != nil {
				t.Errorf("%s is claimed by %s and by %s", kind, found[kind].GetPath(), definition.Name)
			}
			found[kind] = models.LookupModel(definition.Name)
		}
	}
	return found
}

// oddShapes adds to its file what is too long to write down.
func oddShapes(t *testing.T) []shape {
	t.Helper()
	const levels = 300
	return append(readShapes(t, "odd.yaml", 0), parseShapes(t, fmt.Sprintf(`[{kind: Deep, spec: {a: %s{type: string}%s}}]`,
		strings.Repeat("{type: object, properties: {a: ", levels), strings.Repeat("}}", levels)))...)
}

func TestOddSchemasLeaveTheDocumentsReadable(t *testing.T) {
	t.Parallel()
	ws, shapes := newSpace(t), append(oddShapes(t), readShapes(t, "shapes.yaml", 0)...)
	installAsCRDs(t, ws, shapes)
	fromJSON, fromProtobuf := bothV2(t, ws.Client)
	for _, document := range []*openapiv2.Document{fromJSON, fromProtobuf} {
		definitions := definitionsByKind(t, document)
		for _, s := range shapes {
			kind := schema.GroupVersionKind{Group: s.crd().Spec.Group, Version: "v1", Kind: s.Kind}
			if definition, ok := definitions[kind].(*openapiproto.Kind); definitions[kind] == nil ||
				(s.Spec != nil && (!ok || definition.Fields["spec"] == nil)) {
				t.Errorf("%s is described as %v", kind, definitions[kind])
			}
		}
		if definitions[schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}].(*openapiproto.Kind).Fields["data"] == nil {
			t.Error("ConfigMap has been replaced")
		}
	}

	answer := ws.Get("/openapi/v2").Has(`.definitions.io\.k8s\.apimachinery\.pkg\.apis\.meta\.v1\.ObjectMeta.properties.name.type`,
		"string")
	var sections struct{ Definitions, Parameters map[string]any }
	answer.Into(&sections)
	for _, ref := range regexp.MustCompile(`"\$ref":"#/(?:definitions|parameters)/([^"]*)"`).FindAllStringSubmatch(string(answer.Body),
		-1) {
		if sections.Definitions[ref[1]] == nil && sections.Parameters[ref[1]] == nil {
			t.Errorf("%s leads nowhere", ref[0])
		}
	}
}

func TestSchemaThatProtobufCannotHoldLosesOnlyItsOwnFields(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Create(kit.CRD("Plain", "Cluster", "visible: {type: string}")).OK()
	long := strings.Repeat("x", 2000)
	ws.Create(kit.CRD("Wordy", "Cluster", "? "+long+" : {type: string}")).OK()
	kit.Contains(t, string(ws.Get("/openapi/v2").OK().Body), long)

	v2, err := discovery.NewDiscoveryClientForConfigOrDie(ws.Client.Config).OpenAPISchema()
	kit.Must(t, err)
	v3 := &openapiv3.Document{}
	protobuf := ws.With("Accept", "application/com.github.proto-openapi.spec.v3@v1.0+protobuf")
	kit.Must(t, proto.Unmarshal(protobuf.Get("/openapi/v3/apis/example.io/v1").OK().Body, v3))
	for _, definitions := range []fmt.Stringer{v2.Definitions, v3.Components} {
		kit.Contains(t, definitions.String(), `"visible"`, `"io.example.v1.Wordy"`)
	}
}

func TestProvidersVirtualWorkspaceDescribesItsOwnKinds(t *testing.T) {
	t.Parallel()
	consumer := newSpace(t)
	provider := installByBinding(t, consumer, readShapes(t, "shapes.yaml", 0))
	provider.Patch(kit.Exports+"/shapes", `{spec: {permissionClaims: [{resource: configmaps, verbs: [get]}]}}`).OK()
	consumer.Create(kit.CRD("Private", "Cluster", "")).OK()
	const nullable = `.definitions.io\.example\.v1\.Nullable`
	faithful := consumer.Get("/openapi/v2").Has(nullable+".properties.spec.properties.contact.type", "object").Field(nullable)
	wanted := map[schema.GroupVersionKind]bool{
		{Group: "example.io", Version: "v1", Kind: "Nullable"}: true, {Group: "example.io", Version: "v1", Kind: "Private"}: false,
		{Version: "v1", Kind: "ConfigMap"}: true, {Version: "v1", Kind: "Secret"}: false,
		{
			Group: "apis.kcp.io", Version: "v1alpha2", Kind: "APIBinding",
		}: true, {Group: "apis.kcp.io", Version: "v1alpha2", Kind: "APIExport"}: false,
	}
	for _, cluster := range []string{"*", consumer.ID} {
		view := provider.At("/services/apiexport/" + provider.ID + "/shapes/clusters/" + cluster)
		view.Get("/openapi/v2").Has(nullable, faithful)
		fromJSON, fromProtobuf := bothV2(t, view)
		inJSON, inProtobuf := definitionsByKind(t, fromJSON), definitionsByKind(t, fromProtobuf)
		v3 := openapi3.NewRoot(discovery.NewDiscoveryClientForConfigOrDie(view.Config).OpenAPIV3())
		for kind, want := range wanted {
			document, err := v3.GVSpec(kind.GroupVersion()) // by way of the index
			kit.Must(t, err)
			inV3 := strings.Contains(string(toJSON(t, document.Components)), "."+kind.Version+"."+kind.Kind+`"`)
			if (inJSON[kind] != nil) != want || (inProtobuf[kind] != nil) != want || inV3 != want {
				t.Errorf("%s in the view of %s: want %t; JSON has %v, protobuf %v, v3 %t",
					kind, cluster, want, inJSON[kind], inProtobuf[kind], inV3)
			}
		}
	}
}
