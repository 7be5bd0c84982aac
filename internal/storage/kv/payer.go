package kv

import (
	"cmp"
	"slices"
)

// Payer is who answers for the cache entries that a request or job fills: the Tenant of its account.
// One payer cannot push much of anyone else's out of the cache.
type Payer string

const (
	// anyone pays for what is read before the caller is known.
	anyone Payer = ""
	// guesses pays for what anyone looked for and did not find.
	guesses Payer = "?"
)

// share is what one payer has in the cache. It exists for as long as that is anything.
type share struct {
	payer Payer
	slots recency
	// part is what it can keep at others' cost. It can have more while there is room.
	bytes, part int64
}

func (c *cache) shareOf(payer Payer) *share {
	found := c.payers[payer]
	if found == nil {
		found = &share{payer: payer, part: c.limit / 8}
		if payer == guesses {
			found.part = c.limit / 128
		}
		c.payers[payer] = found
	}
	return found
}

func (c *cache) charge(a *share, bytes int64) {
	was := a.bytes > a.part
	a.bytes, c.Bytes = a.bytes+bytes, c.Bytes+bytes
	switch is := a.bytes > a.part; {
	case is && !was:
		c.overShare = append(c.overShare, a)
	case was && !is:
		c.overShare = slices.DeleteFunc(c.overShare, func(other *share) bool { return other == a })
	}
	if a.bytes == 0 {
		delete(c.payers, a.payer)
	}
}

// victim is the slot that makes room.
func (c *cache) victim() *slot {
	if len(c.overShare) == 0 {
		return c.all.oldest.slot
	}
	return slices.MaxFunc(c.overShare, func(a, b *share) int {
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
