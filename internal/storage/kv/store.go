// Package kv keeps everything in etcd. It offers keys, guarded
// transactions, one watch that it fans out, and a cache that the watch keeps
// true. It knows nothing of HTTP or of any kind of object.
package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Format is the version of the stored layout that this code reads and writes.
const Format = 2

// Defaults for Options.
const (
	DefaultPrefix       = "/coppice"
	DefaultCacheBytes   = 256 << 20
	DefaultHistoryBytes = 16 << 20
	DefaultCompactEvery = 5 * time.Minute
)

// PageBytes is about the most that one read of a range holds, however large its values are.
const PageBytes = 1 << 20

// callTimeout bounds one call to etcd, so that an outage is reported, not waited out.
const callTimeout = 10 * time.Second

var headKey = Meta.Key("head")

// Engine is a connection to etcd.
type Engine struct {
	// Client ends a read of values that has a limit early, with More, once it has about PageBytes.
	// A transaction of such reads may likewise answer only its first ones.
	Client *clientv3.Client
	// LocalRevision returns etcd's revision without a round trip. It is set
	// only when etcd runs in this process, which is then its only writer.
	LocalRevision func() int64
	// Space returns the bytes in use and etcd's quota, which is negative if it has none, or etcd's error if that is out of space.
	Space func(context.Context) (used, quota int64, err error)
	// Room returns ErrFull if the disk cannot take a write. It is nil unless the disk is this machine's.
	Room func(grows bool) error
	// Relieve makes what room it can in a full etcd that has been compacted. One call runs at a time.
	Relieve func(context.Context) error
	// Scrub rids etcd's files of what has been compacted. It is nil unless they are this process's.
	Scrub func(context.Context) error
}

// Options tune a DB. Zero values mean the defaults.
type Options struct {
	// Prefix keeps this store apart from others in the same etcd.
	Prefix string
	// CacheBytes bounds all views and memos together.
	CacheBytes int64
	// HistoryBytes bounds the keys of the recent events from which a subscription can resume.
	HistoryBytes int64
	// CompactEvery is the least time for which etcd keeps old revisions.
	CompactEvery time.Duration
	// NeverCompact leaves that to etcd.
	NeverCompact bool
}

// DB is an open store. It is safe for concurrent use.
type DB struct {
	*state
	// foreign is nil unless the DB comes from WithRemote.
	foreign Foreign
}

