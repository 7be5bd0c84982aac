package history

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"
)

// clock bounds the store's revision at any time. That places deletes, whose answers have none.
type clock struct {
	// reached has revisions that the store had by then, and ahead those that it had not passed. Both rise.
	reached, ahead []reading
}

type reading struct {
	at       time.Duration
	revision int64
}

func newClock(h *History) *clock {
	c := &clock{}
	for _, call := range h.Calls {
		if revision := call.Answer.Revision; revision != 0 {
			c.reached = append(c.reached, reading{call.End, revision})
			if call.Verb != Get {
				c.ahead = append(c.ahead, reading{call.Start, revision - 1})
			}
		}
	}
	for _, list := range h.Lists {
		c.reached = append(c.reached, reading{list.End, list.Revision()})
	}
	byTime := func(a, b reading) int { return cmp.Compare(a.at, b.at) }
	slices.SortFunc(c.reached, byTime)
	slices.SortFunc(c.ahead, byTime)
	for i := 1; i < len(c.reached); i++ {
		c.reached[i].revision = max(c.reached[i].revision, c.reached[i-1].revision)
	}
	for i := len(c.ahead) - 2; i >= 0; i-- {
		c.ahead[i].revision = min(c.ahead[i].revision, c.ahead[i+1].revision)
	}
	return c
}

// floor returns a revision that the store had reached before a time.
func (c *clock) floor(at time.Duration) int64 {
	if n := sort.Search(len(c.reached), func(i int) bool { return c.reached[i].at >= at }); n > 0 {
		return c.reached[n-1].revision
	}
	return 0
}

// ceiling returns one that it had not passed at that time.
func (c *clock) ceiling(at time.Duration) int64 {
	if n := sort.Search(len(c.ahead), func(i int) bool { return c.ahead[i].at > at }); n < len(c.ahead) {
		return c.ahead[n].revision
	}
	return math.MaxInt64
}

// checkRealTime finds a store that went back, and a write that passed one which had already been answered.
func (c *checker) checkRealTime() {
	for _, call := range c.Calls {
		if made, ok := c.sightings[call.Value]; ok && made.Revision <= c.clock.floor(call.Start) {
			c.report(Revisions, "%v was written after a client had seen revision %d", made, c.clock.floor(call.Start))
		}
	}
	for _, list := range c.Lists {
		if floor := c.clock.floor(list.Start); list.current() && list.Revision() < floor {
			c.report(Revisions, "a list of %v at %v has revision %d, after a client had seen %d",
				list.Scope, list.Start, list.Revision(), floor)
		}
	}
}
