package kv

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-dev/coppice/internal/base/memory"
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

// historyBytes bounds the index of the changes from which a subscription can resume. One takes some 25 bytes of it.
const historyBytes = 256 << 20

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
	// NeverPack has Tx.Pack do nothing, so that tests can compare the two ways.
	NeverPack bool
}

// DB is an open store. It is safe for concurrent use.
type DB struct {
	*state
	// remote is nil unless the DB comes from WithRemote.
	remote Remote
}

// state is what all handles on one store share.
type state struct {
	// engine shows packed keys as any others. physical, which lies below it, shows the packs.
	engine, physical Engine
	// embedded is the engine again if it runs in this process, and otherwise nil.
	embedded    LocalEngine
	prefix      string
	offset      offset
	hidden      sync.Map // whether each workspace with a key below Hidden is sealed
	broadcaster *broadcaster
	cache       *cache
	barrier     barrier
	space       space
	holds       holds
	keyLocks    keyLocks
	rollback    rollback

	loadRequests chan loadRequest

	neverCompact, neverPack bool
	leading                 atomic.Bool

	commits, conflicts, commitTime, damagedReads atomic.Int64

	lifetime   context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open checks the stored format and starts the broadcaster. The caller closes the DB, then the engine.
func Open(ctx context.Context, engine Engine, options Options) (*DB, error) {
	db := unopened(engine, options.Prefix)
	db.engine, db.neverPack = packedEngine{engine, db.prefix}, options.NeverPack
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
	if err := db.startHistory(ctx, revision, fresh); err != nil {
		return nil, err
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
	db.background.Go(func() { db.loadLoop(db.lifetime) })
	db.background.Go(func() { db.reclaimLoop(db.lifetime) })
	db.background.Go(func() { db.compactLoop(db.lifetime, cmp.Or(options.CompactEvery, DefaultCompactEvery)) })
	return db, nil
}

// startHistory makes the broadcaster, at a revision of the engine's.
func (db *DB) startHistory(ctx context.Context, revision int64, fresh bool) error {
	restored, err := db.readOffset(ctx)
	if err != nil {
		return err
	}
	now := db.offset.fromEtcd(revision)
	past := newHistory(now, 0, memory.Part(historyBytes))
	if fresh {
		past = newHistory(0, 0, past.limit) // nothing has happened that a watch could miss
	} else if restored != 0 {
		past.oldest = min(db.offset.fromEtcd(restored), now) // the revisions before it are not those that clients saw
	}
	db.broadcaster, db.loadRequests = newBroadcaster(now, past, db.cache), make(chan loadRequest)
	return db.readHidden(ctx, now)
}

// unopened returns a DB that can only read and write its engine. It has no cache and no watch.
func unopened(engine Engine, prefix string) *DB {
	embedded, _ := engine.(LocalEngine)
	return &DB{state: &state{engine: engine, physical: engine, embedded: embedded, prefix: Root(prefix)}}
}

// Close stops the broadcaster and ends all subscriptions.
func (db *DB) Close() {
	db.stop()
	db.background.Wait()
	db.broadcaster.reset(db.broadcaster.position())
}

// local reports whether etcd runs in this process.
func (db *DB) local() bool { return db.embedded != nil }
