package crd

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/api"
	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/custom"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
)

var owner = cluster.Owner{CRD: true}

// Entry implements catalog.Source.
func (d *definitions) Entry(r *store.Reader, id logical.ID, resource schema.GroupResource, _ cluster.Owner) (*catalog.Entry, error) {
	return d.entries.Get(r, d.table.Key(id, "", custom.DefinitionName(resource.Group, resource.Resource)))
}

// Reconsider implements catalog.Source.
func (d *definitions) Reconsider(tx *store.Tx, id logical.ID, name string) error {
	return d.table.Refresh(tx, id, "", name)
}

// served returns the definition under the names that it has been given.
func served(crd *definition) *custom.Definition {
	served := &custom.Definition{Spec: crd.Spec}
	served.Spec.Names = crd.Status.AcceptedNames
	served.Annotate(crd.Annotations)
	return served
}

// describe keeps nothing of the schema, which the compiler shares among all workspaces that have it.
func (d *definitions) describe(ctx context.Context, stored *store.Entry) (*catalog.Entry, int, error) {
	crd, err := d.table.Decode(ctx, stored)
	if err != nil || crd == nil {
		return nil, 0, err
	}
	source, err := served(crd).Source()
	if err != nil {
		return nil, 0, err
	}
	hash, key := source.Hash(), stored.Key
	load := func(r *store.Reader) (custom.Source, error) {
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
		Load:        func(r *store.Reader) (api.Implementation, error) { return d.env.Compiler.Get(r, hash, load) },
		Owner:       owner, Terminating: object.Terminating(crd), Sources: []store.Range{key}, AllowsLoss: allowsLoss(crd),
	}, bytesPerVersion * len(crd.Spec.Versions), nil
}
