package fairqueue

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// machine is a flow controller on two simulated cores, in simulated time.
type machine struct {
	*Controller
	t *testing.T

	mu        sync.Mutex
	cpu       time.Duration
	computing int
}

func simulate(t *testing.T, story func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t}
		var err error
		m.Controller, err = newController(2, func() time.Duration {
			m.mu.Lock()
			defer m.mu.Unlock()
			return m.cpu
		})
		if err != nil {
			t.Fatal(err)
		}
		story(m)
		time.Sleep(time.Second)
		m.Controller.mu.Lock()
		defer m.Controller.mu.Unlock()
		if len(m.flows) > 0 || m.waiting > 0 || m.meter.ticking || m.seats[quick].open != 32 ||
			!m.seats[quick].queues.IsIdle() || !m.seats[costly].queues.IsIdle() {
			t.Errorf("with no requests, the controller has %d flows, %d waiting and %d open seats; ticking: %t",
				len(m.flows), m.waiting, m.seats[quick].open, m.meter.ticking)
		}
	})
}

// compute takes the longer, the more others are computing.
func (m *machine) compute(cost time.Duration) {
	const step = 500 * time.Microsecond
	for ; cost > 0; cost -= step {
		m.mu.Lock()
		m.computing++
		wait := step * time.Duration(max(m.computing, 2)) / 2
		m.mu.Unlock()
		time.Sleep(wait)
		m.mu.Lock()
		m.computing--
		m.cpu += step
		m.mu.Unlock()
	}
}

func (m *machine) serve(ctx context.Context, request Request, work func(*Ticket)) error {
	ticket, err := m.Enter(ctx, request)
	if err != nil {
		return err
	}
	defer ticket.Leave()
	if err = ticket.Authorized(ctx); err == nil {
		work(ticket)
	}
	return err
}

// outcome is what some clients met.
type outcome struct {
	served, refused int
	slowest         time.Duration
}

// clients repeat a request for a time. The function that it returns waits for them.
func (m *machine) clients(count int, span time.Duration, request Request, work func(*Ticket)) func() outcome {
	var (
		group  sync.WaitGroup
		result outcome
	)
	end := time.Now().Add(span)
	for range count {
		group.Go(func() {
			for start := time.Now(); start.Before(end); start = time.Now() {
				err := m.serve(m.t.Context(), request, work)
				m.mu.Lock()
				if _, refused := errors.AsType[Refusal](err); refused {
					result.refused++
				} else {
					result.served++
				}
				result.slowest = max(result.slowest, time.Since(start))
				m.mu.Unlock()
			}
		})
	}
	return func() outcome {
		group.Wait()
		return result
	}
}

func (m *machine) costing(cost time.Duration) func(*Ticket) {
	return func(*Ticket) { m.compute(cost) }
}

var (
	flooder   = Request{Flow: 0x1100, Caller: 0x21, Kind: 0x3}
	neighbour = Request{Flow: 0x4400, Caller: 0x52, Kind: 0x6}
)

func TestAFloodIsRefusedAndItsNeighbourStaysQuick(t *testing.T) {
	for _, cost := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 200 * time.Millisecond, 3 * time.Second} {
		simulate(t, func(m *machine) {
			flood := m.clients(200, 4*time.Second, flooder, m.costing(cost))
			quiet := m.clients(1, 4*time.Second, neighbour, m.costing(time.Millisecond))()
			if flooded := flood(); flooded.refused == 0 || flooded.served == 0 || quiet.refused > 0 || quiet.slowest > 40*time.Millisecond {
				t.Errorf("at %s a request, the flood met %+v, and its neighbour %+v", cost, flooded, quiet)
			}
		})
	}
}

func TestANeighbourRunsBesideFewOfAFloodsCheapRequests(t *testing.T) {
	simulate(t, func(m *machine) {
		flood := m.clients(60, 4*time.Second, flooder, m.costing(time.Millisecond))
		m.clients(1, time.Second, neighbour, m.costing(time.Millisecond))() // while the flood's first requests end
		// Beside eight others on two cores, a millisecond of work takes four and a half.
		if quiet := m.clients(1, 2*time.Second, neighbour, m.costing(time.Millisecond))(); quiet.slowest > 6*time.Millisecond {
			t.Errorf("the neighbour met %+v", quiet)
		}
		if flooded := flood(); flooded.served < 4000 {
			t.Errorf("the flood has not had its core: %+v", flooded)
		}
	})
}

func TestManyFloodsShareTheCores(t *testing.T) {
	simulate(t, func(m *machine) {
		var floods []func() outcome
		for i := range uint64(6) {
			floods = append(floods,
				m.clients(10, 8*time.Second, Request{Flow: 0x100 * (i + 1), Caller: 0x21, Kind: 3}, m.costing(50*time.Millisecond)))
		}
		time.Sleep(2 * time.Second)
		if quiet := m.clients(1, 2*time.Second, neighbour, m.costing(time.Millisecond))(); quiet.slowest > 3*time.Millisecond {
			t.Errorf("the neighbour met %+v", quiet)
		}
		for i, flood := range floods {
			if got := flood(); got.served < 30 {
				t.Errorf("flood %d met %+v, and an equal share is over 50", i, got)
			}
		}
	})
}

