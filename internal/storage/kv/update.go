package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"
)

// Commit is the outcome of Update.
type Commit struct {
	// Revision is that of the writes, or zero if there were none.
	Revision int64
	// FollowedUp is set if deferred work ran, which may have changed the same keys again.
	FollowedUp bool
}

// Update runs attempt and commits its writes, starting over whenever a guard
// fails. So attempt must have no effects but through tx. Its error is returned
// as it is. Update returns once the hub has applied the writes.
func (db *DB) Update(ctx context.Context, attempt func(tx *Tx) error) (Commit, error) {
	return Update(db.Read(ctx), attempt)
}

// Update is DB.Update for a transaction that has the store, the context and the consistency of a reader.
// It is no part of any transaction that the reader is in.
func Update(like *Reader, attempt func(tx *Tx) error) (Commit, error) {
	db, ctx := like.db, like.ctx
	var held turn
	defer held.end()
	for failures := 0; ; failures++ {
		commit, err := try(like, attempt, &held)
		conflict, failed := errors.AsType[*conflict](err)
		if !failed {
			return commit, err
		}
		// Those who contend for a key here take turns. A pause is for other replicas.
		if conflict.key != "" && conflict.key != held.key {
			held.end()
			held = db.turns.await(ctx, conflict.key)
		} else if failures > 2 {
			select {
			case <-time.After(rand.N(time.Millisecond << min(failures-2, 7))): //nolint:gosec // It is only jitter.
			case <-ctx.Done():
			}
		}
		// The next attempt must not read the same stale views.
		if err := cmp.Or(ctx.Err(), db.Sync(ctx)); err != nil {
			return Commit{}, err
		}
	}
}

// conflict is a guard that has failed. Its key is set if the transaction would have written that too.
type conflict struct{ key Key }

func (*conflict) Error() string { return "a guard failed" }

func try(like *Reader, attempt func(tx *Tx) error, held *turn) (commit Commit, err error) {
	tx := &Tx{Reader: *like, guards: map[Key]int64{}, read: map[Key]*Entry{}, written: map[Key]*Entry{}}
	tx.tx = tx
	defer func() {
		if commit.Revision != 0 {
			held.end()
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
	revision, err := tx.commit()
	return Commit{Revision: revision, FollowedUp: len(tx.deferred) > 0}, err
}

// findConflict returns a conflict if a key that the transaction has read has changed since.
func (tx *Tx) findConflict() error {
	keys := slices.Sorted(maps.Keys(tx.guards))
	ops := make([]clientv3.Op, len(keys))
	for i, key := range keys {
		ops[i] = tx.db.rangeOp(key, PageOptions{})
		clientv3.WithKeysOnly()(&ops[i])
	}
	pages, err := tx.readAll(ops)
	for i, page := range pages {
		if key := keys[i]; append(page.Entries, Entry{})[0].Revision != tx.guards[key] {
			if _, writes := tx.written[key]; writes {
				return &conflict{key}
			}
			err = &conflict{}
		}
	}
	return err
}

func (tx *Tx) commit() (int64, error) {
	db := tx.db
	ops, err := tx.operations()
	if err != nil {
		return 0, err
	}
	if err := db.admit(tx.ctx, tx.grows); err != nil {
		return 0, err
	}
	guards := make([]clientv3.Cmp, 0, len(tx.guards)+len(tx.empty))
	for key, revision := range tx.guards {
		guards = append(guards, clientv3.Compare(clientv3.ModRevision(db.prefix+string(key)), "=", db.offset.toEtcd(revision)))
	}
	for _, prefix := range tx.empty {
		guards = append(guards, clientv3.Compare(clientv3.CreateRevision(db.prefix+string(prefix)), "=", 0).WithPrefix())
	}

	ctx, cancel := context.WithTimeout(tx.ctx, callTimeout)
	defer cancel()
	if err := db.lost.err(); err != nil {
		return 0, err
	}
	start, before := time.Now(), db.landmark()
	response, err := db.send(ctx, guards, ops)
	if err == nil && !response.Succeeded {
		db.conflicts.Add(1)
		return 0, cmp.Or[error](tx.findConflict(), &conflict{})
	}
	if err == nil && !db.local() {
		written := db.offset.fromEtcd(response.Header.Revision)
		err = db.pass(before, landmark{written, written})
	}
	if err := tx.noteSent(err); err != nil {
		return 0, err
	}
	db.commits.Add(1)
	db.commitTime.Add(int64(time.Since(start)))
	revision := db.offset.fromEtcd(response.Header.Revision)
	if err := db.hub.await(ctx, revision); err != nil {
		// The write is durable, and each request waits for the hub before it reads.
		klog.V(2).InfoS("Stopped waiting for the hub to apply a write", "revision", revision, "err", err)
	}
	return revision, nil
}

// operations checks the writes against the store's rules and renders them for etcd.
func (tx *Tx) operations() ([]clientv3.Op, error) {
	prefix := tx.db.prefix
	ops := make([]clientv3.Op, 0, len(tx.order)+1)
	resources := map[string]bool{}
	size := 0
	for _, key := range tx.order {
		if len(key) > MaxKeyBytes {
			return nil, fmt.Errorf("%w: a name makes a key of %d bytes, and the limit is %d", ErrTooLarge, len(key), MaxKeyBytes)
		}
		if err := tx.db.refuseForeign(key); err != nil {
			return nil, err
		}
		if resource, isObject := key.resource(); isObject {
			if resources[resource] {
				return nil, fmt.Errorf("%w: %s", ErrSharedRevision, resource)
			}
			resources[resource] = true
		}
		if entry := tx.written[key]; entry == nil {
			ops = append(ops, clientv3.OpDelete(prefix+string(key)))
		} else {
			ops = append(ops, clientv3.OpPut(prefix+string(key), string(entry.Stored())))
			size += len(key) + len(entry.Stored())
		}
	}
	if size > maxTxBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, maxTxBytes)
	}
	if !tx.db.local() {
		ops = append(ops, clientv3.OpPut(prefix+string(headKey), ""))
	}
	return ops, nil
}
