package fairqueue

import (
	"slices"
	"time"
)

// lane keeps a flow's cheap requests from waiting behind its costly ones.
type lane int

const (
	quick lane = iota
	costly
	lanes
)

const (
	// costlyFrom is the cost from which a request takes a whole core of its flow's share.
	costlyFrom = 20 * time.Millisecond
	// workPerCore is the cost of all the quick requests that take another. Each counts as leastCost or more.
	workPerCore = 32 * time.Millisecond
	leastCost   = time.Millisecond
	// contendedParts divides workPerCore while the cores are busy and other flows want them too.
	contendedParts = 4

	// A burst may wait, up to maxQueue. But once a queue has not been empty for backlogAfter, it
	// is kept to longQueue requests, or to shortQueue if they will take more than queueWork.
	maxQueue     = 1000
	longQueue    = 64
	shortQueue   = 24
	queueWork    = 250 * time.Millisecond
	backlogAfter = time.Second
)

// maxBegun bounds, for each lane, the requests that have begun and not ended.
// Most of those would be waiting for a webhook or a client, and holding memory.
var maxBegun = [lanes]int{quick: 128, costly: 64}

func laneOf(cost time.Duration) lane {
	if cost >= costlyFrom {
		return costly
	}
	return quick
}

// flow is the requests that have one share.
type flow struct {
	id      uint64
	tickets int
	begun   [lanes]int
	// work is the cost of the quick requests that are running, and cores the number of the costly ones.
	work   time.Duration
	cores  int
	queues [lanes]queue
}

// fits reports whether a request can run beside those that do.
func (g *Controller) fits(f *flow, t *Ticket, cost, now time.Duration) bool {
	share := g.share(f, now)
	switch lane := laneOf(cost); {
	case !t.begun && f.begun[lane] >= maxBegun[lane]*share:
		return false
	case lane == costly:
		return f.cores < share
	}
	room := workPerCore * time.Duration(share)
	// Many requests at once hide a slow disk. But if they are using the CPU, a neighbour's request waits behind each of them.
	if share < g.cores && g.meter.busy > float64(share)/2 {
		room /= contendedParts
	}
	return f.work == 0 || f.work+cost <= room
}

// queue is the waiting requests of one lane. Their callers take turns, in rounds.
type queue struct {
	waiting []*Ticket
	// since is when it was last empty, and round that of the last request to be called.
	since time.Duration
	round int
}

// add puts a request that has begun first, and any other in the first round that lacks its caller.
func (l *queue) add(t *Ticket, now time.Duration) {
	if len(l.waiting) == 0 {
		l.since = now
	}
	at := 0
	t.round = l.round
	if !t.begun {
		for _, other := range l.waiting {
			if other.request.Caller == t.request.Caller {
				t.round = other.round + 1
			}
		}
		for at < len(l.waiting) && l.waiting[at].round <= t.round {
			at++
		}
	}
	l.waiting = slices.Insert(l.waiting, at, t)
}

func (l *queue) remove(t *Ticket) {
	l.waiting = slices.DeleteFunc(l.waiting, func(other *Ticket) bool { return other == t })
}

// full counts only the caller's own requests, so that one user of a workspace does not get the others refused.
func (l *queue) full(caller uint64, cost, now time.Duration) bool {
	own := 0
	for _, other := range l.waiting {
		if other.request.Caller == caller {
			own++
		}
	}
	switch {
	case own > 0 && len(l.waiting) >= maxQueue:
		return true
	case now-l.since < backlogAfter:
		return false
	}
	return own >= longQueue || (own >= shortQueue && time.Duration(own)*cost > queueWork)
}

// callNext lets in as many of a flow's waiting requests as fit.
func (g *Controller) callNext(f *flow, now time.Duration) {
	for lane := quick; lane < lanes; {
		l := &f.queues[lane]
		if len(l.waiting) == 0 {
			lane++
			continue
		}
		t := l.waiting[0]
		switch cost := g.costs.of(t.kind); {
		case laneOf(cost) != lane:
			// Others of its kind have shown what it costs.
			l.remove(t)
			f.queues[laneOf(cost)].add(t, now)
			lane = quick
		case g.fits(f, t, cost, now):
			l.remove(t)
			l.round = t.round
			t.takeShare(cost)
			close(t.called)
		default:
			lane++
		}
	}
}
