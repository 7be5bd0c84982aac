package builtin

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Kind is a stored kind whose Go type is T. Any of its functions may be nil.
type Kind[T any] struct {
	GroupVersion schema.GroupVersion
	// Names needs only Plural, Singular, and any short names and categories.
	Names      descriptor.Names
	Namespaced bool
	// List is an empty list of T.
	List runtime.Object
	// Store stores the objects.
	Store *object.TypedStore[T]
	// StoredAs is set if the table's codec converts to another kind.
	StoredAs schema.GroupVersionKind

	// Default fills in what a client left out.
	Default func(*T)
	// Behaviour is that of the resource's own URL.
	Behaviour[T]
	// Fields returns what field selectors can see besides the name and namespace, with every key.
	Fields func(*T) fields.Set
	// Columns follow Name in a table, unless they include it, and Cells returns one value for each.
	Columns []metav1.TableColumnDefinition
	Cells   func(*T) []any

	// CreateOnUpdate lets a PUT create the object.
	CreateOnUpdate bool
	// RequireResourceVersion refuses a PUT that has none.
	RequireResourceVersion bool
	// NoDeleteCollection leaves that verb out.
	NoDeleteCollection bool
	// ReturnDeleted answers a DELETE with the object, not a Status.
	ReturnDeleted bool
	// PreviewTerminate must be set if the kind's storage hooks have GracefulDelete. It shows what OnTerminate would do, since a dry
	// run skips that.
	PreviewTerminate func(*T)

	// Subresources change one part of the object each.
	Subresources map[string]Subresource[T]
	// Wrap may replace or add storages, given the resource's own store, before they are served.
	Wrap func(store *registry.Store, storages map[string]rest.Storage)
}

// Behaviour is how one URL treats writes. In each function, old is nil for a create.
type Behaviour[T any] struct {
	// Prepare undoes what this URL may not change, and sets what the server owns.
	Prepare func(ctx context.Context, next, old *T)
	// Validate checks the prepared object, its name included.
	Validate func(ctx context.Context, next, old *T) field.ErrorList
	Warnings func(ctx context.Context, next, old *T) []string
	// Resets are the fields that Prepare undoes, such as "status.phase", which an apply must not come to own.
	Resets []string
}

// Subresource is a URL that updates one part of an object.
type Subresource[T any] struct {
	Behaviour[T]
	// UpdateOnly leaves out get and patch.
	UpdateOnly bool
}

// AddType puts T in the scheme, with its defaults. Serve does so for a Kind.
func AddType[T any](r *Registry, groupVersion schema.GroupVersion, setDefaults func(*T)) error {
	sample := any(new(T)).(runtime.Object)
	if !r.Scheme.IsVersionRegistered(groupVersion) {
		metav1.AddToGroupVersion(r.Scheme, groupVersion)
	}
	r.Scheme.AddKnownTypes(groupVersion, sample)
	if setDefaults != nil {
		r.Scheme.AddTypeDefaultingFunc(sample, func(obj any) { setDefaults(obj.(*T)) })
	}
	// Admission converts between the served form and the one in memory, which here are the same.
	return addConversion(r, func(obj *T) *T { return obj })
}

// Alias declares, before either is served, that a resource of type A shows the
// objects of another, of type O. A webhook or policy for one then sees both.
func Alias[A, O any](r *Registry, alias, original schema.GroupResource, toOriginal func(*A) *O, toAlias func(*O) *A) error {
	r.aliases[alias] = original
	return errors.Join(addConversion(r, toOriginal), addConversion(r, toAlias))
}

// addConversion hands convert a copy, with which its result may share memory.
func addConversion[From, To any](r *Registry, convert func(*From) *To) error {
	return r.Scheme.AddConversionFunc(new(From), new(To), func(in, out any, _ conversion.Scope) error {
		*out.(*To) = *convert(typed[From](in.(runtime.Object).DeepCopyObject()))
		return nil
	})
}

