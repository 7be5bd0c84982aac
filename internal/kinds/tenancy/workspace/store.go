package workspace

import (
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// NewStore returns the store of Workspaces, which are bound from the root's export with that identity.
func NewStore(objects *object.Store, identity string) *object.TypedStore[tenancy.Workspace] {
	group := tenancy.SchemeGroupVersion
	return object.NewTypedStore[tenancy.Workspace](objects, object.Bound(group.Group, "workspaces", identity),
		object.JSONCodec{Kind: group.WithKind("Workspace")})
}

// Cluster returns a workspace's LogicalCluster, or nil. The caller may modify it.
func Cluster(r *kv.Reader, clusters *directory.Directory, id logicalcluster.ID) (*core.LogicalCluster, error) {
	return clusters.Store.Get(r, id, "", core.LogicalClusterName)
}
