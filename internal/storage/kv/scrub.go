package kv

import (
	"context"
	"errors"
)

// ErrHeld puts off a Scrub while a dump needs the history.
var ErrHeld = errors.New("a backup is being taken")

// ErrNeverCompacts refuses a Scrub of a store that has Options.NeverCompact.
var ErrNeverCompacts = errors.New("compaction is left to etcd")

// Scrub discards every value that has been replaced or deleted. It reports whether
// those also leave etcd's files, which on an external etcd is up to its owner.
func (db *DB) Scrub(ctx context.Context) (files bool, _ error) {
	if db.neverCompact {
		return false, ErrNeverCompacts
	}
	revision := db.Revision()
	if oldest, err := db.unheld(ctx, revision); err != nil {
		return false, err
	} else if oldest < revision {
		return false, ErrHeld
	}
	if err := db.compact(ctx, revision, true); err != nil || !db.local() {
		return false, err
	}
	return true, db.embedded.Scrub(ctx)
}
