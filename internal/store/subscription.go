package store

import (
	"context"
	"math"
	"slices"
	"sync"
)

// Revision returns the last revision that the hub has applied.
func (db *DB) Revision() int64 { return db.hub.position() }

// OnChange calls notify for each change in the ranges after a revision, until cancel is
// called. It calls it with nil when changes were lost, and for those that have already happened.
// notify runs inside the hub: it must return at once, and must not call the DB.
// ErrCompacted means that history does not reach back to after.
func (db *DB) OnChange(after int64, ranges []Range, notify func(*Event)) (cancel func(), err error) {
	l := &listener{ranges: db.localRanges(ranges), after: after, deliver: notify}
	past, err := db.hub.listen(l)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(past, func(c change) bool { return c.within(l.ranges) }) {
		db.hub.mu.Lock()
		defer db.hub.mu.Unlock()
		notify(nil)
	}
	return sync.OnceFunc(func() { db.hub.unlisten(l) }), nil
}

// Subscription queues the changes in some ranges for one reader.
type Subscription struct {
	db     *DB
	ranges []Range
	ready  chan struct{}
	cancel func()
	// past is the history that the reader has yet to go through.
	past []change

	// The hub's lock guards these.
	backlog, taken []*Event
	bytes          int64
	err            error
	interrupt      func()
}

// Subscribe starts queuing the changes after a revision, or returns ErrCompacted.
func (db *DB) Subscribe(after int64, ranges ...Range) (*Subscription, error) {
	s := &Subscription{db: db, ranges: db.localRanges(ranges), ready: make(chan struct{}, 1)}
	l := &listener{ranges: s.ranges, after: after, deliver: s.deliver}
	var err error
	if s.past, err = db.hub.listen(l); err != nil {
		return nil, err
	}
	if s.cancel = sync.OnceFunc(func() { db.hub.unlisten(l) }); len(s.past) > 0 {
		s.signal()
	}
	db.hub.mu.Lock()
	defer db.hub.mu.Unlock()
	db.hub.backlogs.subscriptions[s] = struct{}{}
	return s, nil
}

func (s *Subscription) deliver(event *Event) {
	switch {
	case s.err != nil:
	case event == nil:
		s.end(ErrCompacted)
	case s.bytes > maxBacklogBytes:
		s.overrun()
	default:
		s.backlog = append(s.backlog, event)
		s.bytes += event.size()
		s.signal()
		s.db.hub.backlogs.hold(event)
		s.db.hub.backlogs.trim()
	}
}

func (s *Subscription) end(err error) {
	s.releaseTaken()
	s.db.hub.backlogs.release(s.backlog)
	s.backlog, s.err = nil, err
	s.signal()
}

func (s *Subscription) overrun() {
	if s.end(ErrTooSlow); s.interrupt != nil {
		s.interrupt()
	}
}

func (s *Subscription) releaseTaken() {
	s.db.hub.backlogs.release(s.taken)
	s.taken = nil
}

// oldest returns the revision of the first event that it holds.
func (s *Subscription) oldest() int64 {
	switch {
	case len(s.taken) > 0:
		return s.taken[0].Revision
	case len(s.backlog) > 0:
		return s.backlog[0].Revision
	}
	return math.MaxInt64
}

// OnOverrun has the hub call interrupt when the reader has fallen too far behind, so that
// one which is stuck lets go of what it has taken. Like OnChange's notify, it must return at once.
func (s *Subscription) OnOverrun(interrupt func()) {
	s.db.hub.mu.Lock()
	defer s.db.hub.mu.Unlock()
	s.interrupt = interrupt
}

func (s *Subscription) signal() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// Ready receives when Take has something to return. To call either says that the reader is done with what it took last.
func (s *Subscription) Ready() <-chan struct{} {
	s.db.hub.mu.Lock()
	defer s.db.hub.mu.Unlock()
	s.releaseTaken()
	return s.ready
}

// Take returns the next events, oldest first, and the revision through which they are
// complete. Those from before the subscription come in batches. After an error no more will come.
func (s *Subscription) Take(ctx context.Context) (events []*Event, through int64, err error) {
	if past := s.past; len(past) > 0 {
		if events, s.past, err = s.db.replay(ctx, past, s.ranges); err != nil {
			s.past = past
			return nil, 0, err
		}
		s.signal()
		return events, past[len(past)-len(s.past)-1].revision, nil
	}
	s.db.hub.mu.Lock()
	defer s.db.hub.mu.Unlock()
	if s.err != nil {
		return nil, 0, s.err
	}
	s.releaseTaken()
	s.taken, s.backlog, s.bytes = s.backlog, nil, 0
	return s.taken, s.db.hub.revision, nil
}

// Close ends the subscription.
func (s *Subscription) Close() {
	s.cancel()
	s.db.hub.mu.Lock()
	defer s.db.hub.mu.Unlock()
	s.end(ErrCompacted)
	delete(s.db.hub.backlogs.subscriptions, s)
}
