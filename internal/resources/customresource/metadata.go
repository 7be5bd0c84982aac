package customresource

import (
	"context"
	"errors"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/storage"

	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// originalVersionAnnotation gives the stored apiVersion of an object of which only the metadata is shown.
const originalVersionAnnotation = "kcp.io/original-api-version"

// MetadataEndpoint lists and watches the metadata of every resource of one
// name, whatever their schemas, versions and scopes. Its client must ask for
// PartialObjectMetadata: the objects have nothing else.
func (c *Compiler) MetadataEndpoint(resource schema.GroupVersionResource) (*descriptor.Endpoint, error) {
	s := &shape{Definition: &Definition{Spec: crdtypes.Spec{
		Group: resource.Group, Scope: apiextensionsv1.NamespaceScoped,
		Names:    descriptor.Names{Plural: resource.Resource, Kind: "Metadata"},
		Versions: []crdtypes.Version{{Name: resource.Version}},
	}}}
	var err error
	if s.safe, s.unsafe, err = c.converters.NewConverter(s.upstream()); err != nil {
		return nil, err
	}
	kind := s.kind(resource.Version)
	newItem := func() runtime.Object { return newObject(kind) }
	prefix := "/" + resource.Resource
	reader := &registry.Store{
		NewFunc: newItem,
		NewListFunc: func() runtime.Object {
			return &unstructured.UnstructuredList{Object: newObject(kind.GroupVersion().WithKind("MetadataList")).Object}
		},
		DefaultQualifiedResource: resource.GroupResource(),
		KeyRootFunc:              func(ctx context.Context) string { return registry.NamespaceKeyRootFunc(ctx, prefix) },
		KeyFunc: func(ctx context.Context, name string) (string, error) {
			return registry.NamespaceKeyFunc(ctx, prefix, name)
		},
		PredicateFunc: func(label labels.Selector, field fields.Selector) storage.SelectionPredicate {
			return storage.SelectionPredicate{Label: label, Field: field, GetAttrs: storage.DefaultNamespaceScopedAttr}
		},
		Storage: registry.DryRunnableStorage{Storage: &object.Storage{
			Objects: c.objects, Prefix: prefix, Codec: object.Annotated(metadataCodec{kind}), New: newItem,
		}},
	}
	return &descriptor.Endpoint{Storage: reader, Scope: new(s.scope(resource.Version))}, nil
}

type metadataCodec struct{ kind schema.GroupVersionKind }

func (metadataCodec) Encode(runtime.Object) (object.Value, error) {
	return object.Value{}, errors.ErrUnsupported // nothing is written through a wildcard
}

func (c metadataCodec) Decode(stored *object.Stored, into runtime.Object) error {
	meta, err := stored.Meta()
	if err != nil {
		return err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(meta)
	if err != nil {
		return err
	}
	u := into.(*unstructured.Unstructured)
	u.Object = map[string]any{"metadata": content}
	u.SetGroupVersionKind(c.kind)
	object.Annotate(u, originalVersionAnnotation, schema.GroupVersion{Group: c.kind.Group, Version: stored.Version}.String())
	return nil
}
