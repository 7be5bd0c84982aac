package kv

import (
	"context"
	"slices"
	"sync"

	"k8s.io/klog/v2"
)

// holdKeys have a key for each dump from an external etcd. They lie outside all stores' prefixes,
// since any server on that etcd compacts it for all.
const holdKeys = "coppice.dev/holds/"

// holdSeconds is how long such a key outlives a process that dies.
const holdSeconds = 60

// holds are the revisions that this process's dumps need.
type holds struct {
	mu        sync.Mutex
	revisions []int64
}

// holdHistory keeps the present revision, and all later ones, until release is first called.
func (db *DB) holdHistory(ctx context.Context) (release func()) {
	h, revision := &db.holds, db.Revision()
	h.mu.Lock()
	h.revisions = append(h.revisions, revision)
	h.mu.Unlock()
	var announced Lease
	if !db.local() && !db.neverCompact {
		// A failure is only logged. An etcd that takes no writes is the one most in need
		// of a backup, and a dump that does get compacted fails rather than miss anything.
		var err error
		announced, err = db.putLeased(ctx, holdKeys, nil, holdSeconds)
		if err != nil {
			klog.ErrorS(err, "Cannot ask the other servers to put off compaction during a backup")
		}
	}
	return sync.OnceFunc(func() {
		giveUp(announced)
		h.mu.Lock()
		defer h.mu.Unlock()
		i := slices.Index(h.revisions, revision)
		h.revisions = slices.Delete(h.revisions, i, i+1)
	})
}

// unheld lowers a revision, which the store has reached, to the oldest that any dump needs.
func (db *DB) unheld(ctx context.Context, revision int64) (int64, error) {
	if !db.local() && !db.neverCompact {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		announced, err := db.engine.Range(ctx, Query{Span: Below(holdKeys), KeysOnly: true})
		if err != nil {
			return 0, err
		}
		for _, hold := range announced.Records {
			revision = min(revision, db.offset.fromEtcd(hold.Revision))
		}
	}
	db.holds.mu.Lock()
	defer db.holds.mu.Unlock()
	return slices.Min(append([]int64{revision}, db.holds.revisions...)), nil
}
