package store

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// maxBacklogBytes is how far one subscriber may lag. The hub never waits for one.
	maxBacklogBytes = 32 << 20
	// maxHeldBytes bounds what all subscribers together keep in memory.
	maxHeldBytes = 4 * maxBacklogBytes
	// referenceBytes is what an event costs each backlog that has it, with the slice's room to grow.
	referenceBytes = 16
)

// backlogs accounts for the events that subscribers have queued, or taken and not
// yet sent. One that many hold counts once. The hub's lock guards it.
type backlogs struct {
	subscriptions map[*Subscription]struct{}
	bytes         int64
}

func (b *backlogs) hold(event *Event) {
	if event.holders++; event.holders == 1 {
		b.bytes += event.size()
	}
	b.bytes += referenceBytes
}

func (b *backlogs) release(events []*Event) {
	for _, event := range events {
		if event.holders--; event.holders == 0 {
			b.bytes -= event.size()
		}
		b.bytes -= referenceBytes
	}
}

// trim ends the subscriptions that are furthest behind, with enough to spare that it is seldom needed.
func (b *backlogs) trim() {
	if b.bytes <= maxHeldBytes {
		return
	}
	furthestFirst := func(x, y *Subscription) int { return cmp.Compare(x.oldest(), y.oldest()) }
	for _, s := range slices.SortedFunc(maps.Keys(b.subscriptions), furthestFirst) {
		if b.bytes <= maxHeldBytes*3/4 {
			return
		}
		s.overrun()
	}
}
