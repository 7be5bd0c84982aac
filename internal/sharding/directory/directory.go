package directory

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/cache"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Resource is that of LogicalClusters.
var Resource = object.BuiltIn(core.SchemeGroupVersion.Group, "logicalclusters")

// Directory reads LogicalClusters, those of other shards too.
type Directory struct {
	// Store stores them. The workspace package gives it its rules.
	Store *object.TypedStore[core.LogicalCluster]
	// Locator follows the paths that lead to other shards.
	Locator *Locator

	peers         *rpc.Peers
	placement     placement.Placement
	infos         *kv.KeyProjection[*Info]
	remoteTenants *cache.LRUExpireCache
}

// NewDirectory returns the directory of the LogicalClusters in a store.
func NewDirectory(objects *object.Store, peers *rpc.Peers, owners placement.Placement) *Directory {
	table := object.NewTypedStore[core.LogicalCluster](objects, Resource, object.JSONCodec{
		Kind: core.SchemeGroupVersion.WithKind("LogicalCluster"),
	})
	d := &Directory{
		Store: table, peers: peers, placement: owners,
		infos: object.Projection(table, Describe), remoteTenants: cache.NewLRUExpireCache(4096),
	}
	d.Locator = &Locator{peers: peers, placement: owners, local: func(ctx context.Context, path logicalcluster.Path) (Step, error) {
		return d.Follow(objects.DB.Read(ctx), path)
	}}
	followMethod.Serve(peers, d.Locator.answerFollow)
	return d
}

// SetKind is that of the copy of another shard's LogicalCluster.
const SetKind = "workspace"

// ReplicationSet returns the set that holds a cluster's LogicalCluster.
func ReplicationSet(id logicalcluster.ID) replication.Set {
	return replication.Set{Kind: SetKind, Cluster: id}
}

// Key returns where a cluster's LogicalCluster lies.
func (d *Directory) Key(id logicalcluster.ID) kv.Key {
	return d.Store.Key(id, "", core.LogicalClusterName)
}

// Get returns nil for a cluster that has no LogicalCluster. The result is shared: do not modify it.
func (d *Directory) Get(r *kv.Reader, id logicalcluster.ID) (*Info, error) {
	if id == "" || id == logicalcluster.Wildcard || id == logicalcluster.Unknown {
		return nil, nil
	}
	return d.infos.Get(r, d.Key(id))
}

// Edit changes a cluster's LogicalCluster, if it has one.
func (d *Directory) Edit(tx *kv.Tx, id logicalcluster.ID, change func(*core.LogicalCluster) error) error {
	return d.Store.Edit(tx, id, "", core.LogicalClusterName, change)
}

// DeactivationKey is written whenever a cluster turns inactive, which ends the watches across all clusters.
var DeactivationKey = kv.Meta.Key("deactivation")

// RequireWorkspace is the create check that refuses objects in a workspace that is missing or being deleted.
func (d *Directory) RequireWorkspace(r *kv.Reader, ref object.Ref) error {
	if ref.Cluster == logicalcluster.SystemAdmin || ref.Resource == d.Store.Resource {
		return nil
	}
	switch info, err := d.Get(r, ref.Cluster); {
	case err != nil:
		return err
	case info == nil:
		return apierrors.NewForbidden(ref.Resource.GroupResource(), ref.Name, fmt.Errorf("the workspace %q does not exist", ref.Cluster))
	case info.Phase == core.PhaseDeleting:
		return apierrors.NewForbidden(ref.Resource.GroupResource(), ref.Name,
			errors.New("unable to create new content because the workspace is being deleted"))
	}
	return nil
}
