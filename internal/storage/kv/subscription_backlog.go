package kv

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
)

const (
	// maxBacklogBytes is how far one subscriber may lag. The broadcaster never waits for one.
	maxBacklogBytes = 32 << 20
	// maxHeldBytes bounds what all subscribers together keep in memory.
	maxHeldBytes = 4 * maxBacklogBytes
	// referenceBytes is what an event costs each feed that has it, with the slices' room to grow.
	referenceBytes = 32
	// wakeInline is the most subscribers of one feed that the broadcaster wakes itself.
	wakeInline = 16
)

// feed is the one backlog of all subscriptions to the same ranges, so an event
// costs the broadcaster the same however many they are. The broadcaster's lock protects it.
type feed struct {
	listener
	name    string
	members map[*Subscription]struct{}
	// idle are the members that have taken everything, and must be woken for more.
	idle []*Subscription

	// events[i] has the number first+i, and readers[i] members have yet to finish with it.
	events  []*Event
	readers []int32
	first   int64
	bytes   int64
}

func (f *feed) end() int64 { return f.first + int64(len(f.events)) }

// oldest returns the revision of the first event that it holds.
func (f *feed) oldest() int64 {
	if len(f.events) == 0 {
		return math.MaxInt64
	}
	return f.events[0].Revision
}

// feeds accounts for the events of all feeds. One that many hold counts once.
type feeds struct {
	byRanges map[string]*feed
	bytes    int64

	// crowds are left to wakeLoop, which woken tells of them.
	crowds [][]*Subscription
	woken  chan struct{}
}

func (all *feeds) deliver(f *feed, event *Event) {
	if event == nil {
		for s := range f.members {
			s.end(ErrCompacted)
		}
		return
	}
	for f.bytes > maxBacklogBytes {
		f.dropLast()
	}
	if len(f.members) == 0 {
		return
	}
	f.events, f.readers = append(f.events, event), append(f.readers, int32(len(f.members))) //nolint:gosec // Each takes memory.
	f.bytes += event.Size()
	event.holders++
	if event.holders == 1 {
		all.bytes += event.Size()
	}
	all.bytes += referenceBytes
	all.wake(f)
	all.trim()
}

func (all *feeds) wake(f *feed) {
	if len(f.idle) > wakeInline {
		all.crowds, f.idle = append(all.crowds, f.idle), nil
		signal(all.woken)
		return
	}
	for _, s := range f.idle {
		s.idle = false
		signal(s.ready)
	}
	clear(f.idle)
	f.idle = f.idle[:0]
}

// wakeLoop wakes crowds in small groups, between which the broadcaster can go on.
func (h *broadcaster) wakeLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.feeds.woken:
		}
		h.mu.Lock()
		crowds := h.feeds.crowds
		h.feeds.crowds = nil
		h.mu.Unlock()
		for group := range slices.Chunk(slices.Concat(crowds...), wakeInline) {
			h.mu.Lock()
			for _, s := range group {
				s.idle = false
			}
			h.mu.Unlock()
			for _, s := range group {
				signal(s.ready)
			}
		}
	}
}

func signal(ready chan<- struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}

// release says that one member has finished with the events from one number up to another.
func (all *feeds) release(f *feed, from, to int64) {
	for number := from; number < to; number++ {
		f.readers[number-f.first]--
	}
	for len(f.events) > 0 && f.readers[0] == 0 {
		event := f.events[0]
		event.holders--
		if event.holders == 0 {
			all.bytes -= event.Size()
		}
		all.bytes -= referenceBytes
		f.events[0], f.bytes = nil, f.bytes-event.Size()
		f.events, f.readers, f.first = f.events[1:], f.readers[1:], f.first+1
	}
}

// dropLast ends the members that are furthest behind.
func (f *feed) dropLast() {
	first := f.first
	for s := range f.members {
		if s.finished == first {
			s.overrun()
		}
	}
}

// trim ends the subscriptions that are furthest behind, with enough to spare that it is seldom needed.
func (all *feeds) trim() {
	if all.bytes <= maxHeldBytes {
		return
	}
	furthestFirst := func(x, y *feed) int { return cmp.Compare(x.oldest(), y.oldest()) }
	for all.bytes > maxHeldBytes*3/4 {
		for _, f := range slices.SortedFunc(maps.Values(all.byRanges), furthestFirst) {
			if len(f.events) > 0 && all.bytes > maxHeldBytes*3/4 {
				f.dropLast()
			}
		}
	}
}