// state is what all handles on one store share.
type state struct {
	engine  Engine
	prefix  string
	offset  offset
	hub     *hub
	cache   *cache
	barrier barrier
	space   space
	holds   holds
	turns   turns
	lost    loss

	neverCompact bool
	leading      atomic.Bool

	commits, conflicts, commitTime, damagedReads atomic.Int64

	lifetime   context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open checks the stored format and starts the hub. The caller closes the DB, then the engine.
func Open(ctx context.Context, engine Engine, options Options) (*DB, error) {
	db := &DB{state: &state{
		engine: engine,
		prefix: Root(options.Prefix),
		cache:  newCache(cmp.Or(options.CacheBytes, DefaultCacheBytes)),
		space:  space{crowded: make(chan struct{}, 1)},
		lost:   loss{noticed: make(chan struct{}), settled: make(chan struct{})},

		neverCompact: options.NeverCompact,
	}}
	if err := db.requireCompaction(ctx); err != nil {
		return nil, err
	}
	revision, fresh, err := db.checkFormat(ctx)
	if err != nil {
		return nil, err
	}
	if db.offset, err = db.readOffset(ctx); err != nil {
		return nil, err
	}
	db.hub = newHub(db.offset.fromEtcd(revision), cmp.Or(options.HistoryBytes, DefaultHistoryBytes), db.cache)
	if fresh {
		db.hub.history.floor = 0 // nothing has happened that a watch could miss
	}
	if !db.local() {
		if err := db.prepareExternal(ctx); err != nil {
			return nil, err
		}
	}
	if _, _, err := db.measureSpace(ctx); err != nil && !errors.Is(err, ErrFull) {
		return nil, err
	}
	db.lifetime, db.stop = context.WithCancel(context.WithoutCancel(ctx))
	db.background.Go(func() { db.follow(db.lifetime) })
	db.background.Go(func() { db.hub.wakeLoop(db.lifetime) })
	if !db.local() {
		db.background.Go(func() { db.guardLoop(db.lifetime) })
	}
	db.background.Go(func() { db.relieveLoop(db.lifetime) })
	db.background.Go(func() { db.compactLoop(db.lifetime, cmp.Or(options.CompactEvery, DefaultCompactEvery)) })
	return db, nil
}

// unopened returns a DB that can only read and write its engine. It has no cache and no watch.
func unopened(engine Engine, prefix string) *DB {
	return &DB{state: &state{engine: engine, prefix: Root(prefix)}}
}

// Close stops the hub and ends all subscriptions.
func (db *DB) Close() {
	db.stop()
	db.background.Wait()
	db.hub.reset(db.hub.position())
}

// checkFormat marks an empty store with Format and refuses any store that it
// could misread. It returns etcd's revision when it looked.
func (db *DB) checkFormat(ctx context.Context) (revision int64, fresh bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	key := db.prefix + string(FormatKey)
	found, err := db.engine.Client.Get(ctx, key)
	if err != nil {
		return 0, false, classify(err)
	}
	if len(found.Kvs) == 0 {
		if err := db.refuseNested(ctx); err != nil {
			return 0, false, err
		}
		marked, err := db.engine.Client.Txn(ctx).
			If(clientv3.Compare(clientv3.CreateRevision(db.prefix), "=", 0).WithPrefix()).
			Then(clientv3.OpPut(key, strconv.Itoa(Format))).
			Commit()
		if err != nil {
			return 0, false, classify(err)
		}
		if marked.Succeeded {
			return marked.Header.Revision, true, nil
		}
		// Either another replica has just marked it, or it is not ours.
		if found, err = db.engine.Client.Get(ctx, key); err != nil {
			return 0, false, classify(err)
		}
		if len(found.Kvs) == 0 {
			return 0, false, fmt.Errorf("the etcd prefix %q holds data that Coppice did not write: choose another with --etcd-prefix",
				db.prefix)
		}
	}
	return found.Header.Revision, false, CheckFormat(found.Kvs[0].Value)
}

// refuseNested keeps a new store from lying inside another, whose watch and backups would take in its keys.
func (db *DB) refuseNested(ctx context.Context) error {
	for i, c := range db.prefix[:len(db.prefix)-1] {
		if c != '/' {
			continue
		}
		outer := db.prefix[:i+1]
		found, err := db.engine.Client.Get(ctx, outer+string(FormatKey))
		if errors.Is(err, rpctypes.ErrPermissionDenied) {
			continue // this user is confined to its own prefix
		} else if err != nil {
			return classify(err)
		}
		if len(found.Kvs) > 0 {
			return fmt.Errorf("the etcd prefix %q lies inside %q, which another shard uses: choose an --etcd-prefix beside that one",
				db.prefix, outer)
		}
	}
	return nil
}

// local reports whether etcd runs in this process.
func (db *DB) local() bool { return db.engine.LocalRevision != nil }

// Stats are figures for monitoring.
type Stats struct {
	Revision      int64
	HistoryBytes  int64
	Subscriptions int
	Cache         CacheStats
	// Commits counts the transactions that have been written, and Conflicts the attempts that a guard stopped.
	Commits, Conflicts int64
	// CommitTime is what all commits have waited for etcd.
	CommitTime time.Duration
	// UsedBytes and QuotaBytes are etcd's, as of the last compaction or growth. Refusals counts those that found none.
	UsedBytes, QuotaBytes, Refusals int64
	// DamagedReads counts the times that a damaged value has been met.
	DamagedReads int64
}

// Stats returns the current figures.
func (db *DB) Stats() Stats {
	var stats Stats
	stats.Revision, stats.HistoryBytes, stats.Subscriptions = db.hub.stats()
	stats.Cache, stats.DamagedReads = db.cache.stats(), db.damagedReads.Load()
	stats.Commits, stats.Conflicts, stats.CommitTime = db.commits.Load(), db.conflicts.Load(), time.Duration(db.commitTime.Load())
	stats.UsedBytes, stats.QuotaBytes, stats.Refusals = db.space.used.Load(), max(db.space.quota.Load(), 0), db.space.refusals.Load()
	return stats
}
