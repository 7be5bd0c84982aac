package fairqueue

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// refusalPause keeps a client that ignores Retry-After from using the cores on being refused.
const refusalPause = 500 * time.Millisecond

// Ticket is one request's place. Its methods may be called from any goroutine, and
// do nothing on nil. The unexported ones need the flow controller's lock, and drop it to wait.
type Ticket struct {
	controller *Controller
	request    Request
	left       atomic.Bool

	// A ticket is unproven while its caller is not yet authorized. It is then in its caller's own flow.
	unproven, authorized bool
	flow                 *flow
	kind                 uint64

	// called is closed when the ticket leaves its queue.
	called chan struct{}
	round  int

	// A ticket that has begun did so in lane.
	begun bool
	lane  lane
	// work, core and seat are what it holds.
	work time.Duration
	core bool
	seat seat

	account
	// aside is set while it holds nothing because of a long pause.
	aside bool
}

// Authorized records that the caller belongs in the flow. If that is news, it queues there, and fails as Enter does.
func (t *Ticket) Authorized(ctx context.Context) error {
	if t == nil {
		return nil
	}
	g := t.controller
	g.mu.Lock()
	defer g.mu.Unlock()
	t.authorized = true
	if !t.unproven {
		return nil
	}
	slot, pair := g.membership(t.request)
	*slot, t.unproven = pair, false
	t.quit(g.now())
	return t.join(ctx, t.request.Flow, t.request.Flow^t.request.Kind)
}

// Leave gives back all that the request holds. It may be called again.
func (t *Ticket) Leave() {
	if t == nil || t.left.Swap(true) {
		return
	}
	g := t.controller
	g.mu.Lock()
	defer g.mu.Unlock()
	if slot, pair := g.membership(t.request); !t.authorized && *slot == pair {
		*slot = 0
	}
	t.quit(g.now())
}

// Pause says that the request is about to wait for someone else, such as its client.
// If that lasts, other requests get what it holds. Each Pause needs its own Resume.
func (t *Ticket) Pause() { t.pause(func() { t.pauses++ }) }

// Resume ends a pause. After a long one it queues again, though never beyond the end of ctx.
func (t *Ticket) Resume(ctx context.Context) { t.resume(ctx, func() { t.pauses-- }) }

// PauseForCall is Pause for a call to a webhook. One ResumeAfterCalls ends any number of those.
func (t *Ticket) PauseForCall() { t.pause(func() { t.calling = true }) }

// ResumeAfterCalls is the Resume for PauseForCall.
func (t *Ticket) ResumeAfterCalls(ctx context.Context) { t.resume(ctx, func() { t.calling = false }) }

func (t *Ticket) pause(begin func()) {
	if t == nil || t.left.Load() {
		return
	}
	t.controller.mu.Lock()
	defer t.controller.mu.Unlock()
	begin()
	t.pausedTicks = 0
}

func (t *Ticket) resume(ctx context.Context, end func()) {
	if t == nil || t.left.Load() {
		return
	}
	t.controller.mu.Lock()
	defer t.controller.mu.Unlock()
	end()
	t.pausedTicks = 0
	if t.aside && t.flow != nil {
		// It is too late for a refusal, so it goes on even if its wait fails.
		t.aside = false
		_ = t.run(ctx, t.controller.now())
	}
}

// join holds nothing after an error.
func (t *Ticket) join(ctx context.Context, id, kind uint64) error {
	g, now := t.controller, t.controller.now()
	t.flow, t.kind, t.account = g.flow(id, now), kind, account{}
	t.flow.tickets++
	err := t.run(ctx, now)
	if err == nil {
		return nil
	}
	t.quit(g.now())
	if ctx.Err() == nil {
		g.metrics.refused.Inc()
	}
	if errors.Is(err, errCrowded) {
		g.mu.Unlock()
		defer g.mu.Lock()
		select {
		case <-time.After(refusalPause):
		case <-ctx.Done():
		}
	}
	return err
}

// run gets a part of the flow's share, and then one of the server's seats.
func (t *Ticket) run(ctx context.Context, now time.Duration) error {
	g, f := t.controller, t.flow
	cost := g.costs.of(t.kind)
	switch l := &f.queues[laneOf(cost)]; {
	case (t.begun || len(l.waiting) == 0) && g.fits(f, t, cost, now):
		t.takeShare(cost)
	case !t.begun && l.full(t.request.Caller, cost, now):
		return errCrowded
	default:
		t.called = make(chan struct{})
		l.add(t, now)
		g.callNext(f, now)
		if err := t.await(ctx, t.called); err != nil || t.flow == nil {
			t.release(g.now())
			return err
		}
		now = g.now()
	}

	seats := g.seats[quick]
	if t.core {
		seats = g.seats[costly]
	}
	if !seats.takeOpen(&t.seat) {
		// Only this goroutine knows of the seat until it has been given.
		queued, given := seats.queue(f.id)
		if err := t.await(ctx, given); err != nil || t.flow == nil {
			queued.free()
			t.release(g.now())
			return err
		}
		t.seat, now = queued, g.now()
	}
	g.start(t, now)
	return nil
}

// await returns nil once ready is closed. The ticket may have left meanwhile.
func (t *Ticket) await(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	default:
	}
	g, start := t.controller, time.Now()
	g.waiting++
	g.mu.Unlock()
	defer func() {
		g.metrics.waits.Observe(time.Since(start).Seconds())
		g.mu.Lock()
		g.waiting--
	}()
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(maxWait):
		return errOverdue
	}
}

func (t *Ticket) takeShare(cost time.Duration) {
	f := t.flow
	if !t.begun {
		t.begun, t.lane = true, laneOf(cost)
		f.begun[t.lane]++
	}
	if laneOf(cost) == costly {
		t.takeCore()
	} else {
		t.work = cost
		f.work += cost
	}
}

func (t *Ticket) takeCore() {
	t.core = true
	t.flow.cores++
}

// unseat gives back all but a core.
func (t *Ticket) unseat() {
	t.seat.free()
	t.flow.work -= t.work
	t.work = 0
}

// release stops the ticket running or waiting, and lets others in.
func (t *Ticket) release(now time.Duration) {
	g, f := t.controller, t.flow
	if f == nil {
		return
	}
	g.stop(t, now)
	t.unseat()
	if t.core {
		t.core = false
		f.cores--
	}
	if t.called != nil {
		select {
		case <-t.called:
		default:
			f.queues[quick].remove(t)
			f.queues[costly].remove(t)
			close(t.called)
		}
		t.called = nil
	}
	g.callNext(f, now)
}

// quit takes the ticket out of its flow.
func (t *Ticket) quit(now time.Duration) {
	g, f := t.controller, t.flow
	if f == nil {
		return
	}
	g.stop(t, now)
	if t.begun {
		t.begun = false
		f.begun[t.lane]--
	}
	if t.hasRun {
		g.costs.learn(t.kind, t.spent)
	}
	t.release(now)
	t.flow, f.tickets = nil, f.tickets-1
	if f.tickets == 0 {
		delete(g.flows, f.id)
	}
}
