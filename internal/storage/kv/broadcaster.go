package kv

import (
	"context"
	"sync"
	"sync/atomic"
)

// Event is one change of one key. Events are shared: do not modify them.
type Event struct {
	Key      Key
	Revision int64
	// Old is nil for a create, and New for a delete.
	Old, New *Entry

	holders int // the feeds that have it
}

// Size is about what the event takes in memory.
func (e *Event) Size() int64 {
	const overhead = 256
	size := overhead + 2*len(e.Key)
	for _, entry := range []*Entry{e.Old, e.New} {
		if entry != nil {
			size += len(entry.Value)
		}
	}
	return int64(size)
}

// listener hears of changes in some ranges. The broadcaster calls deliver with its lock
// held, so deliver must not block. A nil event means that changes were lost.
type listener struct {
	ranges  []Range
	after   int64
	deliver func(*Event)
	last    *Event // so that overlapping ranges deliver an event once
}

// broadcaster applies the one etcd watch to the cache, the history and the listeners.
type broadcaster struct {
	cache *cache

	// Every request reads revision, and every commit waits for advanced, so neither needs the lock.
	revision atomic.Int64
	advanced atomic.Pointer[chan struct{}] // closed and replaced whenever revision moves
	// garbage is about how many bytes all changes so far have left for compactions to free.
	garbage atomic.Int64

	mu        sync.Mutex
	listeners map[string]map[*listener]struct{}
	listening int
	feeds     feeds
	history   history
}

func newBroadcaster(revision int64, past history, cache *cache) *broadcaster {
	h := &broadcaster{
		cache: cache, history: past,
		listeners: map[string]map[*listener]struct{}{}, feeds: feeds{byRanges: map[string]*feed{}, woken: make(chan struct{}, 1)},
	}
	h.revision.Store(revision)
	h.advanced.Store(new(make(chan struct{})))
	return h
}

// apply takes whole revisions. The cache learns of them before any listener
// does, so whoever reacts to an event cannot read a projection older than it.
func (h *broadcaster) apply(events []*Event) {
	if len(events) == 0 {
		return
	}
	h.cache.invalidate(events)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, event := range events {
		if event.Key == headKey {
			continue
		}
		h.history.add(changeOf(event))
		h.garbage.Add(garbageOf(event))
		for span := range event.Key.spans() {
			for l := range h.listeners[span] {
				if l.last != event && event.Revision > l.after {
					l.last = event
					l.deliver(event)
				}
			}
		}
	}
	h.advance(events[len(events)-1].Revision)
}

// reset drops all that was derived from events, because some were missed.
func (h *broadcaster) reset(revision int64) {
	h.cache.clear()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, set := range h.listeners {
		for l := range set {
			l.deliver(nil)
		}
	}
	h.history.forgetThrough(revision)
	h.advance(revision)
}

func (h *broadcaster) advance(revision int64) {
	h.revision.Store(revision)
	close(*h.advanced.Swap(new(make(chan struct{}))))
}

// since returns a copy of the history, which has all changes after a revision.
func (h *broadcaster) since(revision int64) (history, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if revision < h.history.floor {
		return history{}, ErrCompacted
	}
	return h.history, nil
}

// reaches reports whether the history has all changes after a revision. It returns ErrCompacted if it never will.
func (h *broadcaster) reaches(revision int64) (bool, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if revision < h.history.oldest {
		return false, ErrCompacted
	}
	return revision >= h.history.floor, nil
}

// discardThrough drops the history that the engine has compacted.
func (h *broadcaster) discardThrough(revision int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.history.discardThrough(min(revision, h.position()))
}

// listen delivers to l all that follows. It needs the lock, as unlisten does.
func (h *broadcaster) listen(l *listener) {
	for _, r := range l.ranges {
		if h.listeners[r.span()] == nil {
			h.listeners[r.span()] = map[*listener]struct{}{}
		}
		h.listeners[r.span()][l] = struct{}{}
	}
}

func (h *broadcaster) unlisten(l *listener) {
	for _, r := range l.ranges {
		delete(h.listeners[r.span()], l)
		if len(h.listeners[r.span()]) == 0 {
			delete(h.listeners, r.span())
		}
	}
}

// await returns once the broadcaster has applied revision.
func (h *broadcaster) await(ctx context.Context, revision int64) error {
	for {
		// The channel is loaded first, so that an advance in between closes it.
		advanced := *h.advanced.Load()
		if h.position() >= revision {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (h *broadcaster) position() int64 { return h.revision.Load() }

func (h *broadcaster) floor() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.history.floor
}

func (h *broadcaster) stats() (revision, historyBytes int64, listening int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.position(), h.history.bytes, h.listening
}
