package kv

import (
	"context"
	"time"

	"k8s.io/klog/v2"
)

// A compaction visits every live key, however little it frees. So a large store waits until one is worth that.
const (
	// A store is compacted at least once in as many intervals as it has pacedBytes.
	pacedBytes = 256 << 20
	// It is compacted sooner if that frees one part in garbageParts of it, or one in roomParts of the room that it has left.
	garbageParts, roomParts = 32, 16
	// recordOverhead is about what etcd's file and index take for a revision of a key, beside the key and the value.
	recordOverhead = 128
	// revisionGarbage is what an ordinary transaction leaves at most.
	revisionGarbage = 4 << 10
)

// garbageOf is about what a compaction frees once it has passed an event.
func garbageOf(event *Event) int64 {
	bytes := recordOverhead + len(event.Key)
	if event.Old != nil {
		bytes += len(event.Old.Value)
	}
	return int64(bytes)
}

// compactionIsDue decides by the bytes that one would free, and by the intervals since the last. A quota that is not positive is none.
func compactionIsDue(garbage, intervals, used, quota int64) bool {
	return intervals >= used/pacedBytes || garbage >= used/garbageParts ||
		(quota > 0 && garbage >= (quota/100*growthLimitPercent-used)/roomParts)
}

// checkpoint is a revision, and the broadcaster's count of garbage at about that time.
type checkpoint struct{ revision, garbage int64 }

func (db *DB) checkpoint() checkpoint {
	return checkpoint{db.Revision(), db.broadcaster.garbage.Load()}
}

// compactLoop keeps at least one interval of history and, unless compactionIsDue puts it off, at most two.
// Unused values leave the cache after one or two intervals.
func (db *DB) compactLoop(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	previous := db.checkpoint()
	started := previous.revision
	var freed, intervals int64 // the count of garbage that the last compaction has passed, and the intervals since
	for {
		var target checkpoint
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			target, previous, intervals = previous, db.checkpoint(), intervals+1
			db.cache.dropIdle()
		}
		used, quota, err := db.measureSpace(ctx) // a write reports the failure
		if target.revision <= db.Compacted() || db.checkSpace(ctx, false) != nil {
			continue
		}
		if err == nil && !compactionIsDue(target.garbage-freed+db.inheritedGarbage(ctx, started), intervals, used, quota) {
			continue
		}
		reached, err := db.compactUnheld(ctx, target.revision)
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Compaction failed; it will be tried again", "revision", target.revision)
		} else if reached {
			freed, intervals = target.garbage, 0
		}
	}
}

// inheritedGarbage estimates what is left from before the revision at which this process started.
func (db *DB) inheritedGarbage(ctx context.Context, started int64) int64 {
	if db.Compacted() >= started {
		return 0
	}
	first := db.offset.fromEtcd(1)
	oldest, err := db.oldestReadable(ctx, first, started)
	if err != nil {
		oldest = first // the compaction will report the fault
	}
	return (started - oldest) * revisionGarbage
}

// compactUnheld reports whether it has got as far as the revision. If etcd compacts by itself, it only follows that.
func (db *DB) compactUnheld(ctx context.Context, revision int64) (reached bool, _ error) {
	if db.neverCompact {
		floor := db.broadcaster.floor()
		oldest, err := db.oldestReadable(ctx, floor, revision)
		if err == nil && oldest > floor {
			db.broadcaster.discardThrough(oldest)
		}
		return false, err
	}
	unheld, err := db.unheld(ctx, revision)
	if err == nil {
		err = db.Compact(ctx, unheld)
	}
	return err == nil && unheld == revision, err
}
