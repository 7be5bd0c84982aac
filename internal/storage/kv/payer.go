package kv

import (
	"cmp"
	"context"
	"slices"
)

// Payer is who answers for the cache entries that a request or job fills.
type Payer string

const (
	// anyone pays for what is read before the caller is known.
	anyone Payer = ""
	// guesses pays for what anyone looked for and did not find.
	guesses Payer = "?"
)

type payerKey struct{}

// WithPayer returns a context whose reads cannot push much of anyone else's out of the cache.
func WithPayer(ctx context.Context, payer Payer) context.Context {
	return context.WithValue(ctx, payerKey{}, payer)
}

func payerOf(ctx context.Context) Payer {
	payer, _ := ctx.Value(payerKey{}).(Payer)
	return payer
}

// account is what one payer has in the cache. It exists for as long as that is anything.
type account struct {
	payer Payer
	slots recency
	// part is what it can keep at others' cost. It can have more while there is room.
	bytes, part int64
}

func (c *cache) accountOf(payer Payer) *account {
	found := c.payers[payer]
	if found == nil {
		found = &account{payer: payer, part: c.limit / 8}
		if payer == guesses {
			found.part = c.limit / 128
		}
		c.payers[payer] = found
	}
	return found
}

func (c *cache) charge(a *account, bytes int64) {
	was := a.bytes > a.part
	a.bytes, c.Bytes = a.bytes+bytes, c.Bytes+bytes
	switch is := a.bytes > a.part; {
	case is && !was:
		c.greedy = append(c.greedy, a)
	case was && !is:
		c.greedy = slices.DeleteFunc(c.greedy, func(other *account) bool { return other == a })
	}
	if a.bytes == 0 {
		delete(c.payers, a.payer)
	}
}

// victim is the slot that makes room.
func (c *cache) victim() *slot {
	if len(c.greedy) == 0 {
		return c.all.oldest.slot
	}
	return slices.MaxFunc(c.greedy, func(a, b *account) int {
		return cmp.Compare(a.bytes/(a.part+1), b.bytes/(b.part+1))
	}).slots.oldest.slot
}

// recency orders slots by their last use. Its places lie inside the slots, so it allocates nothing.
type recency struct{ oldest, newest *place }

type place struct {
	slot         *slot
	older, newer *place
}

func (r *recency) push(p *place) {
	p.older, p.newer = r.newest, nil
	if r.newest == nil {
		r.oldest = p
	} else {
		r.newest.newer = p
	}
	r.newest = p
}

func (r *recency) remove(p *place) {
	if p.older == nil {
		r.oldest = p.newer
	} else {
		p.older.newer = p.newer
	}
	if p.newer == nil {
		r.newest = p.older
	} else {
		p.newer.older = p.older
	}
	p.older, p.newer = nil, nil
}
