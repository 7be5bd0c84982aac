package placement

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Placement says where workspaces are, as one member sees it. It does not know whether they exist.
type Placement interface {
	// Owns reports whether a workspace is on this shard. Each shard has its own system clusters, and a proxy owns nothing.
	Owns(id logicalcluster.ID) bool
	// Owner returns the name of a workspace's shard. It may ask the root shard, since that shard may have joined a moment ago,
	// and waits while this shard is handing the workspace over.
	Owner(ctx context.Context, id logicalcluster.ID) (string, error)
	// KnownOwner is Owner without asking or waiting. It suits a workspace that this member has dealt with before.
	KnownOwner(id logicalcluster.ID) string
	// Ask calls a function with the workspace's shard, which may be this one, and again if that has failed because the workspace has moved.
	Ask(ctx context.Context, id logicalcluster.ID, call func(shard string) error) error
	// Relocation returns the zero value for a workspace that is where its id says.
	Relocation(id logicalcluster.ID) Relocation
	// Settled is Relocation once that has no State. It gives up after a few seconds.
	Settled(ctx context.Context, id logicalcluster.ID) (Relocation, error)
	// Learn takes what another member has said, and reports whether that was news. Only its own store tells a shard what it owns.
	Learn(id logicalcluster.ID, heard Relocation) bool
}

// Relocation says that a workspace is on another shard than its id names, or has been.
// It is stored and sent as JSON: fields may be added, but never changed.
type Relocation struct {
	Shard string `json:"shard,omitempty"`
	// Generation rises with each change of the shard. Of two relocations, the higher one holds.
	Generation int64 `json:"generation,omitempty"`

	// The rest is one shard's own.

	State State `json:"state,omitempty"`
	// Since is the revision at which the workspace began to arrive here.
	Since int64 `json:"since,omitempty"`
	// revision is that of its key, or zero if it has only been heard of.
	revision int64
}

// State is how far the shard that a workspace leaves has come with the switch.
type State string

const (
	// Frozen workspaces can be read but not written.
	Frozen State = "frozen"
	// HandingOver ones belong to their new shard, which has yet to confirm that it serves them.
	HandingOver State = "handing-over"
)

// Public returns what other members are told.
func (r Relocation) Public() Relocation { return Relocation{Shard: r.Shard, Generation: r.Generation} }

// Revision is that of the relocation's key in this shard's store, or zero if it has none.
func (r Relocation) Revision() int64 { return r.revision }

// Key returns where a shard keeps a workspace's relocation.
func Key(id logicalcluster.ID) kv.Key { return kv.Relocations.Key(string(id)) }

// Parse reads a stored relocation. That of nil is zero.
func Parse(entry *kv.Entry) (relocation Relocation, _ error) {
	if entry == nil {
		return relocation, nil
	}
	if err := json.Unmarshal(entry.Value, &relocation); err != nil {
		return relocation, fmt.Errorf("%s is damaged: %w", entry.Key, err)
	}
	relocation.revision = entry.Revision
	return relocation, nil
}

// Edit changes a workspace's relocation in this shard's store.
func Edit(tx *kv.Tx, id logicalcluster.ID, change func(*Relocation) error) error {
	entry, err := tx.Get(Key(id))
	if err != nil {
		return err
	}
	before, err := Parse(entry)
	after := before
	if err == nil {
		err = change(&after)
	}
	if err != nil || after == before {
		return err
	}
	if after.Generation == 0 && after.State == "" {
		tx.Delete(Key(id))
		return nil
	}
	encoded, err := json.Marshal(after)
	tx.Put(Key(id), encoded)
	return err
}
