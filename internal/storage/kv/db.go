package kv

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// Format is the version of the stored layout that this code reads and writes.
const Format = 2

// Defaults for Options.
const (
	DefaultPrefix       = "/coppice"
	DefaultCacheBytes   = 256 << 20
	DefaultCompactEvery = 5 * time.Minute
)

// PageBytes is about the most that one read of a range holds, however large its values are.
const PageBytes = 1 << 20

// historyBytes bounds the keys of the recent events from which a subscription can resume.
const historyBytes = 16 << 20

// callTimeout bounds one call to etcd, so that an outage is reported, not waited out.
const callTimeout = 10 * time.Second

var headKey = Meta.Key("head")

// Options tune a DB. Zero values mean the defaults.
type Options struct {
	// Prefix keeps this store apart from others in the same etcd.
	Prefix string
	// CacheBytes bounds all projections and memos together.
	CacheBytes int64
	// CompactEvery is the least time for which etcd keeps old revisions.
	CompactEvery time.Duration
	// NeverCompact leaves that to etcd.
	NeverCompact bool
}

// DB is an open store. It is safe for concurrent use.
type DB struct {
	*state
	// remote is nil unless the DB comes from WithRemote.
	remote Remote
}

// state is what all handles on one store share.
type state struct {
	engine Engine
	// embedded is the engine again if it runs in this process, and otherwise nil.
	embedded    LocalEngine
	prefix      string
	offset      offset
	broadcaster *broadcaster
	cache       *cache
	barrier     barrier
	space       space
	holds       holds
	keyLocks    keyLocks
	rollback    rollback

	neverCompact bool
	leading      atomic.Bool

	commits, conflicts, commitTime, damagedReads atomic.Int64

	lifetime   context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open checks the stored format and starts the broadcaster. The caller closes the DB, then the engine.
func Open(ctx context.Context, engine Engine, options Options) (*DB, error) {
	db := unopened(engine, options.Prefix)
	db.cache, db.neverCompact = newCache(cmp.Or(options.CacheBytes, DefaultCacheBytes)), options.NeverCompact
	db.space.crowded = make(chan struct{}, 1)
	db.rollback.noticed, db.rollback.settled = make(chan struct{}), make(chan struct{})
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
	db.broadcaster = newBroadcaster(db.offset.fromEtcd(revision), historyBytes, db.cache)
	if fresh {
		db.broadcaster.history.floor = 0 // nothing has happened that a watch could miss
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
	db.background.Go(func() { db.broadcaster.wakeLoop(db.lifetime) })
	if !db.local() {
		db.background.Go(func() { db.monitorLoop(db.lifetime) })
	}
	db.background.Go(func() { db.reclaimLoop(db.lifetime) })
	db.background.Go(func() { db.compactLoop(db.lifetime, cmp.Or(options.CompactEvery, DefaultCompactEvery)) })
	return db, nil
}

// unopened returns a DB that can only read and write its engine. It has no cache and no watch.
func unopened(engine Engine, prefix string) *DB {
	embedded, _ := engine.(LocalEngine)
	return &DB{state: &state{engine: engine, embedded: embedded, prefix: Root(prefix)}}
}

// Close stops the broadcaster and ends all subscriptions.
func (db *DB) Close() {
	db.stop()
	db.background.Wait()
	db.broadcaster.reset(db.broadcaster.position())
}

// local reports whether etcd runs in this process.
func (db *DB) local() bool { return db.embedded != nil }
