package kv

import (
	"context"
	"errors"
)

// Hidden has a key for each workspace whose objects are being written in or erased. No list across workspaces shows them,
// and no watch hears of their changes. The deletion of the key shows them all at once.
//
// A key with a value also seals its workspace: the objects are a copy, of which there may be a part, so neither jobs nor
// the write pipeline may touch them. The value says who is at work.
const Hidden Prefix = "h/"

// IsHidden reports whether a workspace has a key below Hidden, as of the broadcaster's revision or a little later.
// It takes no lock, and so may be called from inside the broadcaster.
func (db *DB) IsHidden(cluster string) (hidden, sealed bool) {
	value, hidden := db.hidden.Load(cluster)
	return hidden, value == true
}

// HiddenAt returns the workspaces that were hidden at a revision, and whether each was sealed.
func (r *Reader) HiddenAt(revision int64) (map[string]bool, error) {
	set := map[string]bool{}
	for entry, err := range r.ScanAt(Hidden, revision) {
		if err != nil {
			return nil, err
		}
		set[Hidden.Split(entry.Key)[0]] = len(entry.Stored()) > 0
	}
	return set, nil
}

func (db *DB) readHidden(ctx context.Context, revision int64) error {
	set, err := db.Read(ctx).HiddenAt(revision)
	if errors.Is(err, ErrCompacted) { // the watch will find that too, and skip ahead
		set, err = db.Read(ctx).HiddenAt(0)
	}
	if err != nil {
		return err
	}
	for cluster, sealed := range set {
		db.hidden.Store(cluster, sealed)
	}
	for cluster := range db.hidden.Range {
		if _, still := set[cluster.(string)]; !still {
			db.hidden.Delete(cluster)
		}
	}
	return nil
}

func (db *DB) noteHidden(event *Event) {
	if cluster := Hidden.Split(event.Key)[0]; event.New == nil {
		db.hidden.Delete(cluster)
	} else {
		db.hidden.Store(cluster, len(event.New.Stored()) > 0)
	}
}

// Bulk lets the transaction write any number of objects of one resource. No watch must be able
// to resume between them, so they must be those of a hidden workspace. It returns the value of that one's key.
func (tx *Tx) Bulk(cluster string) (seal string, hidden bool, _ error) {
	entry, err := tx.Get(Hidden.Key(cluster))
	if entry == nil {
		return "", false, err
	}
	tx.bulk = cluster
	return string(entry.Value), true, nil
}

// HasRoom reports whether the transaction can also take an object of that size, with as many index keys as one can have.
func (tx *Tx) HasRoom(bytes int) bool {
	if len(tx.preconditions)+len(tx.empty) >= maxOps*5/8 { // reads fill it even while nothing is written
		return false
	} else if len(tx.order) == 0 {
		return true
	}
	for _, entry := range tx.written {
		if entry != nil {
			bytes += len(entry.Value)
		}
	}
	return len(tx.order) < maxOps*7/16 && bytes < PageBytes
}
