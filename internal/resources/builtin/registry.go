package builtin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/resources/fieldowners"
)

var patchTypes = []string{
	string(types.JSONPatchType), string(types.MergePatchType),
	string(types.StrategicMergePatchType), string(types.ApplyYAMLPatchType),
}

// Registry holds what the Go kinds share. Kinds are added while the server is assembled.
type Registry struct {
	// Scheme has one version of each kind, which is also its form in memory.
	Scheme *runtime.Scheme
	// Equivalents tells admission which resources show the same objects.
	Equivalents runtime.EquivalentResourceRegistry

	serverKeys descriptor.ServerKeys
	codecs     serializer.CodecFactory
	aliases    map[schema.GroupResource]schema.GroupResource
	writers    map[schema.GroupVersionKind]*Writer
}

// NewRegistry returns a registry with no kinds.
func NewRegistry(serverKeys descriptor.ServerKeys) *Registry {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	aliases := map[schema.GroupResource]schema.GroupResource{}
	equivalents := runtime.NewEquivalentResourceRegistryWithIdentity(func(resource schema.GroupResource) string {
		return cmp.Or(aliases[resource], resource).String()
	})
	return &Registry{
		Scheme: scheme, Equivalents: equivalents, serverKeys: serverKeys, aliases: aliases, writers: map[schema.GroupVersionKind]*Writer{},
		codecs: serializer.NewCodecFactory(scheme,
			serializer.WithStreamingCollectionEncodingToJSON(), serializer.WithStreamingCollectionEncodingToProtobuf()),
	}
}

// Resource is a resource in one version, with any storage. Most are made from a Kind.
type Resource struct {
	GroupVersion schema.GroupVersion
	// Names needs only Plural, Singular, Kind, and any short names and categories.
	Names      descriptor.Names
	Namespaced bool
	// Storages holds the resource's own storage under "", and each subresource's under its name.
	// Their types must be in the scheme.
	Storages map[string]rest.Storage
	// Store is set if it stores objects.
	Store *registry.Store
}

// Served is a Resource that is ready for the catalog.
type Served struct {
	Resource
	Description *descriptor.Description

	registry  *Registry
	kinds     map[string]schema.GroupVersionKind // by subresource
	endpoints func() (map[string]*descriptor.Endpoint, error)
}

// Serve describes a resource. What a request needs is built when the first one comes.
func (r *Registry) Serve(resource Resource) (*Served, error) {
	served := &Served{Resource: resource, registry: r, kinds: map[string]schema.GroupVersionKind{}}
	served.endpoints = sync.OnceValues(served.buildEndpoints)
	name := resource.GroupVersion.WithResource(resource.Names.Plural)
	version := descriptor.Version{Name: name.Version, Verbs: descriptor.Verbs(resource.Storages[""])}
	for _, subresource := range slices.Sorted(maps.Keys(resource.Storages)) {
		storage := resource.Storages[subresource]
		kind, err := endpoints.GetResourceKind(resource.GroupVersion, storage, r.Scheme)
		if err != nil {
			return nil, fmt.Errorf("cannot serve %s: %w", name, err)
		}
		served.kinds[subresource] = kind
		r.Equivalents.RegisterKindFor(name, subresource, kind)
		if subresource != "" {
			version.Subresources = append(version.Subresources, descriptor.Subresource{
				Name: subresource, Kind: kind, Verbs: descriptor.Verbs(storage),
			})
		}
	}
	served.Description = &descriptor.Description{
		Group: name.Group, Names: resource.Names, Namespaced: resource.Namespaced,
		Versions: []descriptor.Version{version}, Hash: name.String(),
	}
	return served, nil
}

// Endpoint implements descriptor.Implementation.
func (s *Served) Endpoint(version, subresource string) (*descriptor.Endpoint, error) {
	all, err := s.endpoints()
	if err != nil || version != s.GroupVersion.Version {
		return nil, err
	}
	return all[subresource], nil
}

func (s *Served) buildEndpoints() (map[string]*descriptor.Endpoint, error) {
	fieldTypes, err := s.typeConverter()
	if err != nil {
		return nil, err
	}
	scheme := s.registry.Scheme
	all := map[string]*descriptor.Endpoint{}
	for subresource, storage := range s.Storages {
		kind := s.kinds[subresource]
		scope := &handlers.RequestScope{
			Namer:                    handlers.ContextBasedNaming{Namer: meta.NewAccessor(), ClusterScoped: !s.Namespaced},
			Serializer:               s.registry.codecs,
			ParameterCodec:           metav1.ParameterCodec,
			Creater:                  scheme,
			Typer:                    scheme,
			Defaulter:                scheme,
			Convertor:                scheme,
			UnsafeConvertor:          runtime.UnsafeObjectConvertor(scheme),
			EquivalentResourceMapper: s.registry.Equivalents,
			Resource:                 s.GroupVersion.WithResource(s.Names.Plural),
			Subresource:              subresource,
			Kind:                     kind,
			HubGroupVersion:          kind.GroupVersion(),
			MetaGroupVersion:         metav1.SchemeGroupVersion,
			MaxRequestBodyBytes:      inputlimit.MaxBodyBytes,
		}
		scope.TableConvertor, _ = storage.(rest.TableConvertor)
		var resets map[fieldpath.APIVersion]*fieldpath.Set
		if resetter, ok := storage.(rest.ResetFieldsStrategy); ok {
			resets = resetter.GetResetFields()
		}
		version := fieldpath.APIVersion(kind.GroupVersion().String())
		unowned := descriptor.Unowned(resets[version], s.registry.serverKeys.Of(s.Description.GroupResource()))
		scope.FieldManager, err = managedfields.NewDefaultFieldManager(fieldTypes, scope.UnsafeConvertor, scheme, scheme,
			kind, scope.HubGroupVersion, subresource, map[fieldpath.APIVersion]fieldpath.Filter{version: unowned})
		if err != nil {
			return nil, err
		}
		all[subresource] = &descriptor.Endpoint{Storage: storage, Scope: scope, PatchTypes: patchTypes}
		if subresource == "" && s.Description.StorageVersion != "" {
			all[""].Store = s.Store
			if all[""].Owners, err = fieldowners.New(scope, fieldTypes, unowned); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}
