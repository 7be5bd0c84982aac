package descriptor

import (
	"net/http"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/resources/fieldowners"
)

// Names are what a resource is called.
type Names = apiextensionsv1.CustomResourceDefinitionNames

// Description is all that discovery and routing need. Making one compiles nothing.
type Description struct {
	Group      string
	Names      Names
	Namespaced bool
	// Versions are those that are served.
	Versions []Version
	// StorageVersion is empty for a resource that stores nothing.
	StorageVersion string
	// StorageVersionHash replaces the one that discovery would derive.
	StorageVersionHash string
	// Internal keeps the resource out of its categories. It changes only discovery, and is no part of Hash.
	Internal bool
	// Hash is equal for two descriptions only if they serve the same API in the same way.
	Hash string
}

// Version is one served version of a resource.
type Version struct {
	Name         string
	Verbs        []string
	Subresources []Subresource
	// Warning is sent with each answer of a deprecated version.
	Warning string
}

// Subresource is one URL below an object.
type Subresource struct {
	Name string
	Kind schema.GroupVersionKind
	// Verbs are for discovery. What is served is what the endpoint's storage can do.
	Verbs []string
}

// GroupResource returns the resource's group and plural.
func (d *Description) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: d.Group, Resource: d.Names.Plural}
}

// Version returns the served version of that name, or nil.
func (d *Description) Version(name string) *Version {
	for i := range d.Versions {
		if d.Versions[i].Name == name {
			return &d.Versions[i]
		}
	}
	return nil
}

// Implementation serves a resource. It holds nothing of any workspace, so all
// that have the resource share it.
type Implementation interface {
	// Endpoint returns nil if there is no such version or subresource.
	Endpoint(version, subresource string) (*Endpoint, error)
	// OpenAPIV3 builds the paths and schemas of one served version. The caller may change them.
	OpenAPIV3(version string) (*spec3.OpenAPI, error)
	// OpenAPIV2 is OpenAPIV3 in the older format, as kube-apiserver renders it.
	OpenAPIV2(version string) (*spec.Swagger, error)
	// Declaration returns the CRD that would define the resource, or nil if Go code does. Do not modify it.
	Declaration() *apiextensionsv1.CustomResourceDefinition
}

// Endpoint is what the upstream handlers need for one resource or subresource in one version.
type Endpoint struct {
	Storage    Storage
	Scope      *handlers.RequestScope
	PatchTypes []string
	// Store has the strategies of a resource that stores objects, or of a custom resource's status, for writes that are no requests.
	Store *registry.Store
	// Owners is set for an endpoint that stores whole objects of its own kind. Its creates and applies may then skip the upstream handlers.
	Owners *fieldowners.Manager
	// Strategic, if set, returns the storage and scope that take one request's strategic merge patch. PatchTypes then lacks that type.
	Strategic func(req *http.Request, scope *handlers.RequestScope) (rest.Patcher, *handlers.RequestScope)
}

// Storage makes empty objects. Its verbs are the interfaces of package rest that it also implements.
type Storage interface{ New() runtime.Object }

// Verbs lists, in alphabetical order, what a storage can do.
func Verbs(storage rest.Storage) []string {
	var verbs []string
	add := func(verb string, ok bool) {
		if ok {
			verbs = append(verbs, verb)
		}
	}
	add("create", is[rest.Creater](storage) || is[rest.NamedCreater](storage))
	add("delete", is[rest.GracefulDeleter](storage))
	add("deletecollection", is[rest.CollectionDeleter](storage))
	add("get", is[rest.Getter](storage))
	add("list", is[rest.Lister](storage))
	add("patch", is[rest.Patcher](storage))
	add("update", is[rest.Updater](storage))
	add("watch", is[rest.Watcher](storage))
	return verbs
}

func is[I any](storage rest.Storage) bool {
	_, ok := storage.(I)
	return ok
}
