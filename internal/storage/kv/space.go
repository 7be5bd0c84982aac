package kv

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/accounting"
)

const (
	// Growth stops below etcd's quota, at which etcd refuses every put. The room between the two
	// limits is the administrators', and what lies above them is for deletion marks and compaction.
	growthLimitPercent, reserveLimitPercent = 80, 90
	// remoteSpaceAge is how long an external etcd's figures are trusted.
	remoteSpaceAge = time.Second
	// physicalCompactionTimeout is long, since etcd goes through all its keys, with pauses.
	physicalCompactionTimeout = 10 * time.Minute
)

type space struct {
	crowded chan struct{} // wakes reclaimLoop

	used, quota, refusals atomic.Int64

	mu        sync.Mutex
	measured  time.Time
	compacted int64
}

// Quota returns etcd's, in bytes. It is zero while an external one is too full to tell.
// If etcd has none, it is the largest that etcd's makers advise, so that shares of it still mean something.
func (db *DB) Quota() int64 {
	if quota := db.space.quota.Load(); quota >= 0 {
		return quota
	}
	return 8 << 30
}

// admit is checkSpace that lets operators know of a refusal.
func (db *DB) admit(ctx context.Context, grows bool) error {
	err := db.checkSpace(ctx, grows)
	if errors.Is(err, ErrFull) {
		db.space.refusals.Add(1)
		klog.ErrorS(err, "Refused a write", "usedBytes", db.space.used.Load())
	}
	return err
}

// checkSpace returns ErrFull when the store has no room for a transaction.
func (db *DB) checkSpace(ctx context.Context, grows bool) error {
	if db.local() {
		if err := db.embedded.CheckDisk(grows); err != nil {
			return db.noteFull(err)
		}
	}
	if !grows {
		return nil
	}
	used, quota, err := db.measureSpace(ctx)
	if err != nil || quota < 0 || used*100 < quota*growthLimitPercent {
		return db.noteFull(err)
	}
	percent := int64(growthLimitPercent)
	if accounting.From(ctx).Reserve {
		percent = reserveLimitPercent
	}
	err = db.noteFull(fmt.Errorf("%w: it has reached %d%% of etcd's quota of %d MiB; reads and deletes still work",
		ErrFull, percent, quota>>20))
	if used*100 < quota*percent {
		return nil
	}
	return err
}

func (db *DB) measureSpace(ctx context.Context) (used, quota int64, err error) {
	s := &db.space
	if !db.local() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if time.Since(s.measured) <= remoteSpaceAge {
			return s.used.Load(), s.quota.Load(), nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, syncTimeout)
		defer cancel()
	}
	if used, quota, err = db.engine.Space(ctx); err != nil {
		return 0, 0, err
	}
	s.used.Store(used)
	s.quota.Store(quota)
	if !db.local() {
		s.measured = time.Now()
	}
	return used, quota, nil
}

// Compact discards the history before revision, in etcd and in the broadcaster.
func (db *DB) Compact(ctx context.Context, revision int64) error {
	return db.compact(ctx, revision, false)
}

func (db *DB) compact(ctx context.Context, revision int64, wait bool) error {
	if db.neverCompact {
		return nil
	}
	timeout := callTimeout
	if wait {
		timeout = physicalCompactionTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// Another replica may have compacted further already.
	if err := db.engine.Compact(ctx, db.offset.toEtcd(revision), wait); err != nil && !errors.Is(err, ErrCompacted) {
		return err
	}
	db.broadcaster.discardThrough(revision)

	db.space.mu.Lock()
	defer db.space.mu.Unlock()
	db.space.compacted = max(db.space.compacted, revision)
	return nil
}

// requireCompaction refuses an etcd user who may not compact, under whom the history would fill the store.
func (db *DB) requireCompaction(ctx context.Context) error {
	if db.local() || db.neverCompact {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// etcd checks the user first, and then refuses a revision that it has not reached.
	if err := db.engine.Compact(ctx, math.MaxInt64, false); errors.Is(err, ErrDenied) {
		return errors.New("etcd does not let this user compact, so its history would grow until the store is full: " +
			"give the user etcd's role root, " +
			"or run etcd with --auto-compaction-retention and this server with --etcd-compaction-interval=0")
	}
	return nil
}

// Compacted returns the last revision up to which this process compacted.
func (db *DB) Compacted() int64 {
	db.space.mu.Lock()
	defer db.space.mu.Unlock()
	return db.space.compacted
}
