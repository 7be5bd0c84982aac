package store

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
)

// slotOverhead is about what a slot costs beside its value and its span.
const slotOverhead = 320

// cache is one least-recently-used pool for all views and memos, bounded in bytes.
type cache struct {
	limit int64

	mu     sync.Mutex
	bySpan map[string][]*slot
	recent list.List // of filled slots, most recently used first
	bytes  int64
	epoch  int // counts the calls of dropIdle
}

// slot is what one view or memo has made of one span. It enters bySpan before
// its fill reads anything, so a change during the fill removes it like any
// other, and the result is then given only to those who were already waiting.
type slot struct {
	span   string
	owner  *viewID
	filled chan struct{}

	value   any
	err     error
	size    int64
	used    int           // the epoch of the last use
	element *list.Element // nil until filled and kept
}

// viewID tells apart the views of one span. It has a size so that each has its own address.
type viewID struct{ _ byte }

var errFillPanicked = errors.New("filling the cache panicked")

func newCache(limit int64) *cache { return &cache{limit: limit, bySpan: map[string][]*slot{}} }

// get returns the slot's value, calling fill unless someone else has or is. Errors are not kept.
func (c *cache) get(ctx context.Context, owner *viewID, span string, fill func(context.Context) (any, int, error)) (any, error) {
	s, mine := c.claim(owner, span)
	if !mine {
		select {
		case <-s.filled:
			return s.value, s.err
		case <-ctx.Done():
			return nil, classify(ctx.Err())
		}
	}
	s.err = errFillPanicked
	defer c.finish(s)
	var size int
	// Others may be waiting for this fill, so it outlives its own caller.
	s.value, size, s.err = fill(context.WithoutCancel(ctx))
	s.size = int64(size + len(span) + slotOverhead)
	return s.value, s.err
}

func (c *cache) claim(owner *viewID, span string) (s *slot, mine bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.bySpan[span] {
		if s.owner == owner {
			if s.element != nil {
				c.recent.MoveToFront(s.element)
				s.used = c.epoch
			}
			return s, false
		}
	}
	s = &slot{span: span, owner: owner, filled: make(chan struct{})}
	c.bySpan[span] = append(c.bySpan[span], s)
	return s, true
}

func (c *cache) finish(s *slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(s.filled)
	if s.err != nil || s.size > c.limit || !slices.Contains(c.bySpan[s.span], s) {
		c.remove(s)
		return
	}
	s.element, s.used = c.recent.PushFront(s), c.epoch
	c.bytes += s.size
	for c.bytes > c.limit {
		c.remove(c.recent.Back().Value.(*slot))
	}
}

func (c *cache) remove(s *slot) {
	if rest := slices.DeleteFunc(c.bySpan[s.span], func(other *slot) bool { return other == s }); len(rest) > 0 {
		c.bySpan[s.span] = rest
	} else {
		delete(c.bySpan, s.span)
	}
	if s.element != nil {
		c.recent.Remove(s.element)
		c.bytes -= s.size
		s.element = nil
	}
}

func (c *cache) drop(span string) {
	for len(c.bySpan[span]) > 0 {
		c.remove(c.bySpan[span][0])
	}
}

func (c *cache) invalidate(events []*Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, event := range events {
		for span := range event.Key.spans() {
			c.drop(span)
		}
	}
}

// dropIdle drops what has not been used since the last call, so that a workspace
// at rest, or one that has been deleted, comes to cost no memory.
func (c *cache) dropIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for last := c.recent.Back(); last != nil && last.Value.(*slot).used < c.epoch; last = c.recent.Back() {
		c.remove(last.Value.(*slot))
	}
	c.epoch++
}

func (c *cache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for span := range c.bySpan {
		c.drop(span)
	}
}

func (c *cache) stats() (bytes int64, entries int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes, c.recent.Len()
}
