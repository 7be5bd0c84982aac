package memory

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-dev/coppice/internal/base/fairqueue"
)

const (
	// small is what a request holds without a claim. The flow controller and the limit of watches bound how many there are.
	small = 128 << 10
	// patience outlasts a client that has stopped reading, whose claim is then freed.
	patience = 30 * time.Second
)

// ErrCrowded means that a request has waited too long for its tenant's others to give back memory.
var ErrCrowded = errors.New("the tenant's other requests hold all of its share of the server's memory")

// Budget bounds the bytes that requests hold while they run, or wait for their clients.
// A tenant can have a quarter of it, and a little even when the others have it all.
type Budget struct {
	limit, share, floor int64

	mu      sync.Mutex
	held    int64 // with each tenant counted up to its share
	tenants map[string]*holder
	waiting map[*holder]struct{}
}

// holder exists for as long as its tenant holds or waits for anything.
type holder struct {
	tenant string
	held   int64
	queue  []*waiter
}

type waiter struct {
	claim   *Claim
	bytes   int64
	granted chan struct{}
}

// NewBudget takes the limit in bytes.
func NewBudget(limit int64) *Budget {
	return &Budget{limit: limit, share: limit / 4, floor: limit / 32, tenants: map[string]*holder{}, waiting: map[*holder]struct{}{}}
}

// Held returns the bytes that are claimed.
func (b *Budget) Held() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held
}

// Claim is what one request holds. Its methods do nothing on nil.
type Claim struct {
	budget *Budget
	tenant string
	ticket *fairqueue.Ticket
	// A spare claim is for what its request can do without. It leaves half of the share to others.
	spare  bool
	held   atomic.Int64
	closed atomic.Bool
}

// Claim returns one that holds nothing. It must be closed. The request's ticket, which may be nil, is paused while the claim waits.
func (b *Budget) Claim(tenant string, ticket *fairqueue.Ticket) *Claim {
	return &Claim{budget: b, tenant: tenant, ticket: ticket}
}

// Spare returns another claim of the same tenant, which must be closed too.
func (c *Claim) Spare() *Claim {
	if c == nil {
		return nil
	}
	return &Claim{budget: c.budget, tenant: c.tenant, ticket: c.ticket, spare: true}
}

// TryHold has the claim cover at least that many bytes, unless it would have to wait.
func (c *Claim) TryHold(bytes int64) bool {
	if c.covers(bytes) {
		return true
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	h := b.holder(c.tenant)
	defer b.tidy(h)
	fits := len(h.queue) == 0 && b.fits(h, c, bytes)
	if fits {
		b.set(h, c, bytes)
	}
	return fits
}

// Hold is TryHold that waits. It gives back all that the claim has meanwhile, so the caller should keep little.
func (c *Claim) Hold(ctx context.Context, bytes int64) error {
	if c.TryHold(bytes) {
		return nil
	}
	b, w := c.budget, &waiter{c, bytes, make(chan struct{})}
	b.mu.Lock()
	h := b.holder(c.tenant)
	h.queue, b.waiting[h] = append(h.queue, w), struct{}{}
	b.set(h, c, 0)
	b.grant()
	b.mu.Unlock()

	c.ticket.Pause()
	defer c.ticket.Resume(ctx)
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	case <-time.After(patience):
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	h.queue = slices.DeleteFunc(h.queue, func(other *waiter) bool { return other == w })
	b.grant()
	return cmp.Or(ctx.Err(), ErrCrowded)
}

// Keep has the claim cover just what the request has now, be that more or less. It never waits.
func (c *Claim) Keep(bytes int64) {
	if bytes <= small {
		bytes = 0
	}
	if c == nil || bytes == c.held.Load() {
		return
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	h := b.holder(c.tenant)
	b.set(h, c, bytes)
	b.grant()
	b.tidy(h)
}

// Raise is Keep that gives nothing back.
func (c *Claim) Raise(bytes int64) {
	if !c.covers(bytes) {
		c.Keep(bytes)
	}
}

// Close gives back everything, for good.
func (c *Claim) Close() {
	if c != nil {
		c.closed.Store(true)
		c.Keep(0)
	}
}

func (c *Claim) covers(bytes int64) bool { return c == nil || bytes <= max(small, c.held.Load()) }

func (b *Budget) holder(tenant string) *holder {
	if b.tenants[tenant] == nil {
		b.tenants[tenant] = &holder{tenant: tenant}
	}
	return b.tenants[tenant]
}

func (b *Budget) tidy(h *holder) {
	if len(h.queue) == 0 {
		delete(b.waiting, h)
		if h.held == 0 && b.tenants[h.tenant] == h {
			delete(b.tenants, h.tenant)
		}
	}
}

// fits takes what is larger than half a share for that much, so that it can be had at all.
func (b *Budget) fits(h *holder, c *Claim, bytes int64) bool {
	others := h.held - c.held.Load()
	if c.spare {
		return others+bytes <= b.share/2 && b.held+bytes <= b.limit/2
	}
	bytes = min(bytes, b.share/2)
	return others+bytes <= b.floor || (others+bytes <= b.share && b.held-c.held.Load()+bytes <= b.limit)
}

func (b *Budget) set(h *holder, c *Claim, bytes int64) {
	b.held -= min(h.held, b.share)
	// Close may not see this store, unless this sees Close.
	h.held += bytes - c.held.Swap(bytes)
	if c.closed.Load() {
		h.held -= c.held.Swap(0)
	}
	b.held += min(h.held, b.share)
}

// grant serves each tenant's queue in order.
func (b *Budget) grant() {
	for h := range b.waiting {
		for len(h.queue) > 0 && b.fits(h, h.queue[0].claim, h.queue[0].bytes) {
			w := h.queue[0]
			h.queue = h.queue[1:]
			b.set(h, w.claim, w.bytes)
			close(w.granted)
		}
		b.tidy(h)
	}
}
