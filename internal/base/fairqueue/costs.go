package fairqueue

import "time"

// unknownCost lets four requests of a new kind run at once, and leaves room for a few that are known to be cheap.
const unknownCost = 7 * time.Millisecond

// costs remembers the CPU time of the kinds of request that came lately. A kind takes the place of any other in its slot.
type costs [4096]estimate

type estimate struct {
	kind uint64
	cost time.Duration
}

func (c *costs) slot(kind uint64) *estimate { return &c[kind%uint64(len(c))] }

func (c *costs) of(kind uint64) time.Duration {
	if known := c.slot(kind); known.kind == kind {
		return max(known.cost, leastCost)
	}
	return unknownCost
}

// learn takes the cost of a request that has ended.
func (c *costs) learn(kind uint64, cost time.Duration) {
	known := c.slot(kind)
	if known.kind == kind {
		cost = (known.cost + cost) / 2
	}
	*known = estimate{kind, cost}
}

// raise takes what one has cost so far.
func (c *costs) raise(kind uint64, cost time.Duration) {
	*c.slot(kind) = estimate{kind, max(cost, c.of(kind))}
}