func TestQuickWritersAllRunAtOnce(t *testing.T) {
	simulate(t, func(m *machine) {
		const sync = 100 * time.Millisecond // a slow disk costs no CPU
		writers := m.clients(16, 100*sync, flooder, func(*Ticket) { m.compute(time.Millisecond); time.Sleep(sync) })
		m.clients(1, 100*sync, neighbour, func(*Ticket) { time.Sleep(sync) })()
		if got := writers(); got.refused > 0 || got.served < 16*88 {
			t.Errorf("the writers met %+v", got)
		}
	})
}

func TestAFloodSparesItsOwnWorkspace(t *testing.T) {
	simulate(t, func(m *machine) {
		flood := m.clients(200, 6*time.Second, flooder, m.costing(30*time.Millisecond))
		time.Sleep(4 * time.Second)
		cheap := m.clients(1, time.Second, Request{Flow: flooder.Flow, Caller: flooder.Caller, Kind: 0x9}, m.costing(time.Millisecond))
		colleague := m.clients(1, time.Second, Request{
			Flow: flooder.Flow, Caller: 0x77, Kind: flooder.Kind,
		}, m.costing(30*time.Millisecond))
		if cheap, colleague := cheap(), colleague(); cheap.slowest > 10*time.Millisecond ||
			colleague.refused > 0 || colleague.slowest > 200*time.Millisecond {
			t.Errorf("the flooder's cheap requests met %+v, and another user %+v", cheap, colleague)
		}
		flood()
	})
}

func TestStrangersUseTheirOwnShare(t *testing.T) {
	simulate(t, func(m *machine) {
		var strangers sync.WaitGroup
		for range 200 {
			strangers.Go(func() {
				if ticket, err := m.Enter(m.t.Context(), Request{Flow: neighbour.Flow, Caller: 0x99, Kind: neighbour.Kind}); err == nil {
					time.Sleep(100 * time.Millisecond)
					ticket.Leave()
				}
			})
		}
		if got := m.clients(16, time.Second, neighbour,
			func(*Ticket) { time.Sleep(time.Millisecond) })(); got.slowest > 5*time.Millisecond {
			t.Errorf("the members met %+v", got)
		}
		strangers.Wait()
	})
}

// A conversion webhook is called with no ticket in its context, so that wait cannot be announced.
func TestRequestsThatWaitForNestedOnesEnd(t *testing.T) {
	for _, announced := range []bool{true, false} {
		simulate(t, func(m *machine) {
			got := m.clients(16, 3*time.Second, flooder, func(ticket *Ticket) {
				if announced {
					m.compute(30 * time.Millisecond)
					ticket.Pause()
					defer ticket.Resume(m.t.Context())
				}
				if err := m.serve(m.t.Context(), flooder, m.costing(time.Millisecond)); err != nil {
					t.Errorf("announced: %t: the nested request: %v", announced, err)
				}
			})()
			if got.refused > 0 {
				t.Errorf("announced: %t: the clients met %+v", announced, got)
			}
		})
	}
}

// A watch has one goroutine that reads the store and one that writes to the client. Either may wait for long.
func TestAPauseOutlastsAnotherOfTheSameRequest(t *testing.T) {
	simulate(t, func(m *machine) {
		err := m.serve(m.t.Context(), flooder, func(ticket *Ticket) {
			ticket.Pause()
			defer ticket.Resume(m.t.Context())
			ticket.Pause()
			ticket.Resume(m.t.Context())
			time.Sleep(time.Second)
			m.Controller.mu.Lock()
			defer m.Controller.mu.Unlock()
			if ticket.running {
				t.Error("the request keeps its place while it waits")
			}
		})
		if err != nil {
			t.Error(err)
		}
	})
}

// simulate checks the outcome: nothing is left held.
func TestNothingLeaksHoweverRequestsEnd(t *testing.T) {
	simulate(t, func(m *machine) {
		var group sync.WaitGroup
		for seed := range uint64(1500) {
			group.Go(func() {
				random := rand.New(rand.NewPCG(seed, 1))
				within := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
				time.Sleep(within(3 * time.Second))
				ctx, cancel := context.WithTimeout(m.t.Context(), within(2*time.Second))
				defer cancel()
				kind := random.Uint64N(3)
				_ = m.serve(ctx, Request{
					Flow: 0x100 * (1 + random.Uint64N(8)), Caller: 0x10 * (1 + random.Uint64N(3)), Kind: kind,
				}, func(ticket *Ticket) {
					defer time.AfterFunc(within(time.Second), ticket.Leave).Stop()
					m.compute(time.Duration(kind) * 12 * time.Millisecond)
					ticket.Pause()
					time.Sleep(within(100 * time.Millisecond))
					ticket.Resume(ctx)
				})
			})
		}
		group.Wait()
	})
}

func BenchmarkUncontended(b *testing.B) {
	controller, err := New()
	if err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	for b.Loop() {
		ticket, err := controller.Enter(b.Context(), flooder)
		if err = errors.Join(err, ticket.Authorized(b.Context())); err != nil {
			b.Fatal(err)
		}
		ticket.Pause()
		ticket.Resume(b.Context())
		ticket.Leave()
	}
}
