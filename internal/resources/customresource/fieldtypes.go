package customresource

import (
	"maps"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
)

// models are the schemas of an OpenAPI document, by their names.
type models = map[string]*spec.Schema

// typeConverter tells server-side apply how the lists and maps of every version merge.
func (s *shape) typeConverter() (managedfields.TypeConverter, error) {
	all := models{}
	for _, v := range s.Spec.Versions {
		build := s.quickModels
		if schema := s.schemas[v.Name]; (v.Subresources != nil && v.Subresources.Scale != nil) || embeds(schema) ||
			len(structural.ValidateStructural(nil, schema)) > 0 {
			build = s.documentModels
		}
		some, err := build(v.Name)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, some)
	}
	return managedfields.NewTypeConverter(all, false)
}

func embeds(schema *structural.Structural) (found bool) {
	visitor := structural.Visitor{Structural: func(node *structural.Structural) (changed bool) {
		found = found || node.XEmbeddedResource
		return false
	}}
	visitor.Visit(schema)
	return found
}

// documentModels has Kubernetes' builder make a whole document, which takes longer than all else that a new CRD needs.
func (d *Definition) documentModels(version string) (models, error) {
	document, err := builder.BuildOpenAPIV3(d.upstream(), version, builder.Options{StripValueValidation: true, StripNullable: true})
	if err != nil {
		return nil, err
	}
	return document.Components.Schemas, nil
}

// blank is a kind with no fields of its own.
var blank = &Definition{Spec: crdtypes.Spec{
	Group: "example.io", Names: descriptor.Names{Plural: "blanks", Kind: "Blank", ListKind: "BlankList"},
	Versions: []crdtypes.Version{{Name: "v1", Schema: &apiextensionsv1.CustomResourceValidation{
		OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"},
	}}},
}}

var blankModels = sync.OnceValues(func() (models, error) { return blank.documentModels("v1") })

func (d *Definition) modelName(version string) string {
	return util.ToRESTFriendlyName(d.Spec.Group + "/" + version + "." + d.Spec.Names.Kind)
}

// quickModels returns the model of a plain kind and those of its metadata, which it shares with all others.
func (s *shape) quickModels(version string) (models, error) {
	shared, err := blankModels()
	if err != nil {
		return nil, err
	}
	own := s.schemas[version].StripValueValidations().StripNullable().ToKubeOpenAPI()
	for name, property := range shared[blank.modelName("v1")].Properties {
		own.SetProperty(name, property)
	}
	own.AddExtension(endpoints.RouteMetaGVK, []any{map[string]any{"group": s.Spec.Group, "version": version, "kind": s.Spec.Names.Kind}})
	result := models{s.modelName(version): own}
	for _, name := range []string{
		metav1.ObjectMeta{}.OpenAPIModelName(), metav1.OwnerReference{}.OpenAPIModelName(), metav1.Time{}.OpenAPIModelName(),
		metav1.ManagedFieldsEntry{}.OpenAPIModelName(), metav1.FieldsV1{}.OpenAPIModelName(),
	} {
		result[name] = shared[name]
	}
	return result, nil
}
