package kv

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// Revision returns the last revision that the broadcaster has applied.
func (db *DB) Revision() int64 { return db.broadcaster.position() }

// OnChange calls notify for each change in the ranges after a revision, until cancel is
// called. It calls it with nil when changes were lost, and for those that have already happened.
// notify runs inside the broadcaster: it must return at once, and must not call the DB.
// ErrCompacted means that the history in memory does not reach back to after.
func (db *DB) OnChange(after int64, ranges []Range, notify func(*Event)) (cancel func(), err error) {
	l := &listener{ranges: db.localRanges(ranges), after: after, deliver: notify}
	h := db.broadcaster
	h.mu.Lock()
	past := h.history
	if after < past.floor {
		h.mu.Unlock()
		return nil, ErrCompacted
	}
	h.listen(l)
	h.listening++
	h.mu.Unlock()
	if past.has(after, l.ranges) {
		h.mu.Lock()
		defer h.mu.Unlock()
		notify(nil)
	}
	return sync.OnceFunc(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.unlisten(l)
		h.listening--
	}), nil
}

// Subscription is one reader's place in the changes of some ranges.
type Subscription struct {
	db    *DB
	feed  *feed
	after int64
	ready chan struct{}
	// The reader has yet to go through past, then the history's segments from after searched through sealed, and then recent.
	past, recent     []change
	searched, sealed int64

	// The broadcaster's lock protects these. The reader has finished with the feed's events up to one number, and taken them up to another.
	finished, taken int64
	idle, closed    bool
	err             error
	interrupt       func()
}

// Subscribe starts queuing the changes after a revision, which may be from before the start of the process.
// If the engine no longer has them, either this or Take returns ErrCompacted.
func (db *DB) Subscribe(after int64, ranges ...Range) (*Subscription, error) {
	h, ranges := db.broadcaster, db.localRanges(ranges)
	name := fmt.Sprint(ranges) // no key has a space
	h.mu.Lock()
	defer h.mu.Unlock()
	if after < h.history.oldest {
		return nil, ErrCompacted
	}
	f := h.feeds.byRanges[name]
	if f == nil {
		f = &feed{name: name, members: map[*Subscription]struct{}{}}
		f.listener = listener{ranges: ranges, deliver: func(event *Event) { h.feeds.deliver(f, event) }}
		h.feeds.byRanges[name] = f
		h.listen(&f.listener)
	}
	s := &Subscription{
		db: db, feed: f, after: after, ready: make(chan struct{}, 1), finished: f.end(), taken: f.end(),
		searched: after, sealed: h.history.sealed, recent: h.history.recentAfter(after),
	}
	f.members[s] = struct{}{}
	h.listening++
	if s.Behind() {
		signal(s.ready)
	} else {
		s.rest()
	}
	return s, nil
}

// rest has the feed wake the reader for its next event.
func (s *Subscription) rest() {
	f := s.feed
	if len(f.idle) > 2*len(f.members) {
		f.idle = slices.DeleteFunc(f.idle, func(other *Subscription) bool { return other.err != nil })
	}
	if !s.idle {
		s.idle, f.idle = true, append(f.idle, s)
	}
}

func (s *Subscription) end(err error) {
	if s.err != nil {
		return
	}
	h, f := s.db.broadcaster, s.feed
	h.feeds.release(f, s.finished, f.end())
	delete(f.members, s)
	if len(f.members) == 0 {
		h.unlisten(&f.listener)
		delete(h.feeds.byRanges, f.name)
	}
	s.err = err
	signal(s.ready)
}

func (s *Subscription) overrun() {
	s.end(ErrTooSlow)
	if s.interrupt != nil {
		s.interrupt()
	}
}

func (s *Subscription) finishTaken() {
	if s.err == nil {
		s.db.broadcaster.feeds.release(s.feed, s.finished, s.taken)
		s.finished = s.taken
	}
}

// OnOverrun has the broadcaster call interrupt when the reader has fallen too far behind, so that
// one which is stuck lets go of what it has taken. Like OnChange's notify, it must return at once.
func (s *Subscription) OnOverrun(interrupt func()) {
	s.db.broadcaster.mu.Lock()
	defer s.db.broadcaster.mu.Unlock()
	s.interrupt = interrupt
}

// Ready receives when Take has something to return. To call either says that the reader is done with what it took last.
func (s *Subscription) Ready() <-chan struct{} {
	s.db.broadcaster.mu.Lock()
	defer s.db.broadcaster.mu.Unlock()
	s.finishTaken()
	return s.ready
}

// Behind reports whether the next events are from before the subscription, and so will be read for this reader alone.
func (s *Subscription) Behind() bool {
	return len(s.past) > 0 || s.searched < s.sealed || len(s.recent) > 0
}

// AwaitHistory returns once the server knows which keys have changed before the subscription. Take
// waits for that too, so this is for a reader that would hold something meanwhile.
func (s *Subscription) AwaitHistory(ctx context.Context) error {
	if s.searched >= s.sealed {
		return nil
	}
	return s.db.loadHistory(ctx, s.searched)
}

// findPast fills past with the next changes to be read back. It stays empty if the segments have no more.
func (s *Subscription) findPast(ctx context.Context) error {
	if s.searched >= s.sealed {
		s.past, s.searched, s.recent = s.recent, s.recent[len(s.recent)-1].revision, nil
		return nil
	}
	if err := s.AwaitHistory(ctx); err != nil {
		return err
	}
	all, err := s.db.broadcaster.since(s.searched)
	if err == nil {
		s.past, s.searched = all.findSealed(s.searched, s.sealed, s.feed.ranges)
	}
	return err
}

// takePast is Take for a reader that is behind.
func (s *Subscription) takePast(ctx context.Context) (events []*Event, through int64, _ error) {
	if len(s.past) == 0 {
		if err := s.findPast(ctx); err != nil {
			return nil, 0, err
		}
	}
	events, rest, err := s.db.replay(ctx, s.past, s.feed.ranges)
	if err != nil {
		return nil, 0, err
	}
	through = s.searched
	if len(rest) > 0 {
		through = rest[0].revision - 1
	}
	s.past = rest
	signal(s.ready)
	return events, through, nil
}

// Take returns the next events, oldest first, and the revision through which they are
// complete. Those from before the subscription come in batches. After an error no more will come.
func (s *Subscription) Take(ctx context.Context) (events []*Event, through int64, err error) {
	if s.Behind() {
		return s.takePast(ctx)
	}
	h, f := s.db.broadcaster, s.feed
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.err != nil {
		return nil, 0, s.err
	}
	s.finishTaken()
	// A reader that is very far behind catches up in batches, since each has a copy.
	const batch = 1024
	waiting, through := f.events[s.taken-f.first:], h.position()
	for i, event := range waiting {
		if i >= batch && event.Revision > waiting[i-1].Revision {
			through = waiting[i-1].Revision
			break
		}
		s.taken++
		if event.Revision > s.after {
			events = append(events, event)
		}
	}
	if s.taken < f.end() {
		signal(s.ready)
	} else {
		s.rest()
	}
	return events, through, nil
}

// Close ends the subscription.
func (s *Subscription) Close() {
	h := s.db.broadcaster
	h.mu.Lock()
	defer h.mu.Unlock()
	s.end(ErrCompacted)
	if !s.closed {
		s.closed = true
		h.listening--
	}
}
