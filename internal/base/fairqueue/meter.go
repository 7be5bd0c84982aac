package fairqueue

import (
	"slices"
	"time"
)

const (
	tickEvery = 10 * time.Millisecond
	// asideAfterTicks is the length of a pause that costs a request its place.
	asideAfterTicks = 2
	// lease is how long a request keeps its seat. One that runs longer is costly,
	// and keeps a core of its own flow's share; or it is stuck, and needs nothing.
	lease = time.Second
)

// meter divides the process's CPU time among the running requests, since Go
// does not count it by goroutine. It ticks only while there are requests.
type meter struct {
	readCPU func() time.Duration

	running []*Ticket
	// costly counts those that were known to be so at the last tick.
	costly int
	// busy is the number of cores that have lately been in use.
	busy float64

	ticking, started bool
	timer            *time.Timer
	lastTick, cpu    time.Duration
}

// account is what the meter knows of one ticket.
type account struct {
	running, hasRun  bool
	started, charged time.Duration
	spent            time.Duration
	// pauses counts the open ones, since a watch has two goroutines. calling is a further one: see PauseForCall.
	pauses, pausedTicks int
	calling             bool
}

func (g *Controller) start(t *Ticket, now time.Duration) {
	m := &g.meter
	t.running, t.hasRun, t.started, t.charged = true, true, now, now
	m.running, m.started = append(m.running, t), true
	if m.ticking {
		return
	}
	m.ticking, m.lastTick, m.cpu = true, now, m.readCPU()
	if m.timer == nil {
		m.timer = time.AfterFunc(tickEvery, g.tick)
	} else {
		m.timer.Reset(tickEvery)
	}
}

func (g *Controller) stop(t *Ticket, now time.Duration) {
	if m := &g.meter; t.running {
		m.charge(t, now)
		i := slices.Index(m.running, t)
		t.running, m.running = false, slices.Delete(m.running, i, i+1)
	}
}

// charge has the costly requests answer for a core each, so that a quick one beside them is not taken for the cause.
func (m *meter) charge(t *Ticket, now time.Duration) {
	part := m.busy / float64(len(m.running))
	if others := len(m.running) - m.costly; !t.core && others > 0 {
		part = max(part/4, min(part, (m.busy-float64(m.costly))/float64(others)))
	}
	t.spent += time.Duration(min(part, 1) * float64(now-t.charged))
	t.charged = now
}

// tick finds the requests that have turned out costly, paused for long, or outlasted their lease.
func (g *Controller) tick() {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := &g.meter
	now, cpu := g.now(), m.readCPU()
	m.busy = (m.busy + float64(cpu-m.cpu)/float64(max(now-m.lastTick, tickEvery))) / 2
	m.lastTick, m.cpu = now, cpu

	costly := 0
	for _, t := range slices.Clone(m.running) {
		m.charge(t, now)
		if t.spent >= costlyFrom {
			g.costs.raise(t.kind, t.spent)
			if !t.core {
				t.takeCore()
				g.callNext(t.flow, now)
			}
		}
		paused := t.pauses > 0 || t.calling
		if paused {
			t.pausedTicks++
		}
		switch {
		case paused && t.pausedTicks > asideAfterTicks:
			t.aside = true
			t.release(now)
		case now-t.started > lease:
			t.unseat()
			g.callNext(t.flow, now)
		}
		if t.core {
			costly++
		}
	}
	m.costly, m.ticking, m.started = costly, m.started || len(m.running) > 0, false
	if m.ticking {
		m.timer.Reset(tickEvery)
	}
}
