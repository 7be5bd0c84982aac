package workspacetype

import (
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// WorkspacesOf covers the index keys of the workspaces of a type. The default types
// have none: nearly every workspace has one, and only an admin can change them.
func WorkspacesOf(id ID) kv.Prefix { return workspacesOfTypesIn(id.Cluster).In(id.Name) }

func workspacesOfTypesIn(home logicalcluster.ID) kv.Prefix {
	return kv.Indexes.In("type", string(home))
}

// IndexByType returns a LogicalCluster's keys among the workspaces of its types.
func IndexByType(stored *object.Stored) (keys []kv.Key, err error) {
	meta, err := stored.Meta()
	if err != nil {
		return nil, err
	}
	for _, id := range WithLaterBases(meta.Annotations) {
		if !id.IsDefault() {
			keys = append(keys, WorkspacesOf(id).Key(string(stored.Cluster)))
		}
	}
	return keys, nil
}

// Candidates covers keys whose next segment is a cluster that may have the type.
func (t *Types) Candidates(id ID) kv.Prefix {
	if id.IsDefault() {
		return directory.Resource.All()
	}
	return WorkspacesOf(id)
}

// IsDefaultType reports whether a set is that of a type which every root has.
func IsDefaultType(set replication.Set) bool { return ID{set.Cluster, set.Name}.IsDefault() }

// WorkspacesOfType covers the index keys of this shard's workspaces of a set's type.
func WorkspacesOfType(set replication.Set) kv.Prefix { return WorkspacesOf(ID{set.Cluster, set.Name}) }

// WorkspacesOfTypesIn covers the index keys of this shard's workspaces of any type in a set's workspace.
func WorkspacesOfTypesIn(set replication.Set) kv.Prefix { return workspacesOfTypesIn(set.Cluster) }
