package workspacetype

import (
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Types reads the WorkspaceTypes of all workspaces, on any shard.
type Types struct {
	Store *object.TypedStore[tenancy.WorkspaceType]

	clusters *directory.Directory
	byName   *kv.KeyProjection[*tenancy.WorkspaceType]
	lineages *kv.KeyProjection[[]ID]
}

// NewTypes takes the identity of the root's export from which the kind is bound.
func NewTypes(clusters *directory.Directory, identity string) *Types {
	group := tenancy.SchemeGroupVersion
	store := object.NewTypedStore[tenancy.WorkspaceType](clusters.Store.Objects(), object.Bound(group.Group, "workspacetypes", identity),
		object.JSONCodec{Kind: group.WithKind("WorkspaceType")})
	return &Types{
		Store: store, clusters: clusters,
		byName: object.Projection(store, func(found *tenancy.WorkspaceType) (*tenancy.WorkspaceType, error) { return found, nil }),
		lineages: object.Projection(clusters.Store, func(lc *core.LogicalCluster) ([]ID, error) {
			if lc == nil {
				return nil, nil
			}
			return Pinned(lc.Annotations), nil
		}),
	}
}

// Object returns a type without its workspace, or nil. It is shared: do not modify it.
func (t *Types) Object(r *kv.Reader, id ID) (*tenancy.WorkspaceType, error) {
	return t.byName.Get(r, t.Key(id))
}

// Key returns where a type is stored.
func (t *Types) Key(id ID) kv.Key { return t.Store.Key(id.Cluster, "", id.Name) }

// PinnedBy returns the lineage that a workspace was admitted with. It is shared: do not modify it.
func (t *Types) PinnedBy(r *kv.Reader, id logicalcluster.ID) ([]ID, error) {
	return t.lineages.Get(r, t.clusters.Key(id))
}

// Get returns nil if the type, or its workspace, is gone.
func (t *Types) Get(r *kv.Reader, id ID) (*Type, error) {
	home, err := t.clusters.Get(r, id.Cluster)
	if err != nil || home == nil {
		return nil, err
	}
	found, err := t.Object(r, id)
	if err != nil || found == nil {
		return nil, err
	}
	return &Type{found, home}, nil
}

// LoadPinned returns the types of a pinned lineage, or an UnusableError if one is gone.
func (t *Types) LoadPinned(r *kv.Reader, ids []ID) (Lineage, error) {
	types := make(Lineage, len(ids))
	for i, id := range ids {
		found, err := t.Get(r, id)
		if err != nil {
			return nil, err
		}
		types[i] = found
		if found == nil {
			return nil, unusablef("the workspace type %q no longer exists", t.Describe(r, id))
		}
	}
	return types, nil
}

// Describe names a type by the path of its workspace, for messages. One whose path cannot be found keeps its id.
func (t *Types) Describe(r *kv.Reader, id ID) string {
	home, err := t.clusters.Get(r, id.Cluster)
	if err != nil {
		klog.V(2).InfoS("Cannot find the path of a type's workspace", "type", id, "err", err)
	}
	if home == nil {
		return id.String()
	}
	return string(home.Path.Join(id.Name))
}

// Attributes returns the question whether a user has a verb on a type.
func Attributes(who user.Info, verb, name string) authorizer.AttributesRecord {
	return authorizer.AttributesRecord{
		User: who, Verb: verb, ResourceRequest: true, Name: name,
		APIGroup: tenancy.SchemeGroupVersion.Group, APIVersion: tenancy.SchemeGroupVersion.Version, Resource: "workspacetypes",
	}
}
