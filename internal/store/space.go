package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"
)

const (
	// growthLimitPercent leaves room under etcd's quota for deletion marks and
	// compaction. At the quota itself etcd refuses every put.
	growthLimitPercent = 80
	// remoteSpaceAge is how long an external etcd's figures are trusted.
	remoteSpaceAge = time.Second
)

type space struct {
	crowded chan struct{} // wakes relieveLoop

	mu          sync.Mutex
	used, quota int64
	measured    time.Time
	compacted   int64
}

// checkSpace returns ErrFull when the store has no room for a transaction.
func (db *DB) checkSpace(ctx context.Context, grows bool) error {
	if db.engine.Room != nil {
		if err := db.engine.Room(grows); err != nil {
			return db.noteFull(err)
		}
	}
	if !grows {
		return nil
	}
	used, quota, err := db.measureSpace(ctx)
	if err == nil && used*100 >= quota*growthLimitPercent {
		err = fmt.Errorf("%w: it has reached %d%% of etcd's quota of %d MiB; reads and deletes still work", ErrFull, growthLimitPercent, quota>>20)
	}
	return db.noteFull(err)
}

func (db *DB) measureSpace(ctx context.Context) (used, quota int64, err error) {
	if db.local() {
		return db.engine.Space(ctx)
	}
	s := &db.space
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.measured) > remoteSpaceAge {
		ctx, cancel := context.WithTimeout(ctx, syncTimeout)
		defer cancel()
		if s.used, s.quota, err = db.engine.Space(ctx); err != nil {
			return 0, 0, classify(err)
		}
		s.measured = time.Now()
	}
	return s.used, s.quota, nil
}

// Compact discards the history before revision, in etcd and in the hub.
func (db *DB) Compact(ctx context.Context, revision int64) error { return db.compact(ctx, revision) }

func (db *DB) compact(ctx context.Context, revision int64, options ...clientv3.CompactOption) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Another replica may have compacted further already.
	if _, err := db.engine.Client.Compact(ctx, db.offset.toEtcd(revision), options...); err != nil && !errors.Is(classify(err), ErrCompacted) {
		return classify(err)
	}
	db.hub.mu.Lock()
	db.hub.history.forgetThrough(min(revision, db.hub.revision))
	db.hub.mu.Unlock()

	db.space.mu.Lock()
	defer db.space.mu.Unlock()
	db.space.compacted = max(db.space.compacted, revision)
	return nil
}

// Compacted returns the last revision up to which this process compacted.
func (db *DB) Compacted() int64 {
	db.space.mu.Lock()
	defer db.space.mu.Unlock()
	return db.space.compacted
}

// compactLoop keeps between one and two intervals of history.
// Unused values leave the cache after the same time.
func (db *DB) compactLoop(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for previous := db.Revision(); ; {
		var target int64
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			target, previous = previous, db.Revision()
			db.cache.dropIdle()
		}
		if target <= db.Compacted() || db.checkSpace(ctx, false) != nil {
			continue
		}
		target, err := db.unheld(ctx, target)
		if err == nil {
			err = db.Compact(ctx, target)
		}
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Compaction failed; it will be tried again", "revision", target)
		}
	}
}
