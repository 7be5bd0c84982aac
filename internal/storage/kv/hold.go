package kv

import (
	"context"
	"slices"
	"strconv"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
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
	withdraw := func() {}
	if !db.local() && !db.neverCompact {
		withdraw = db.announceHold(ctx)
	}
	return sync.OnceFunc(func() {
		withdraw()
		h.mu.Lock()
		defer h.mu.Unlock()
		i := slices.Index(h.revisions, revision)
		h.revisions = slices.Delete(h.revisions, i, i+1)
	})
}

// announceHold only logs a failure. An etcd that takes no writes is the one most in need
// of a backup, and a dump that does get compacted fails rather than miss anything.
func (db *DB) announceHold(ctx context.Context) (withdraw func()) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	client := db.engine.Client
	withdraw = func() {}
	var session *concurrency.Session
	lease, err := client.Grant(ctx, holdSeconds)
	if err == nil {
		session, err = concurrency.NewSession(client, concurrency.WithLease(lease.ID), concurrency.WithTTL(leaseSeconds))
	}
	if err == nil {
		withdraw = func() {
			if err := session.Close(); err != nil {
				klog.V(2).InfoS("Could not give up a backup's lease; it will expire", "err", err)
			}
		}
		_, err = client.Put(ctx, holdKeys+strconv.FormatInt(int64(lease.ID), 16), "", clientv3.WithLease(lease.ID))
	}
	if err != nil {
		klog.ErrorS(err, "Cannot ask the other servers to put off compaction during a backup")
	}
	return withdraw
}

// unheld lowers a revision, which the store has reached, to the oldest that any dump needs.
func (db *DB) unheld(ctx context.Context, revision int64) (int64, error) {
	if !db.local() && !db.neverCompact {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		announced, err := db.engine.Client.Get(ctx, holdKeys, clientv3.WithPrefix(), clientv3.WithKeysOnly())
		if err != nil {
			return 0, classify(err)
		}
		for _, hold := range announced.Kvs {
			revision = min(revision, db.offset.fromEtcd(hold.ModRevision))
		}
	}
	db.holds.mu.Lock()
	defer db.holds.mu.Unlock()
	return slices.Min(append([]int64{revision}, db.holds.revisions...)), nil
}
