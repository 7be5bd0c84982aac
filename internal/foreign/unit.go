// Package foreign lets a shard read the few objects of other shards that its own
// workspaces stand on. What they use for long, it copies into its store and
// keeps up to date, so that they work while the owner is down.
package foreign

import (
	"context"
	"fmt"

	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

// Unit is some keys of one workspace that are copied together.
type Unit struct {
	Kind    string     `json:"kind"`
	Cluster logical.ID `json:"cluster"`
	Name    string     `json:"name,omitempty"`
}

// record is the key that says that the unit is kept, and holds its version.
func (u Unit) record() store.Key { return store.Units.Key(u.Kind, string(u.Cluster), u.Name) }

// copies is where the unit's keys lie, each under the name that its owner has for it.
func (u Unit) copies() store.Prefix { return store.Copies.In(u.Kind, string(u.Cluster), u.Name) }

func unitOfRecord(key store.Key) Unit {
	s := store.Units.Split(key)
	return Unit{s[0], logical.ID(s[1]), s[2]}
}

// Kind says what the units of one kind hold. Members can read nothing else of each other.
type Kind struct {
	// Resources are those whose objects it holds: all in the workspace or, if Named, the one with the unit's name.
	Resources []object.Resource
	Named     bool
	// System are the resources whose objects in the owner's system:admin it holds.
	System []object.Resource
	// More returns further keys that a unit holds.
	More []func(r *store.Reader, unit Unit) ([]store.Range, error)
	// Users returns indexes. A copy is dropped when they are all empty, unless it is Permanent.
	Users     []func(Unit) store.Prefix
	Permanent func(Unit) bool
	// OnKey sees each change to the copy of a key from More, in its transaction.
	OnKey []func(tx *store.Tx, unit Unit, key store.Key)
}

// Copies is safe for concurrent use once the server has been assembled.
type Copies struct {
	*peer.Peers
	objects *object.Store

	kinds      map[string]*Kind
	byResource map[object.Resource]string
	observers  []object.Observer

	versions *store.KeyView[string]
	keySums  *store.KeyView[string]
	sums     *store.PrefixView[string]
	dropping work.Kind
	// stopping ends the calls that wait for a change.
	stopping <-chan struct{}
}

// New has the store's views read other shards' keys through it, and lets those shards read this one's.
func New(peers *peer.Peers, objects *object.Store, jobs *work.Queue, stopping <-chan struct{}) *Copies {
	c := &Copies{Peers: peers, objects: objects, kinds: map[string]*Kind{}, byResource: map[object.Resource]string{}, stopping: stopping}
	c.versions = store.NewKeyView(func(_ context.Context, entry *store.Entry) (string, int, error) {
		if entry == nil {
			return "", 0, nil
		}
		return string(entry.Value), len(entry.Value), nil
	})
	c.dropping = jobs.Register("drop-copy", c.drop)
	c.serve()
	objects.DB.SetForeign(c)
	return c
}

// Kind returns a kind of unit, for the packages that know its content to fill in during assembly. Its name is stored.
func (c *Copies) Kind(name string, resources ...object.Resource) *Kind {
	if c.kinds[name] == nil {
		c.kinds[name] = &Kind{}
	}
	for _, resource := range resources {
		c.byResource[resource] = name
	}
	c.kinds[name].Resources = append(c.kinds[name].Resources, resources...)
	return c.kinds[name]
}

// AddObserver sees each change to the copy of an object, in its transaction.
func (c *Copies) AddObserver(observer object.Observer) { c.observers = append(c.observers, observer) }

// unitOf reports whether a range is another shard's, and which unit holds it. That has no Kind if none does.
func (c *Copies) unitOf(within store.Range) (unit Unit, foreign bool) {
	if c.Alone() {
		return unit, false
	}
	resource, id, isObjects := object.PlaceOf(within)
	if !isObjects || !logical.ValidName(string(id)) || c.Owns(id) {
		return unit, false
	}
	unit = Unit{Kind: c.byResource[resource], Cluster: id}
	if unit.Kind != "" && c.kinds[unit.Kind].Named {
		key, isKey := within.(store.Key)
		if !isKey {
			return Unit{}, true
		}
		unit.Name = object.RefOf(key).Name
	}
	return unit, true
}

// Locate implements store.Foreign.
func (c *Copies) Locate(within store.Range) (store.Prefix, bool) {
	unit, foreign := c.unitOf(within)
	if unit.Kind == "" {
		return "", foreign
	}
	return unit.copies(), true
}

// Read implements store.Foreign.
func (c *Copies) Read(ctx context.Context, within store.Range) (entries []*store.Entry, copied bool, _ error) {
	unit, _ := c.unitOf(within)
	if unit.Kind == "" {
		return nil, false, fmt.Errorf("%s belongs to another shard, which does not share it", within)
	}
	if copied, err := c.current(ctx, unit); err != nil || copied {
		return nil, copied, err
	}
	content, err := c.fetch(ctx, unit, "")
	if err != nil {
		return nil, false, err
	}
	for _, item := range content.Items {
		if within.Contains(item.Key) {
			value, err := c.seal(ctx, item)
			if err != nil {
				return nil, false, err
			}
			entries = append(entries, &store.Entry{Key: item.Key, Value: value})
		}
	}
	return entries, false, nil
}

// Where returns where this shard has a range from the More of a unit, which must be its own or kept.
func Where[R store.Key | store.Prefix](c *Copies, unit Unit, original R) R {
	if c.Owns(unit.Cluster) {
		return original
	}
	return store.Copy(unit.copies(), original)
}
