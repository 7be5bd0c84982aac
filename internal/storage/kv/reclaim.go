package kv

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/retry"
)

// reclaimEvery is how often a full store tries to make room.
const reclaimEvery = time.Second

// noteFull has reclaimLoop look at the store if err says that it is full.
func (db *DB) noteFull(err error) error {
	if errors.Is(err, ErrFull) {
		select {
		case db.space.crowded <- struct{}{}:
		default:
		}
	}
	return err
}

// reclaimLoop works for as long as the store is full, so that it has room again soon after something is deleted.
func (db *DB) reclaimLoop(ctx context.Context) {
	var last time.Time
	var settled int64
	for {
		select {
		case <-ctx.Done():
			return
		case <-db.space.crowded:
		}
		var err error
		if time.Since(last) > time.Minute {
			err = db.dropOlderHalf(ctx)
		} else {
			settled, err = db.reclaim(ctx, settled)
		}
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Could not make room in the full store; it will be tried again")
		}
		select {
		case <-ctx.Done():
		case <-time.After(reclaimEvery):
			_ = db.checkSpace(ctx, true) // which asks for another round if one is needed
		}
		last = time.Now()
	}
}

// dropOlderHalf is tried first, since paged lists and watches that resume need the recent history.
func (db *DB) dropOlderHalf(ctx context.Context) error {
	target, err := db.unheld(ctx, (db.broadcaster.floor()+db.Revision())/2)
	if err = cmp.Or(err, db.checkSpace(ctx, false)); err != nil || target <= db.Compacted() {
		return err
	}
	if err := db.compact(ctx, target, true); err != nil {
		return err
	}
	if _, err := db.touchHead(ctx); !errors.Is(err, ErrFull) {
		return err
	}
	return nil
}

// reclaim drops all history, unless the store is still at the revision that the last call returned.
func (db *DB) reclaim(ctx context.Context, settled int64) (int64, error) {
	if err := db.checkSpace(ctx, false); err != nil {
		return settled, err // compacting writes too
	}
	revision := db.Revision()
	if revision > settled {
		target, err := db.unheld(ctx, revision)
		if err == nil {
			err = db.compact(ctx, target, true)
		}
		if err != nil || target < revision {
			return settled, err
		}
	}
	anothers, errReclaim := db.anotherLeads(ctx)
	if errReclaim == nil && !anothers {
		errReclaim = db.engine.Reclaim(ctx)
	}
	// etcd counts the pages that it has freed only when it next writes.
	touched, err := db.touchHead(ctx)
	if errors.Is(err, ErrFull) {
		err = nil
	} else if touched == revision+1 {
		revision = touched
	}
	return revision, errors.Join(errReclaim, err)
}

// anotherLeads tells the replicas which of them defragments. Under its alarm etcd grants no
// lease and takes no put, so there can be no lock but the leader's key, whose lease it still renews.
func (db *DB) anotherLeads(ctx context.Context) (bool, error) {
	if db.local() || db.leading.Load() {
		return false, nil
	}
	leader, err := db.Read(ctx).Get(leaderKey)
	return leader != nil, err
}

// awaitLeader waits until the leader has lifted the alarm, or has had the time to turn out dead. It returns ErrFull if the alarm stands.
func (db *DB) awaitLeader(ctx context.Context) error {
	return retry.For(ctx, reclaimEvery/4, LingerTime, func() (bool, error) {
		_, _, full := db.measureSpace(ctx)
		if !errors.Is(full, ErrFull) {
			return true, full
		}
		anothers, err := db.anotherLeads(ctx)
		return err != nil || !anothers, cmp.Or(err, full)
	})
}

func (db *DB) touchHead(ctx context.Context) (revision int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	revision, _, err := db.engine.Commit(ctx, nil, []Write{db.put(headKey, nil)})
	if err != nil {
		return 0, err
	}
	return db.offset.fromEtcd(revision), nil
}

// prepareExternal lifts an alarm that would fail the server's own first writes, and makes sure of the head key.
func (db *DB) prepareExternal(ctx context.Context) error {
	head, err := db.Read(ctx).Get(headKey)
	if err != nil {
		return err
	}
	if err = db.awaitLeader(ctx); errors.Is(err, ErrFull) {
		_, err = db.reclaim(ctx, 0)
		_ = db.noteFull(ErrFull) // the loop goes on from here
	} else if err == nil && head == nil {
		_, err = db.touchHead(ctx)
	}
	if err != nil {
		klog.ErrorS(err, "etcd may take no writes")
	}
	return nil
}
