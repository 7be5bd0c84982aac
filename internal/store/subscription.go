package store

import "sync"

// maxBacklogBytes is how far a subscriber may lag. The hub never waits for one.
const maxBacklogBytes = DefaultHistoryBytes

// Revision returns the last revision that the hub has applied.
func (db *DB) Revision() int64 { return db.hub.position() }

// OnChange calls notify for each change in the ranges after a revision, until
// cancel is called. It calls it with nil when changes were lost. notify runs
// inside the hub: it must return at once, and must not call the DB.
// ErrCompacted means that history does not reach back to after.
func (db *DB) OnChange(after int64, ranges []Range, notify func(*Event)) (cancel func(), err error) {
	l := &listener{ranges: db.localRanges(ranges), after: after, deliver: notify}
	if err := db.hub.listen(l); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { db.hub.unlisten(l) }), nil
}

// Subscription queues the changes in some ranges for one reader.
type Subscription struct {
	hub    *hub
	ready  chan struct{}
	cancel func()

	// The hub's lock guards these.
	backlog []*Event
	bytes   int64
	err     error
}

// Subscribe starts queuing the changes after a revision, or returns ErrCompacted.
func (db *DB) Subscribe(after int64, ranges ...Range) (*Subscription, error) {
	s := &Subscription{hub: db.hub, ready: make(chan struct{}, 1)}
	var err error
	if s.cancel, err = db.OnChange(after, ranges, s.deliver); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Subscription) deliver(event *Event) {
	switch {
	case s.err != nil:
		return
	case event == nil:
		s.err = ErrCompacted
	case s.bytes > maxBacklogBytes:
		s.backlog, s.err = nil, ErrTooSlow
	default:
		s.backlog = append(s.backlog, event)
		s.bytes += event.size()
	}
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// Ready receives when Take has something to return.
func (s *Subscription) Ready() <-chan struct{} { return s.ready }

// Take returns the queued events, oldest first, and the revision through which
// they are complete. After ErrCompacted or ErrTooSlow no more will come.
func (s *Subscription) Take() (events []*Event, through int64, err error) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	if s.err != nil {
		return nil, 0, s.err
	}
	events, s.backlog, s.bytes = s.backlog, nil, 0
	return events, s.hub.revision, nil
}

// Close ends the subscription.
func (s *Subscription) Close() { s.cancel() }
