// Package cluster answers, from the cache, what every request must know about
// its workspace: where a path leads, and the state of the LogicalCluster there.
package cluster

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/cache"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
)

// Resource is that of LogicalClusters.
var Resource = object.BuiltIn(core.SchemeGroupVersion.Group, "logicalclusters")

// Directory reads LogicalClusters, those of other shards too.
type Directory struct {
	// Table stores them. The workspace package gives it its rules.
	Table *object.Table[core.LogicalCluster]
	// Continue finishes resolving a path that leads to another shard. It is set during assembly.
	Continue func(r *store.Reader, path logical.Path, from Step) (logical.ID, error)

	copies         *foreign.Copies
	infos          *store.KeyView[*Info]
	foreignTenants *cache.LRUExpireCache
}

// NewDirectory also has the store refuse new objects in clusters that are missing or being deleted.
func NewDirectory(objects *object.Store, copies *foreign.Copies) *Directory {
	table := object.NewTable[core.LogicalCluster](objects, Resource, object.JSONCodec{Kind: core.SchemeGroupVersion.WithKind("LogicalCluster")})
	d := &Directory{Table: table, copies: copies, infos: object.View(table, Describe), foreignTenants: cache.NewLRUExpireCache(4096)}
	objects.AddGuard(d.guard)
	objects.AddIndex(indexMembers)
	copies.Kind(UnitKind, table.Resource).Permanent = func(unit foreign.Unit) bool { return unit.Cluster == logical.Root }
	return d
}

// UnitKind is that of the copy of another shard's LogicalCluster.
const UnitKind = "workspace"

// Unit returns the unit that holds a cluster's LogicalCluster.
func Unit(id logical.ID) foreign.Unit { return foreign.Unit{Kind: UnitKind, Cluster: id} }

// Key returns where a cluster's LogicalCluster lies.
func (d *Directory) Key(id logical.ID) store.Key { return d.Table.Key(id, "", core.LogicalClusterName) }

// Get returns nil for a cluster that has no LogicalCluster. The result is shared: do not modify it.
func (d *Directory) Get(r *store.Reader, id logical.ID) (*Info, error) {
	if id == "" || id == logical.Wildcard || id == logical.Unknown {
		return nil, nil
	}
	return d.infos.Get(r, d.Key(id))
}

// Edit changes a cluster's LogicalCluster, if it has one.
func (d *Directory) Edit(tx *store.Tx, id logical.ID, change func(*core.LogicalCluster) error) error {
	return d.Table.Edit(tx, id, "", core.LogicalClusterName, change)
}

// DeactivationKey is written whenever a cluster turns inactive, which ends the watches across all clusters.
var DeactivationKey = store.Meta.Key("deactivation")

func (d *Directory) guard(r *store.Reader, ref object.Ref) error {
	if ref.Cluster == logical.SystemAdmin || ref.Resource == d.Table.Resource {
		return nil
	}
	switch info, err := d.Get(r, ref.Cluster); {
	case err != nil:
		return err
	case info == nil:
		return apierrors.NewForbidden(ref.Resource.GroupResource(), ref.Name, fmt.Errorf("the workspace %q does not exist", ref.Cluster))
	case info.Phase == core.PhaseDeleting:
		return apierrors.NewForbidden(ref.Resource.GroupResource(), ref.Name, errors.New("unable to create new content because the workspace is being deleted"))
	}
	return nil
}
