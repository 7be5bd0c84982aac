package replication

import (
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// When a workspace moves, its new shard needs copies of what it stands on, and no longer of the workspace itself.
// Its former shard needs copies of it, for the workspaces that stay.

// UsedBy returns the sets among whose Users an index key is. Such keys have the form <index>/<cluster>/<name>/....
func (c *Replicator) UsedBy(index kv.Key) (sets []Set) {
	segments := kv.Indexes.Split(index)
	if len(segments) < 3 {
		return nil
	}
	for name, kind := range c.kinds {
		set := Set{Kind: name, Cluster: logicalcluster.ID(segments[1])}
		if kind.Named {
			set.Name = segments[2]
		}
		if slices.ContainsFunc(kind.Users, func(users func(Set) kv.Prefix) bool { return users(set).Contains(index) }) &&
			!c.permanent(set) {
			sets = append(sets, set)
		}
	}
	return sets
}

// KeepUsed copies those sets of a workspace that has just left which have users here. Its objects must not have been erased yet.
func (c *Replicator) KeepUsed(r *kv.Reader, id logicalcluster.ID) error {
	for name, kind := range c.kinds {
		sets := []Set{{Kind: name, Cluster: id}}
		if kind.Named {
			sets = nil
			for entry, err := range r.WithoutRemote().Scan(kind.Resources[0].In(id, "")) {
				if err != nil {
					return err
				}
				sets = append(sets, Set{name, id, object.RefOf(entry.Key).Name})
			}
		}
		for _, set := range sets {
			var users []kv.Prefix
			for _, of := range kind.Users {
				users = append(users, of(set))
			}
			used, err := r.Occupied(users, 0)
			if err == nil && len(used) > 0 {
				err = c.Keep(r, set)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// DropOwn removes the copies of a workspace that is now this shard's. Nothing observes that, since the originals take their place.
func (c *Replicator) DropOwn(job *jobs.Job, id logicalcluster.ID) error {
	var prefixes []kv.Prefix
	for _, area := range []kv.Prefix{kv.Copies, kv.ReplicationSets} {
		for name := range c.kinds {
			prefixes = append(prefixes, area.In(name, string(id)))
		}
	}
	occupied, err := job.Occupied(prefixes, 0)
	for _, prefix := range occupied {
		for entry, err := range job.Scan(prefix) {
			if err == nil {
				err = job.Update(func(tx *kv.Tx) error {
					tx.Delete(entry.Key)
					if kv.ReplicationSets.Contains(entry.Key) {
						tx.Delete(c.dropping.Key(kv.ReplicationSets.Split(entry.Key)...))
					}
					return tx.RequireWritable(string(id))
				})
			}
			if err != nil {
				return err
			}
		}
	}
	return err
}
