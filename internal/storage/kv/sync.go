package kv

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// syncTimeout is how long a request waits for the broadcaster before it is refused.
const syncTimeout = 3 * time.Second

// Sync returns once the broadcaster, and so every projection, reflects all writes that any
// process finished before the call. Otherwise it returns ErrUnavailable.
func (db *DB) Sync(ctx context.Context) error {
	if db.local() && db.embedded.Revision() <= db.offset.toEtcd(db.broadcaster.position()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	revision, err := db.lastWrite(ctx)
	if err != nil {
		return err
	}
	_, err = db.awaitRevision(ctx, revision)
	return interrupted(err)
}

// lastWrite returns the revision of the store's latest write. In a shared etcd
// the current revision may be someone else's, which the broadcaster would never see, so
// there each transaction also writes the head key. That works on any version of
// etcd, where progress notifications can overtake events in older ones.
// A delete in a full etcd can only remove that key. Until it is back, any revision may be ours.
func (db *DB) lastWrite(ctx context.Context) (int64, error) {
	if db.local() {
		return db.localRevision(), nil
	}
	round := db.barrier.join(func() (int64, error) {
		ctx, cancel := context.WithTimeout(db.lifetime, syncTimeout)
		defer cancel()
		before := db.progress()
		head, err := db.Read(ctx).Page(headKey, PageOptions{})
		if err != nil {
			return 0, err
		}
		now := progress{revision: head.Revision}
		if len(head.Entries) > 0 {
			now.head = head.Entries[0].Revision
		}
		return cmp.Or(now.head, now.revision), db.checkProgress(before, now)
	})
	select {
	case <-round.done:
		return round.revision, round.err
	case <-ctx.Done():
		return 0, interrupted(ctx.Err())
	}
}

// barrier shares one read among all who asked before it began. Whoever asks
// while a read is under way waits for the next, since this one may be too old.
type barrier struct {
	mu      sync.Mutex
	next    *round
	reading bool
}

type round struct {
	done     chan struct{}
	revision int64
	err      error
}

func (b *barrier) join(read func() (int64, error)) *round {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = &round{done: make(chan struct{})}
	}
	if !b.reading {
		b.reading = true
		go func() {
			for r := b.take(); r != nil; r = b.take() {
				r.revision, r.err = read()
				close(r.done)
			}
		}()
	}
	return b.next
}

func (b *barrier) take() *round {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.next
	b.next, b.reading = nil, r != nil
	return r
}
