package crd

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var owner = directory.Owner{CRD: true}

// Source reads CRDs as entries of the catalog.
type Source struct {
	table    *object.TypedStore[definition]
	entries  *kv.KeyProjection[*catalog.Entry]
	compiler *customresource.Compiler
}

// NewSource returns the source of the CRDs in a store.
func NewSource(objects *object.Store, compiler *customresource.Compiler) *Source {
	d := &Source{compiler: compiler}
	d.table = object.NewTypedStore[definition](objects, object.BuiltIn(apiextensionsv1.GroupName, "customresourcedefinitions"),
		object.JSONCodec{Kind: apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")})
	d.entries = kv.NewKeyProjection(d.describe)
	return d
}

// Entry implements catalog.Source.
func (d *Source) Entry(r *kv.Reader, id logicalcluster.ID, resource schema.GroupResource, _ directory.Owner) (*catalog.Entry, error) {
	return d.entries.Get(r, d.table.Key(id, "", customresource.DefinitionName(resource.Group, resource.Resource)))
}

// Reconsider implements catalog.Source.
func (d *Source) Reconsider(tx *kv.Tx, id logicalcluster.ID, name string) error {
	return d.table.Refresh(tx, id, "", name)
}

// served returns the definition under the names that it has been given.
func served(crd *definition) *customresource.Definition {
	served := &customresource.Definition{Spec: crd.Spec}
	served.Spec.Names = crd.Status.AcceptedNames
	served.Annotate(crd.Annotations)
	return served
}

// describe keeps nothing of the schema, which the compiler shares among all workspaces that have it.
func (d *Source) describe(ctx context.Context, stored *kv.Entry) (*catalog.Entry, int, error) {
	crd, err := d.table.Decode(ctx, stored)
	if err != nil || crd == nil {
		return nil, 0, err
	}
	source, err := served(crd).Source()
	if err != nil {
		return nil, 0, err
	}
	hash, key := source.Hash(), stored.Key
	load := func(r *kv.Reader) (customresource.Source, error) {
		ref := object.RefOf(key)
		crd, err := d.table.Get(r, ref.Cluster, "", ref.Name)
		if err != nil || crd == nil {
			return nil, err
		}
		return served(crd).Source()
	}
	const bytesPerVersion = 1024
	return &catalog.Entry{
		Description: served(crd).Describe(hash),
		Resource:    object.Local(crd.Spec.Group, crd.Spec.Names.Plural),
		Load:        func(r *kv.Reader) (descriptor.Implementation, error) { return d.compiler.Get(r, hash, load) },
		Owner:       owner, Terminating: object.Terminating(crd), Sources: []kv.Range{key}, AllowsLoss: allowsLoss(crd),
	}, bytesPerVersion * len(crd.Spec.Versions), nil
}
