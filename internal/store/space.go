package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

const (
	// growthLimitPercent leaves room under etcd's quota for deletion marks and
	// compaction. At the quota itself etcd refuses every put.
	growthLimitPercent = 80
	// remoteSpaceAge is how long an external etcd's figures are trusted.
	remoteSpaceAge = time.Second
	// crowdedCompactGap is the least time between compactions of a full store.
	crowdedCompactGap = time.Second
)

type space struct {
	crowded chan struct{} // asks for an early compaction

	mu          sync.Mutex
	used, quota int64
	measured    time.Time
	compacted   int64
}

// checkSpace returns ErrFull when the store has no room for a transaction.
func (db *DB) checkSpace(ctx context.Context, grows bool) error {
	if !grows {
		return nil
	}
	used, quota, err := db.measureSpace(ctx)
	if err != nil || used*100 < quota*growthLimitPercent {
		return err
	}
	select {
	case db.space.crowded <- struct{}{}:
	default:
	}
	return fmt.Errorf("%w: it has reached %d%% of etcd's quota of %d MiB; reads and deletes still work", ErrFull, growthLimitPercent, quota>>20)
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
func (db *DB) Compact(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Another replica may have compacted further already.
	if _, err := db.engine.Client.Compact(ctx, db.offset.toEtcd(revision)); err != nil && !errors.Is(classify(err), ErrCompacted) {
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

// compactLoop keeps between one and two intervals of history, and none while
// the store is full. Unused values leave the cache after the same time.
func (db *DB) compactLoop(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var lastCrowded time.Time
	for previous := db.Revision(); ; {
		var target int64
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			target, previous = previous, db.Revision()
			db.cache.dropIdle()
		case <-db.space.crowded:
			if time.Since(lastCrowded) < crowdedCompactGap {
				continue
			}
			target, lastCrowded = db.Revision(), time.Now()
		}
		if target <= db.Compacted() {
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
