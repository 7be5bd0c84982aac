package customresource

import (
	"context"
	"maps"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	k8sserializer "k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/scale"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/resources/conversion"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/resources/fieldowners"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var (
	patchTypes      = []string{string(types.JSONPatchType), string(types.MergePatchType), string(types.ApplyYAMLPatchType)}
	scaleScheme     = scale.NewScaleConverter().Scheme()
	scaleSerializer = k8sserializer.NewCodecFactory(scaleScheme)
)

type fieldSets = map[fieldpath.APIVersion]*fieldpath.Set

func (c *compiled) buildEndpoints() (map[endpointKey]*descriptor.Endpoint, error) {
	s, err := c.shape()
	if err != nil {
		return nil, err
	}
	fieldTypes, err := s.typeConverter()
	if err != nil {
		return nil, err
	}
	equivalents := runtime.NewEquivalentResourceRegistry()
	endpoints := map[endpointKey]*descriptor.Endpoint{}
	// A write in one version must not own what another version's endpoint resets.
	resets := map[string]fieldSets{"": {}, "status": {}}
	add := func(version, subresource string, storage descriptor.Storage, scope handlers.RequestScope) {
		scope.Subresource, scope.EquivalentResourceMapper = subresource, equivalents
		equivalents.RegisterKindFor(scope.Resource, subresource, scope.Kind)
		endpoints[endpointKey{version, subresource}] = &descriptor.Endpoint{Storage: storage, Scope: &scope, PatchTypes: patchTypes}
		if resetter, ok := storage.(rest.ResetFieldsStrategy); ok {
			maps.Copy(resets[subresource], resetter.GetResetFields())
		}
	}

	for i := range c.Spec.Versions {
		v := &c.Spec.Versions[i]
		if !v.Served {
			continue
		}
		storage, err := c.newStorage(s, v)
		if err != nil {
			return nil, err
		}
		scope := s.scope(v.Name)
		scope.TableConvertor = storage.resource
		add(v.Name, "", storage.resource, scope)
		endpoints[endpointKey{v.Name, ""}].Store = storage.resource.Store
		if storage.status != nil {
			add(v.Name, "status", storage.status, scope)
			endpoints[endpointKey{v.Name, "status"}].Store = &storage.status.store
		}
		if storage.scale != nil {
			scope.Kind, scope.Serializer, scope.TableConvertor = scaleKind, scaleSerializer, scaleTable(v.Subresources.Scale)
			add(v.Name, "scale", storage.scale, scope)
		}
	}

	for key, endpoint := range endpoints {
		s.allowStrategicMerge(endpoint, c.kind(key.version))
		scope := endpoint.Scope
		if key.subresource == "scale" {
			// A merged Scale is unstructured, and only its own scheme can make it a Scale again.
			scope.FieldManager, err = managedfields.NewDefaultFieldManager(fieldTypes, scaleScheme, scaleScheme, scaleScheme,
				scaleKind, scaleKind.GroupVersion(), key.subresource, nil)
		} else {
			err = manageFields(endpoint, fieldTypes, c.unowned(resets[key.subresource]))
		}
		if err != nil {
			return nil, err
		}
	}
	return endpoints, nil
}

func manageFields(
	endpoint *descriptor.Endpoint, types managedfields.TypeConverter, unowned map[fieldpath.APIVersion]fieldpath.Filter,
) error {
	scope := endpoint.Scope
	upstream, err := managedfields.NewDefaultCRDFieldManager(types, scope.Convertor, scope.Defaulter, scope.Creater,
		scope.Kind, scope.HubGroupVersion, scope.Subresource, unowned)
	if err != nil {
		return err
	}
	scope.FieldManager = upstream
	endpoint.Owners, err = fieldowners.New(scope, types, unowned[fieldpath.APIVersion(scope.Kind.GroupVersion().String())])
	return err
}

func (c *compiled) isServers(key string) bool {
	return c.compiler.serverKeys.Of(c.resource("").GroupResource())(key)
}

// unowned returns what no field manager may own, in each version.
func (c *compiled) unowned(resets fieldSets) map[fieldpath.APIVersion]fieldpath.Filter {
	filters := map[fieldpath.APIVersion]fieldpath.Filter{}
	for _, v := range c.Spec.Versions {
		version := fieldpath.APIVersion(c.kind(v.Name).GroupVersion().String())
		filters[version] = descriptor.Unowned(resets[version], c.isServers)
	}
	return filters
}

func (s *shape) scope(version string) handlers.RequestScope {
	return handlers.RequestScope{
		Namer:               handlers.ContextBasedNaming{Namer: meta.NewAccessor(), ClusterScoped: !s.namespaced()},
		Serializer:          serializer{s},
		StandardSerializers: textTypes,
		ParameterCodec:      metav1.ParameterCodec,
		Creater:             kinds{},
		Typer:               kinds{},
		Defaulter:           s,
		Convertor:           s.safe,
		UnsafeConvertor:     s.unsafe,
		Resource:            s.resource(version),
		Kind:                s.kind(version),
		HubGroupVersion:     s.kind(version).GroupVersion(),
		MetaGroupVersion:    metav1.SchemeGroupVersion,
		MaxRequestBodyBytes: inputlimit.MaxBodyBytes,
	}
}

// storages serve one version. Those of the subresources may be nil.
type storages struct {
	resource *customresource.REST
	status   *statusStorage
	scale    *customresource.ScaleREST
}

func (c *compiled) newStorage(s *shape, v *crdtypes.Version) (none storages, err error) {
	props := s.props[v.Name]
	validator, err := newValidator(props)
	if err != nil {
		return none, err
	}
	var (
		status          *apiextensions.CustomResourceSubresourceStatus
		statusValidator validation.SchemaValidator
		scaling         *apiextensions.CustomResourceSubresourceScale
	)
	if v.Subresources != nil {
		scaling = (*apiextensions.CustomResourceSubresourceScale)(v.Subresources.Scale)
		status = (*apiextensions.CustomResourceSubresourceStatus)(v.Subresources.Status)
	}
	if statusProps, ok := props.Properties["status"]; ok && status != nil {
		if statusValidator, err = newValidator(&statusProps); err != nil {
			return none, err
		}
	}

	kind := c.kind(v.Name)
	strategy := customresource.NewStrategy(kinds{}, c.namespaced(), kind, validator,
		statusValidator, s.schemas[v.Name], status, scaling, v.SelectableFields)
	// The result of a dry run loses what the store would, such as an empty map of labels.
	dryRuns := runtime.NewCodec(unstructured.UnstructuredJSONScheme, conformingDecoder{
		Decoder: unstructured.UnstructuredJSONScheme, shape: s,
	})
	storage, err := customresource.NewStorage(
		c.resource(v.Name).GroupResource(), schema.GroupResource{Group: c.Spec.Group, Resource: c.Spec.Names.Singular},
		kind, kind.GroupVersion().WithKind(c.Spec.Names.ListKind), strategy,
		c.compiler.objects.RESTOptions(object.Annotated(codec{s, v.Name, c.hash[:headerHashLength]}), dryRuns),
		c.Spec.Names.Categories, table(v.AdditionalPrinterColumns, s.schemas[v.Name]), c.replicasPaths())
	if err != nil {
		return none, err
	}
	// Only the store knows what holds an object that is deleted gracefully, and deletes it when nothing does.
	objects := c.compiler.objects
	storage.CustomResource.ShouldDeleteDuringUpdate = func(ctx context.Context, _ string, _, _ runtime.Object) bool {
		return !objects.DeletesGracefully(object.TargetFrom(ctx).Resource)
	}
	// /scale writes through the resource's own store.
	store := storage.CustomResource.Store
	var statusStrategy rest.RESTUpdateStrategy = customresource.NewStatusStrategy(strategy)
	if c.Spec.Group == "" {
		kind.Group = standInGroup
		standIn := customresource.NewStrategy(kinds{}, c.namespaced(), kind, validator,
			statusValidator, s.schemas[v.Name], status, scaling, v.SelectableFields)
		store.CreateStrategy, store.UpdateStrategy = coreGroupCreate{standIn}, coreGroupUpdate{standIn}
		statusStrategy = coreGroupUpdate{customresource.NewStatusStrategy(standIn)}
	}
	if c.NameValidation == PathSegmentNames {
		store.CreateStrategy = anyName{store.CreateStrategy}
	}
	spared := func(key string) bool { return c.isServers(key) || strings.HasPrefix(key, conversion.PreservedIn) }
	object.SpareAnnotations(store, spared)
	result := storages{resource: storage.CustomResource, scale: storage.Scale}
	if storage.Status != nil {
		own := &statusStorage{storage.Status, *store}
		own.store.UpdateStrategy = statusStrategy
		object.SpareAnnotations(&own.store, spared)
		result.status = own
	}
	return result, nil
}

// statusStorage brings a store of its own, because that of the upstream /status cannot be reached.
type statusStorage struct {
	*customresource.StatusREST
	store registry.Store
}

func (s *statusStorage) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validateUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	const neverCreate = false
	return s.store.Update(ctx, name, info, validateCreate, validateUpdate, neverCreate, options)
}

// replicasPaths tells /scale which field it owns in each version.
func (d *Definition) replicasPaths() managedfields.ResourcePathMappings {
	paths := managedfields.ResourcePathMappings{}
	for _, v := range d.Spec.Versions {
		var path fieldpath.Path
		if v.Subresources != nil && v.Subresources.Scale != nil {
			for name := range strings.SplitSeq(strings.TrimPrefix(v.Subresources.Scale.SpecReplicasPath, "."), ".") {
				path = append(path, fieldpath.PathElement{FieldName: &name})
			}
		}
		paths[d.kind(v.Name).GroupVersion().String()] = path
	}
	return paths
}

// anyName lifts the upstream strategy's demand for DNS names. The registry still
// refuses a name that cannot be a path segment.
type anyName struct{ rest.RESTCreateStrategy }

func (s anyName) Validate(ctx context.Context, obj runtime.Object) field.ErrorList {
	return slices.DeleteFunc(s.RESTCreateStrategy.Validate(ctx, obj), func(err *field.Error) bool {
		return (err.Field == "metadata.name" || err.Field == "metadata.generateName") && strings.Contains(err.Detail, "RFC 1123")
	})
}
