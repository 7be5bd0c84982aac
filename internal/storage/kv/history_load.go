package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// The history starts empty, so that a start reads none of it. When a watch resumes from before
// that, one goroutine extends the history backwards from the engine's, and reads each revision once.

const (
	// The steps back double, in revisions, since most watches resume from just before the start.
	firstStep, largestStep = remoteBatch, 128 * remoteBatch
	// An external etcd reads all revisions up to the present, while writes wait, to send remoteBatch of them to each watch that is
	// behind. Watches that are behind at the same time share that read. So a step is up to remoteWatches of them, with one batch each.
	remoteBatch, remoteWatches = 1000, 16
	// stepStallTimeout ends a step for which the engine has stopped sending changes.
	stepStallTimeout = time.Minute
	// failedStepPause keeps clients that try again from making the engine start over all the time.
	failedStepPause = time.Second
)

// loadRequest asks for one step back, unless the history has reached a revision by its turn.
type loadRequest struct {
	after int64
	done  chan error
}

// loadHistory returns once the history has all changes after a revision, or else ErrCompacted.
func (db *DB) loadHistory(ctx context.Context, after int64) error {
	for {
		if loaded, err := db.broadcaster.reaches(after); loaded || err != nil {
			return err
		}
		if err := db.checkReadable(ctx, after); err != nil {
			return err
		}
		request := loadRequest{after, make(chan error, 1)}
		select {
		case db.loadRequests <- request:
		case <-db.lifetime.Done():
			return ErrUnavailable
		case <-ctx.Done():
			return interrupted(ctx.Err())
		}
		select {
		case err := <-request.done:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return interrupted(ctx.Err())
		}
	}
}

// loadLoop serves loadHistory. A step goes on when the one who asked for it has left, so none is wasted.
func (db *DB) loadLoop(ctx context.Context) {
	step, largest := int64(firstStep), int64(largestStep)
	if !db.local() {
		largest = remoteWatches * remoteBatch
	}
	for {
		var request loadRequest
		select {
		case <-ctx.Done():
			return
		case request = <-db.loadRequests:
		}
		if loaded, err := db.broadcaster.reaches(request.after); loaded || err != nil {
			request.done <- err
			continue
		}
		err := db.stepBack(ctx, step)
		// After a compaction during the step, the next one finds out what is left.
		if err == nil || errors.Is(err, ErrCompacted) {
			request.done <- nil
		} else {
			request.done <- err
		}
		if err == nil {
			step = min(2*step, largest)
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(failedStepPause):
		}
	}
}

// stepBack lowers the history's floor by some revisions, or as far as the engine has them.
func (db *DB) stepBack(ctx context.Context, revisions int64) error {
	h := db.broadcaster
	h.mu.Lock()
	floor, oldest, room := h.history.floor, h.history.oldest, h.history.limit-h.history.bytes
	h.mu.Unlock()
	if leap := db.offset.before(floor); leap.from > 0 {
		oldest = max(oldest, leap.from+leap.ahead) // the steps count revisions, and cannot cross its gap
	}
	wanted := max(floor-revisions, oldest)
	after, err := db.oldestReadable(ctx, wanted, floor)
	if err != nil {
		return err
	}
	older := newHistory(after, oldest, room)
	if after > wanted {
		older.oldest = after
	}
	if after < floor {
		read := db.readChanges
		if !db.local() {
			read = db.readRemoteChanges
		}
		if err := read(ctx, after, floor, older.add); err != nil {
			return err
		}
		older.seal()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.history.floor == floor {
		h.history.prepend(older)
	}
	return nil
}

// readRemoteChanges is readChanges for an external etcd.
func (db *DB) readRemoteChanges(ctx context.Context, after, through int64, visit func(change)) error {
	// Only a change from that revision on shows that a watch has got there. In a shared etcd the last ones may be someone else's.
	if db.broadcaster.position() == through {
		if _, err := db.touchHead(ctx); err != nil && !errors.Is(err, ErrFull) {
			return err
		}
	}
	watches, ctx := errgroup.WithContext(ctx)
	batches := make([][]change, (through-after+remoteBatch-1)/remoteBatch)
	for i := range batches {
		from := after + int64(i)*remoteBatch
		watches.Go(func() error {
			return db.readChanges(ctx, from, min(from+remoteBatch, through), func(c change) { batches[i] = append(batches[i], c) })
		})
	}
	if err := watches.Wait(); err != nil {
		return err
	}
	for _, c := range slices.Concat(batches...) {
		visit(c)
	}
	return nil
}

// readChanges visits those after one revision and up to another, oldest first.
func (db *DB) readChanges(ctx context.Context, after, through int64, visit func(change)) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stalled := time.AfterFunc(stepStallTimeout, stop)
	defer stalled.Stop()
	complete := false
	err := db.engine.Watch(ctx, db.prefix, db.offset.toEtcd(after+1), func(changes []Change) {
		stalled.Reset(stepStallTimeout)
		for _, one := range changes {
			c := db.changeOf(one)
			if c.revision <= through && c.key != headKey {
				visit(c)
			}
			complete = complete || c.revision >= through
		}
		if complete {
			stop()
		}
	})
	switch {
	case complete:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%w: etcd has not sent its history", ErrUnavailable)
	}
	return err
}

func (db *DB) changeOf(one Change) change {
	c := change{Key(one.Key[len(db.prefix):]), db.offset.fromEtcd(one.Revision), absent, absent}
	if one.Previous != nil {
		c.oldBytes = lengthOf(one.Previous.Value)
	}
	if !one.Deleted {
		c.newBytes = lengthOf(one.Value)
	}
	return c
}

// checkReadable returns ErrCompacted if the engine no longer has a revision.
func (db *DB) checkReadable(ctx context.Context, revision int64) error {
	_, err := db.Read(ctx).Page(FormatKey, PageOptions{Revision: max(revision, 1)})
	if errors.Is(err, ErrFutureRevision) {
		return nil // it lies in the gap of a leap
	}
	return err
}

// oldestReadable returns the first revision from one on that the engine still has, or else the other. etcd does not tell it.
func (db *DB) oldestReadable(ctx context.Context, from, to int64) (int64, error) {
	for probe := from; from < to; probe = from + (to-from)/2 {
		switch err := db.checkReadable(ctx, probe); {
		case err == nil:
			to = probe
		case errors.Is(err, ErrCompacted):
			from = probe + 1
		default:
			return 0, err
		}
	}
	return to, nil
}
