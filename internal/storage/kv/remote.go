package kv

import (
	"fmt"
	"strings"
)

// Remote stands in for the keys that other shards own. Only projections can read
// those, from a copy in this store or else from their owner, and nothing can write them.
type Remote interface {
	// Locate reports whether a range is another shard's, and the prefix below
	// which a copy of it would lie. That is empty for what is never copied.
	Locate(within Range) (copies Prefix, remote bool)
	// Read returns the owner's entries in the range, unless it reports that the copy is to be read.
	Read(r *Reader, within Range) (entries []*Entry, copied bool, err error)
	// Fence returns a key that changes before a workspace's objects are frozen for a move, with the revision at which
	// they are not. It returns no key if the workspace cannot move, and frozen also if it has left.
	Fence(cluster string) (key Key, revision int64, frozen bool)
}

// MovingError refuses the keys of a workspace that is another shard's, or is on its way in or out.
type MovingError struct {
	Cluster string
	// Gone is set if this shard holds nothing of it.
	Gone bool
}

func (e *MovingError) Error() string {
	return fmt.Sprintf("the workspace %s belongs to another shard, or is being moved", e.Cluster)
}

func (*MovingError) Unwrap() error { return ErrUnavailable }

// Elsewhere returns the error for a range of another shard's objects.
func (db *DB) Elsewhere(within Range) error {
	hidden, _ := db.IsHidden(clusterOf(within))
	return &MovingError{Cluster: clusterOf(within), Gone: !hidden}
}

// clusterOf returns nothing for a range that is not of one workspace's objects.
func clusterOf(within Range) string {
	if segments, ok := ObjectSegments(within); ok {
		return segments[3]
	}
	return ""
}

// RequireWritable has the transaction commit only while a workspace is neither frozen nor sealed.
// A transaction that writes one of the workspace's objects does so anyway.
func (tx *Tx) RequireWritable(cluster string) error {
	if tx.db.remote == nil {
		return nil
	}
	key, revision, frozen := tx.db.remote.Fence(cluster)
	if _, sealed := tx.db.IsHidden(cluster); frozen || sealed {
		return &MovingError{Cluster: cluster}
	}
	if key != "" {
		tx.require(key, revision)
	}
	return nil
}

func (tx *Tx) requireWritable() error {
	last := ""
	for _, key := range tx.order {
		if cluster := clusterOf(key); cluster != "" && cluster != last {
			if err := tx.RequireWritable(cluster); err != nil {
				return err
			}
			last = cluster
		}
	}
	return nil
}

// WithRemote returns a second handle on the same store, through which projections read other shards' keys too.
// The handle that Open returns knows of no other shard, and takes their keys for absent.
func (db *DB) WithRemote(remote Remote) *DB { return &DB{state: db.state, remote: remote} }

// WithoutRemote returns a Reader that takes the keys in this store for what they are, whichever shard owns their workspace.
// Neither a freeze nor a seal holds up its transactions.
func (r *Reader) WithoutRemote() *Reader {
	next := r.WithoutPreconditions()
	next.db = &DB{state: r.db.state}
	return next
}

func (db *DB) locate(within Range) (copies Prefix, remote bool) {
	if db.remote == nil {
		return "", false
	}
	return db.remote.Locate(within)
}

// refuseRemote keeps another shard's key from passing for an absent one.
func (db *DB) refuseRemote(within Range) error {
	if _, remote := db.locate(within); remote {
		return db.Elsewhere(within)
	}
	return nil
}

// Copy returns where a range lies below a prefix of copies.
func Copy[R Key | Prefix](copies Prefix, original R) R { return R(copies) + original }

// Original returns the key that one below Copies or Deleted stands for, or else the key itself.
func Original(key Key) (_ Key, copied bool) {
	if !Copies.Contains(key) && !Deleted.Contains(key) {
		return key, false
	}
	const before = 4 // the area, and three segments that name the group of keys
	parts := strings.SplitN(string(key), "/", before+1)
	return Key(parts[len(parts)-1]), true
}

// localRanges returns the ranges in which changes to these would show in this store.
func (db *DB) localRanges(ranges []Range) []Range {
	local := make([]Range, len(ranges))
	for i, within := range ranges {
		copies, _ := db.locate(within)
		switch original := within.(type) {
		case Key:
			local[i] = Copy(copies, original)
		case Prefix:
			local[i] = Copy(copies, original)
		}
	}
	return local
}

// original returns a copied entry under its owner's key. Nil stays nil.
func (e *Entry) original(copies Prefix) *Entry {
	if e == nil || copies == "" {
		return e
	}
	entry := *e
	entry.Key = Key(strings.TrimPrefix(string(e.Key), string(copies)))
	return &entry
}
