package kv

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Commit is the outcome of Update.
type Commit struct {
	// Revision is that of the writes, or zero if there were none.
	Revision int64
	// FollowedUp is set if deferred work ran, which may have changed the same keys again.
	FollowedUp bool
}

// Update runs attempt and commits its writes, starting over whenever a precondition
// fails. So attempt must have no effects but through tx. Its error is returned
// as it is. Update returns once the broadcaster has applied the writes.
func (db *DB) Update(ctx context.Context, attempt func(tx *Tx) error) (Commit, error) {
	return Update(db.Read(ctx), attempt)
}

// Update is DB.Update for a transaction that has the store, the context and the consistency of a reader.
// It is no part of any transaction that the reader is in.
func Update(like *Reader, attempt func(tx *Tx) error) (Commit, error) {
	db, ctx := like.db, like.ctx
	var held keyLock
	defer held.unlock()
	pauses := wait.Backoff{Duration: time.Millisecond / 2, Factor: 2, Jitter: 1, Steps: 7}
	for failures := 0; ; failures++ {
		commit, err := try(like, attempt, &held)
		conflict, failed := errors.AsType[*conflict](err)
		if !failed {
			return commit, err
		}
		// Those who contend for a key in this process queue for its lock. A pause is for other replicas.
		if conflict.key != "" && conflict.key != held.key {
			held.unlock()
			held = db.keyLocks.lock(ctx, conflict.key)
		} else if failures > 2 {
			select {
			case <-time.After(pauses.Step()):
			case <-ctx.Done():
			}
		}
		// The next attempt must not read the same stale projections.
		if err := cmp.Or(ctx.Err(), db.Sync(ctx)); err != nil {
			return Commit{}, err
		}
	}
}

// conflict is a precondition that has failed. Its key is set if the transaction would have written that too.
type conflict struct{ key Key }

func (*conflict) Error() string { return "a precondition failed" }

func try(like *Reader, attempt func(tx *Tx) error, held *keyLock) (commit Commit, err error) {
	tx := &Tx{Reader: *like, preconditions: map[Key]int64{}, read: map[Key]*Entry{}, written: map[Key]*Entry{}}
	tx.tx = tx
	defer func() {
		if commit.Revision != 0 {
			held.unlock()
		}
		for _, finish := range tx.deferred {
			finish(commit.Revision != 0)
		}
	}()
	if err = attempt(tx); errors.Is(err, ErrRunaway) {
		// Rules may chase each other over a state that never was, read partly before and partly after a commit.
		return Commit{}, cmp.Or(tx.findConflict(), err)
	} else if err != nil || len(tx.order) == 0 {
		return Commit{}, err
	}
	tx.revision, err = tx.commit()
	return Commit{Revision: tx.revision, FollowedUp: len(tx.deferred) > 0}, err
}

// findConflict returns a conflict if a key that the transaction has read has changed since.
func (tx *Tx) findConflict() error {
	keys := slices.Sorted(maps.Keys(tx.preconditions))
	queries := make([]Query, len(keys))
	for i, key := range keys {
		queries[i] = Query{Span: tx.db.at(key), KeysOnly: true}
	}
	pages, err := tx.readAll(queries)
	for i, page := range pages {
		key, revision := keys[i], int64(0)
		if len(page.Entries) > 0 {
			revision = page.Entries[0].Revision
		}
		if revision != tx.preconditions[key] {
			if _, writes := tx.written[key]; writes {
				return &conflict{key}
			}
			err = &conflict{}
		}
	}
	return err
}
