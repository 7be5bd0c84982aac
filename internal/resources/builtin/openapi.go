package builtin

import (
	"path"

	"github.com/emicklei/go-restful/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/endpoints"
	endpointsopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/builder"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/resources/builtin/openapi"
)

// openAPIConfig is made anew each time: its definitions are large, and rarely needed.
func (r *Registry) openAPIConfig() *common.OpenAPIV3Config {
	return server.DefaultOpenAPIV3Config(openapi.Definitions, endpointsopenapi.NewDefinitionNamer(r.Scheme))
}

// OpenAPIV3 implements descriptor.Implementation.
func (s *Served) OpenAPIV3(string) (*spec3.OpenAPI, error) {
	routes, err := s.routes()
	if err != nil {
		return nil, err
	}
	return builder3.BuildOpenAPISpecFromRoutes(routes, s.registry.openAPIConfig())
}

// OpenAPIV2 implements descriptor.Implementation.
func (s *Served) OpenAPIV2(string) (*spec.Swagger, error) {
	routes, err := s.routes()
	if err != nil {
		return nil, err
	}
	config := server.DefaultOpenAPIConfig(openapi.Definitions, endpointsopenapi.NewDefinitionNamer(s.registry.Scheme))
	config.Info.Version = s.GroupVersion.Version
	return builder.BuildOpenAPISpecFromRoutes(routes, config)
}

// Declaration implements descriptor.Implementation.
func (*Served) Declaration() *apiextensionsv1.CustomResourceDefinition { return nil }

// routes has the upstream installer lay out the resource's URLs, so that they are
// described as kube-apiserver describes them. No request is ever sent to them.
func (s *Served) routes() ([]common.RouteContainer, error) {
	scheme := s.registry.Scheme
	group := endpoints.APIGroupVersion{
		Root: "/apis", GroupVersion: s.GroupVersion, Storage: map[string]rest.Storage{},
		OptionsExternalVersion: &schema.GroupVersion{Version: "v1"},
		Serializer:             s.registry.codecs, ParameterCodec: metav1.ParameterCodec,
		Typer: scheme, Creater: scheme, Convertor: scheme, UnsafeConvertor: scheme, Defaulter: scheme,
		Namer:                      meta.NewAccessor(),
		TypeConverter:              managedfields.NewDeducedTypeConverter(),
		EquivalentResourceRegistry: runtime.NewEquivalentResourceRegistry(),
	}
	if s.GroupVersion.Group == "" {
		group.Root = "/api"
	}
	for subresource, storage := range s.Storages {
		group.Storage[path.Join(s.Names.Plural, subresource)] = storage
	}
	container := restful.NewContainer()
	if _, _, err := group.InstallREST(container); err != nil {
		return nil, err
	}
	return restfuladapter.AdaptWebServices(container.RegisteredWebServices()), nil
}

// typeConverter tells server-side apply how the resource's lists and maps merge.
func (s *Served) typeConverter() (managedfields.TypeConverter, error) {
	var names []string
	for _, storage := range s.Storages {
		names = append(names, util.GetCanonicalTypeName(storage.New()))
	}
	models, err := builder3.BuildOpenAPIDefinitionsForResources(s.registry.openAPIConfig(), names...)
	if err != nil {
		return nil, err
	}
	return managedfields.NewTypeConverter(models, false)
}
