package kv

import (
	"context"
	"errors"
	"sync"

	"github.com/coppice-dev/coppice/internal/base/accounting"
)

// slotOverhead is about what a slot costs beside its value and its span.
const slotOverhead = 208

// cache is one pool for all projections and memos, bounded in bytes. When it is full, room is made
// by a payer that has more than its part, or else by what was used longest ago.
type cache struct {
	limit int64

	mu     sync.Mutex
	bySpan map[string]*slot
	all    recency
	payers map[Payer]*share
	// overShare are the few shares that have more than their part.
	overShare []*share
	epoch     int32 // counts the calls of dropIdle
	CacheStats
}

// CacheStats are the cache's figures for monitoring.
type CacheStats struct {
	Bytes, Entries int64
	// Evictions counts the entries that had to make room for others.
	Hits, Misses, Evictions int64
}

// slot is what one projection or memo has made of one span. It enters bySpan before
// its fill reads anything, so a change during the fill removes it like any
// other, and the result is then given only to those who were already waiting.
// There may be a million, so it is one small allocation.
type slot struct {
	span  string
	owner *projectionID
	// sibling is another owner's slot for the span.
	sibling *slot
	// share is nil until the slot is filled and kept. It then has a place in the order of all slots, and of the share's.
	share        *share
	inAll, inOwn place

	// filling is nil once value is set.
	filling *filling

	value   any
	size    int64
	used    int32 // the epoch of the last use
	removed bool
}

// filling is the outcome of a fill, for those who wait for it.
type filling struct {
	done  chan struct{}
	value any
	err   error
}

// projectionID tells apart the projections of one span. It has a size so that each has its own address.
type projectionID struct{ _ byte }

var errFillPanicked = errors.New("filling the cache panicked")

func newCache(limit int64) *cache {
	return &cache{limit: limit, bySpan: map[string]*slot{}, payers: map[Payer]*share{}}
}

// get returns the slot's value, calling fill unless someone else has or is. Errors are not kept.
func (c *cache) get(ctx context.Context, owner *projectionID, span string, fill func(context.Context) (any, int, error)) (any, error) {
	s, pending, mine := c.claim(owner, span)
	if pending == nil {
		return s.value, nil
	}
	if !mine {
		select {
		case <-pending.done:
			return pending.value, pending.err
		case <-ctx.Done():
			return nil, interrupted(ctx.Err())
		}
	}
	payer, size := Payer(accounting.From(ctx).Tenant), 0
	defer func() { c.finish(s, payer) }()
	// Others may be waiting for this fill, so it outlives its own caller.
	pending.value, size, pending.err = fill(context.WithoutCancel(ctx))
	if payer == anyone && size == 0 {
		payer = guesses
	}
	s.size = int64(size + len(span) + slotOverhead)
	return pending.value, pending.err
}

func (c *cache) claim(owner *projectionID, span string) (s *slot, pending *filling, mine bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := c.bySpan[span]
	for s := first; s != nil; s = s.sibling {
		if s.owner == owner {
			c.Hits++
			if s.filling == nil {
				c.unlink(s)
				c.markUsed(s)
			}
			return s, s.filling, false
		}
	}
	c.Misses++
	s = &slot{span: span, owner: owner, sibling: first, filling: &filling{done: make(chan struct{}), err: errFillPanicked}}
	c.bySpan[span] = s
	return s, s.filling, true
}

func (c *cache) markUsed(s *slot) {
	c.all.push(&s.inAll)
	s.share.slots.push(&s.inOwn)
	s.used = c.epoch
}

func (c *cache) unlink(s *slot) {
	c.all.remove(&s.inAll)
	s.share.slots.remove(&s.inOwn)
}

func (c *cache) finish(s *slot, payer Payer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(s.filling.done)
	if s.filling.err != nil || s.size > c.limit || s.removed {
		c.remove(s)
		return
	}
	s.value, s.filling = s.filling.value, nil
	s.share, s.inAll.slot, s.inOwn.slot = c.shareOf(payer), s, s
	c.markUsed(s)
	c.Entries++
	c.charge(s.share, s.size)
	for c.Bytes > c.limit {
		c.remove(c.victim())
		c.Evictions++
	}
}

func (c *cache) remove(s *slot) {
	if s.removed {
		return
	}
	switch previous := c.bySpan[s.span]; {
	case previous != s:
		for previous.sibling != s {
			previous = previous.sibling
		}
		previous.sibling = s.sibling
	case s.sibling != nil:
		c.bySpan[s.span] = s.sibling
	default:
		delete(c.bySpan, s.span)
	}
	s.removed = true
	if s.share != nil {
		c.unlink(s)
		c.charge(s.share, -s.size)
		c.Entries--
	}
}

func (c *cache) drop(span string) {
	for s := c.bySpan[span]; s != nil; s = s.sibling {
		c.remove(s)
	}
}

func (c *cache) invalidate(events []*Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, event := range events {
		if Epochs.Contains(event.Key) {
			c.dropAll()
		}
		for span := range event.Key.spans() {
			c.drop(span)
		}
	}
}

// dropIdle drops what has not been used since the last call, so that a workspace
// at rest, or one that has been deleted, comes to cost no memory.
func (c *cache) dropIdle() {
	for c.dropSomeIdle() {
	}
}

// dropSomeIdle lets requests in between its calls.
func (c *cache) dropSomeIdle() (more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range 1000 {
		if oldest := c.all.oldest; oldest == nil || oldest.slot.used == c.epoch {
			c.epoch++
			if len(c.bySpan) == 0 {
				c.bySpan, c.payers = map[string]*slot{}, map[Payer]*share{} // a map never shrinks
			}
			return false
		}
		c.remove(c.all.oldest.slot)
	}
	return true
}

func (c *cache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropAll()
}

func (c *cache) dropAll() {
	for span := range c.bySpan {
		c.drop(span)
	}
}

func (c *cache) stats() CacheStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.CacheStats
}
