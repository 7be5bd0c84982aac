package kv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// follow feeds the broadcaster from the engine's watch until ctx ends.
func (db *DB) follow(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := db.engine.Watch(ctx, db.prefix, db.offset.toEtcd(db.broadcaster.position()+1), db.applyChanges)
		if errors.Is(err, ErrCompacted) {
			err = db.skipAhead(ctx)
		}
		if ctx.Err() == nil {
			klog.ErrorS(err, "The watch on etcd ended; starting another")
		}
	}, 100*time.Millisecond)
}

func (db *DB) applyChanges(changes []Change) {
	events := make([]*Event, len(changes))
	for _, change := range changes {
		if key := change.Key[len(db.prefix):]; bytes.HasPrefix(key, []byte(leapKeys)) && !change.Deleted {
			if err := db.offset.take(Key(key), change.Revision); err != nil {
				klog.ErrorS(err, "Ignoring a leap of the revision")
			}
		}
	}
	for i, change := range changes {
		entry := db.entry(change.Record)
		event := &Event{Key: entry.Key, Revision: entry.Revision}
		if !change.Deleted {
			event.New = &entry
		}
		if change.Previous != nil {
			event.Old = new(db.entry(*change.Previous))
		}
		if Hidden.Contains(event.Key) {
			db.noteHidden(event)
		}
		events[i] = event
	}
	if db.local() && len(events) > 0 {
		db.awaitReadable(events[len(events)-1].Revision)
	}
	db.broadcaster.apply(events)
}

// awaitRevision returns the revision once the broadcaster has applied it. It may have learnt of a leap by then.
func (db *DB) awaitRevision(ctx context.Context, revision int64) (int64, error) {
	for {
		err := db.broadcaster.await(ctx, revision)
		known := db.offset.known(revision)
		if err != nil || known == revision {
			return known, err
		}
		revision = known
	}
}

// awaitReadable closes a gap: etcd tells its watchers of a revision just before
// it shows it to readers, and local reads are not linearized. Whoever reacted to
// an event in between would miss a new job, or refill a projection with its old value.
func (db *DB) awaitReadable(revision int64) {
	for db.localRevision() < revision {
		time.Sleep(10 * time.Microsecond)
	}
}

// skipAhead gives up on history that etcd no longer has.
func (db *DB) skipAhead(ctx context.Context) error {
	page, err := db.Read(ctx).Page(FormatKey, PageOptions{})
	if err != nil {
		return err
	}
	if err := db.readLeaps(ctx); err != nil {
		return err
	}
	revision := db.offset.known(page.Revision)
	if err := db.readHidden(ctx, revision); err != nil {
		return err
	}
	db.broadcaster.reset(revision)
	return fmt.Errorf("skipped to revision %d: %w", revision, ErrCompacted)
}
