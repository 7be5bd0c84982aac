// Package cluster answers, from the cache, what every request must know about
// its workspace: where a path leads, and the state of the LogicalCluster there.
package cluster

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
)

// Directory reads the LogicalClusters of this shard.
type Directory struct {
	// Table stores them. The workspace package gives it its rules.
	Table *object.Table[core.LogicalCluster]

	infos *store.KeyView[*Info]
}

// NewDirectory also has the store refuse new objects in clusters that are missing or being deleted.
func NewDirectory(objects *object.Store) *Directory {
	table := object.NewTable[core.LogicalCluster](objects, object.BuiltIn(core.SchemeGroupVersion.Group, "logicalclusters"),
		object.JSONCodec{Kind: core.SchemeGroupVersion.WithKind("LogicalCluster")})
	d := &Directory{Table: table, infos: object.View(table, Describe)}
	objects.AddGuard(d.guard)
	return d
}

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

// PathKey returns the key that holds the id of the cluster with that canonical path.
func PathKey(path logical.Path) store.Key { return store.Paths.Key(string(path)) }

var paths = store.NewKeyView(func(_ context.Context, entry *store.Entry) (logical.ID, int, error) {
	if entry == nil {
		return logical.Unknown, 0, nil
	}
	return logical.ID(entry.Value), len(entry.Value), nil
})

// Resolve returns the id to which a path leads, or logical.Unknown. A bare id
// is returned as it is, whether or not such a cluster exists.
func (d *Directory) Resolve(r *store.Reader, path logical.Path) (logical.ID, error) {
	start, rest := path.Split()
	if rest == "" {
		return start, nil
	}
	base := logical.Path(start)
	if start != logical.Root {
		info, err := d.Get(r, start)
		if err != nil || info == nil {
			return logical.Unknown, err
		}
		base = info.Path
	}
	return paths.Get(r, PathKey(base.Join(rest)))
}

// Find returns the cluster to which a reference leads, or nil. An empty reference means here.
func (d *Directory) Find(r *store.Reader, here logical.ID, reference string) (*Info, error) {
	if reference == "" {
		return d.Get(r, here)
	}
	id, err := d.Resolve(r, logical.Path(reference))
	if err != nil {
		return nil, err
	}
	return d.Get(r, id)
}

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
