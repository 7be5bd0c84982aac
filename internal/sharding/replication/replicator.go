package replication

import (
	"context"
	"errors"
	"maps"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Set is a replication set: some keys of one workspace that are copied together.
type Set struct {
	Kind    string            `json:"kind"`
	Cluster logicalcluster.ID `json:"cluster"`
	Name    string            `json:"name,omitempty"`
}

// record is the key that says that the set is kept, and holds its version.
func (s Set) record() kv.Key { return kv.ReplicationSets.Key(s.Kind, string(s.Cluster), s.Name) }

// copies is where the set's keys lie, each under the name that its owner has for it.
func (s Set) copies() kv.Prefix { return kv.Copies.In(s.Kind, string(s.Cluster), s.Name) }

func setOfRecord(key kv.Key) Set {
	parts := kv.ReplicationSets.Split(key)
	return Set{parts[0], logicalcluster.ID(parts[1]), parts[2]}
}

// Kind says what the sets of one kind hold. Members can read nothing else of each other.
type Kind struct {
	// Resources are those whose objects it holds: all in the workspace or, if Named, the one with the set's name.
	Resources []object.Resource
	Named     bool
	// System are the resources whose objects in the owner's system:admin it holds.
	System []object.Resource
	// More returns further keys that a set holds.
	More []func(r *kv.Reader, set Set) ([]kv.Range, error)
	// Chooser, if set, lets More name objects of the set's workspace, and tells which of those it holds. Their copies can be watched.
	Chooser func(r *kv.Reader, set Set) (func(*object.Stored) (bool, error), error)
	// Users returns indexes. A copy is dropped when they are all empty, unless it is Permanent.
	Users     []func(Set) kv.Prefix
	Permanent func(Set) bool
	// OnKey sees each change to the copy of a key from More, in its transaction.
	OnKey []func(tx *kv.Tx, set Set, key kv.Key)
}

// Replicator is safe for concurrent use once the server has been assembled.
type Replicator struct {
	peers     *rpc.Peers
	placement placement.Placement
	db        *kv.DB
	// objects only encrypts and decrypts.
	objects *object.Store

	kinds      map[string]Kind
	byResource map[object.Resource]string
	observers  []object.Observer

	versions *kv.KeyProjection[string]
	keySums  *kv.KeyProjection[string]
	sums     *kv.PrefixProjection[string]
	dropping jobs.Kind
	// stopping ends the calls that wait for a change.
	stopping <-chan struct{}
}

// New takes a store that holds only this shard's keys, and lets other shards read those that are replicated.
func New(peers *rpc.Peers, owners placement.Placement, objects *object.Store, jobs *jobs.Queue, stopping <-chan struct{}) *Replicator {
	c := &Replicator{
		peers: peers, placement: owners, objects: objects, stopping: stopping,
		kinds: map[string]Kind{MemberListSet.Kind: memberListKind},
	}
	c.versions = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (string, int, error) {
		if entry == nil {
			return "", 0, nil
		}
		return string(entry.Value), len(entry.Value), nil
	})
	c.dropping = jobs.Register("drop-copy", c.drop)
	c.serve()
	c.db = objects.DB.WithRemote(c)
	return c
}

// DB returns the store as every layer above must use it: its projections read other shards' keys too.
func (c *Replicator) DB() *kv.DB { return c.db }

// Config is all that shards replicate.
type Config struct {
	// Kinds are by name, which is stored.
	Kinds map[string]Kind
	// Observers see each change to the replica of an object, in its transaction.
	Observers []object.Observer
}

// Freeze gives the replicator its Config, once, before anything is replicated. It is not an argument of New
// because a shard learns the names of some resources from the root shard when it joins.
func (c *Replicator) Freeze(config Config) error {
	if c.byResource != nil {
		return errors.New("the kinds of replication sets are frozen already")
	}
	maps.Copy(c.kinds, config.Kinds)
	c.observers, c.byResource = config.Observers, map[object.Resource]string{}
	for name, kind := range config.Kinds {
		for _, resource := range kind.Resources {
			c.byResource[resource] = name
		}
	}
	return nil
}

// setOf reports whether a range is another shard's, and which set holds it. That has no Kind if none does.
func (c *Replicator) setOf(within kv.Range) (set Set, remote bool) {
	if c.peers.Alone() {
		return set, false
	}
	resource, id, isObjects := object.PlaceOf(within)
	if !isObjects || !logicalcluster.ValidName(string(id)) || c.placement.Owns(id) {
		return set, false
	}
	set = Set{Kind: c.byResource[resource], Cluster: id}
	if set.Kind != "" && c.kinds[set.Kind].Named {
		key, isKey := within.(kv.Key)
		if !isKey {
			return Set{}, true
		}
		set.Name = object.RefOf(key).Name
	}
	return set, true
}

// Locate implements kv.Remote.
func (c *Replicator) Locate(within kv.Range) (kv.Prefix, bool) {
	set, remote := c.setOf(within)
	if set.Kind == "" {
		return "", remote
	}
	return set.copies(), true
}

// Read implements kv.Remote.
func (c *Replicator) Read(r *kv.Reader, within kv.Range) (entries []*kv.Entry, copied bool, _ error) {
	set, _ := c.setOf(within)
	if set.Kind == "" {
		return nil, false, c.db.Elsewhere(within)
	}
	if copied, err := c.current(r, set); err != nil || copied {
		return nil, copied, err
	}
	content, err := c.fetch(r, set, "")
	if err != nil {
		return nil, false, err
	}
	for _, item := range content.Items {
		if within.Contains(item.Key) {
			value, err := c.seal(r.Context(), item)
			if err != nil {
				return nil, false, err
			}
			entries = append(entries, &kv.Entry{Key: item.Key, Value: value})
		}
	}
	return entries, false, nil
}

// Fence implements kv.Remote.
func (c *Replicator) Fence(cluster string) (key kv.Key, revision int64, frozen bool) {
	id := logicalcluster.ID(cluster)
	if c.peers.Alone() || id == logicalcluster.Root || !logicalcluster.ValidName(cluster) {
		return "", 0, false
	}
	// If it changes after this, Owns may be wrong, but the key has another revision.
	moved := c.placement.Relocation(id)
	return placement.Key(id), moved.Revision(), moved.State != "" || !c.placement.Owns(id)
}

// Where returns where this shard has a range from the More of a set, which must be its own or kept.
func Where[R kv.Key | kv.Prefix](c *Replicator, set Set, original R) R {
	if c.placement.Owns(set.Cluster) {
		return original
	}
	return kv.Copy(set.copies(), original)
}