// Serve registers a stored kind.
func Serve[T any](r *Registry, kind Kind[T]) (*Served, error) {
	kind.Names.Kind = reflect.TypeFor[T]().Name()
	kind.Names.ListKind = kind.Names.Kind + "List"
	if err := AddType(r, kind.GroupVersion, kind.Default); err != nil {
		return nil, err
	}
	r.Scheme.AddKnownTypes(kind.GroupVersion, kind.List)
	if err := r.Scheme.AddFieldLabelConversionFunc(kind.GroupVersion.WithKind(kind.Names.Kind), kind.checkFieldLabel); err != nil {
		return nil, err
	}
	store, err := kind.newStore(r)
	if err != nil {
		return nil, err
	}

	isServers := r.serverKeys.Of(store.DefaultQualifiedResource)
	object.SpareAnnotations(store, isServers)
	storages := map[string]rest.Storage{"": store}
	if kind.NoDeleteCollection {
		storages[""] = withoutDeleteCollection{store}
	}
	for name, subresource := range kind.Subresources {
		partial := *store
		strategy := kind.strategy(r, subresource.Behaviour)
		partial.UpdateStrategy, partial.ResetFieldsStrategy = strategy, strategy
		object.SpareAnnotations(&partial, isServers)
		storages[name] = (readWritePart{writePart{&partial}})
		if subresource.UpdateOnly {
			storages[name] = writePart{&partial}
		}
	}
	if kind.Wrap != nil {
		kind.Wrap(store, storages)
	}
	served, err := r.Serve(Resource{GroupVersion: kind.GroupVersion, Names: kind.Names, Namespaced: kind.Namespaced, Storages: storages,
		Store: store})
	if err != nil {
		return nil, err
	}
	r.writers[kind.GroupVersion.WithKind(kind.Names.Kind)] = kind.writer(r)
	served.Description.StorageVersion = kind.GroupVersion.Version
	if stored := kind.StoredAs; !stored.Empty() {
		served.Description.StorageVersionHash = discovery.StorageVersionHash(stored.Group, stored.Version, stored.Kind)
	}
	return served, nil
}

func (k *Kind[T]) newStore(r *Registry) (*registry.Store, error) {
	objects := k.Store.Objects()
	strategy := k.strategy(r, k.Behaviour)
	store := &registry.Store{
		NewFunc:                   func() runtime.Object { return any(new(T)).(runtime.Object) },
		NewListFunc:               k.List.DeepCopyObject,
		DefaultQualifiedResource:  schema.GroupResource{Group: k.GroupVersion.Group, Resource: k.Names.Plural},
		SingularQualifiedResource: schema.GroupResource{Group: k.GroupVersion.Group, Resource: k.Names.Singular},
		CreateStrategy:            strategy,
		UpdateStrategy:            strategy,
		DeleteStrategy:            strategy,
		ResetFieldsStrategy:       strategy,
		TableConvertor:            table[T]{k.Columns, k.Cells},
		ReturnDeletedObject:       k.ReturnDeleted,
	}
	if k.PreviewTerminate != nil {
		// Only the store knows what holds such an object, and deletes it when nothing does.
		store.ReturnDeletedObject = true
		store.ShouldDeleteDuringUpdate = func(context.Context, string, runtime.Object, runtime.Object) bool { return false }
		store.AfterDelete = k.previewDelete
	}
	return store, store.CompleteWithOptions(&generic.StoreOptions{
		RESTOptions: objects.RESTOptions(k.Store.Codec, k.dryRunCodec(r)),
		AttrFunc: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			return obj.(metav1.Object).GetLabels(), k.selectable(any(obj).(*T)), nil
		},
	})
}

func (k *Kind[T]) previewDelete(obj runtime.Object, options *metav1.DeleteOptions) {
	if meta := obj.(metav1.Object); len(options.DryRun) > 0 && !object.Terminating(meta) {
		object.SetDeletionTimestamp(meta)
		k.PreviewTerminate(typed[T](obj))
	}
}

// dryRunCodec has the result of a dry run lose what the store would. Protobuf does not tell an empty list from none.
func (k *Kind[T]) dryRunCodec(r *Registry) runtime.Codec {
	mediaType := runtime.ContentTypeJSON
	if strings.HasPrefix(reflect.TypeFor[T]().PkgPath(), "k8s.io/api/") {
		mediaType = runtime.ContentTypeProtobuf
	}
	info, _ := runtime.SerializerInfoForMediaType(r.codecs.SupportedMediaTypes(), mediaType)
	return r.codecs.CodecForVersions(info.Serializer, info.Serializer, k.GroupVersion, k.GroupVersion)
}

func (k *Kind[T]) selectable(obj *T) fields.Set {
	set := fields.Set{}
	if k.Fields != nil {
		set = k.Fields(obj)
	}
	meta := any(obj).(metav1.Object)
	set["metadata.name"], set["metadata.namespace"] = meta.GetName(), meta.GetNamespace()
	return set
}

func (k *Kind[T]) checkFieldLabel(label, value string) (string, string, error) {
	if k.Fields == nil {
		return runtime.DefaultMetaV1FieldSelectorConversion(label, value)
	}
	if !k.selectable(new(T)).Has(label) || (label == "metadata.namespace" && !k.Namespaced) {
		return "", "", fmt.Errorf("field label not supported: %s", label)
	}
	return label, value, nil
}
