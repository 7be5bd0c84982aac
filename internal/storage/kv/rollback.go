package kv

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
)

// An external etcd that is restored from a snapshot goes back to a revision that this process
// has passed. It accepts the broadcaster's watch and stays silent, and gives out the same revisions again.

// monitorEvery is how often a server looks at an external etcd of its own accord.
const monitorEvery = time.Second

// ErrRolledBack ends a DB for good.
var ErrRolledBack = errors.New("etcd has gone back to an earlier revision, as after the restore of a snapshot: start the server again")

// progress is how far a store has come: to a revision, and to that of its own last write. Either is zero if it is not known.
type progress struct{ revision, head int64 }

type rollback struct {
	// head is the latest revision at which the head key has been seen.
	head atomic.Int64
	once sync.Once
	// noticed is closed first, and settled once etcd is ready for the next start.
	noticed, settled chan struct{}
}

func (l *rollback) err() error {
	select {
	case <-l.noticed:
		return fmt.Errorf("%w: %w", ErrUnavailable, ErrRolledBack)
	default:
		return nil
	}
}

func (l *rollback) notice() { l.once.Do(func() { close(l.noticed) }) }

// RolledBack is closed when the DB has ended with ErrRolledBack, and the process should too.
func (db *DB) RolledBack() <-chan struct{} { return db.rollback.settled }

func (db *DB) progress() progress {
	return progress{db.broadcaster.position(), db.rollback.head.Load()}
}

// checkProgress compares what was known before a linearizable call with its answer.
// The head counts too, since others who share the etcd raise its revision.
func (db *DB) checkProgress(before, now progress) error {
	if now.revision < before.revision || (now.head != 0 && now.head < before.head) {
		db.rollback.notice()
	}
	known := before.head
	for known < now.head {
		if db.rollback.head.CompareAndSwap(known, now.head) {
			break
		}
		known = db.rollback.head.Load()
	}
	return db.rollback.err()
}

// monitorLoop notices a rollback, and for the leader an alarm, while no request does.
func (db *DB) monitorLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-db.rollback.noticed:
			if err := db.skipRevisions(ctx); err != nil {
				klog.ErrorS(err, "Cannot move the revisions past those that clients have seen; restart the clients")
			}
			close(db.rollback.settled)
			return
		case <-time.After(monitorEvery):
		}
		// A failure to read is for the requests to report.
		if _, err := db.lastWrite(ctx); err != nil {
			continue
		}
		if stored, _, err := db.readRestored(ctx); err == nil && stored != db.offset.restored {
			db.rollback.notice() // another replica has
		} else if db.leading.Load() {
			_, _, err := db.measureSpace(ctx)
			_ = db.noteFull(err)
		}
	}
}

// skipRevisions does for the revisions what a Restore does, unless another replica has:
// all that have been given out then count as compacted.
func (db *DB) skipRevisions(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	key := db.at(offsetKey)
	found, err := db.engine.Range(ctx, Query{Span: key})
	if err != nil {
		return err
	}
	unchanged := Precondition{Span: key}
	for _, record := range found.Records {
		stored, _ := strconv.ParseInt(string(record.Value), 10, 64) // a damaged one is replaced
		if stored > db.broadcaster.position() {
			return nil
		}
		unchanged.Revision = record.Revision
	}
	ahead := db.put(offsetKey, strconv.AppendInt(nil, aheadOf(db.broadcaster.position()), 10))
	revision, committed, err := db.engine.Commit(ctx, []Precondition{unchanged}, []Write{ahead})
	if err != nil || !committed {
		return err
	}
	return db.Compact(ctx, db.offset.fromEtcd(revision))
}
