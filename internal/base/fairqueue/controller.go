package fairqueue

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"time"
)

// Request describes one to the flow controller. Each field is a hash.
type Request struct {
	// Flow is whose share the request uses, once its caller has proved to belong there.
	Flow uint64
	// Caller takes turns with the flow's other callers.
	Caller uint64
	// Own is whose share the caller uses until that proof. Zero gives it a flow to itself.
	Own uint64
	// Kind is equal for those of a flow's requests that are likely to cost the same.
	Kind uint64
}

// Refusal says why a request has been turned away. Its client should try again later.
type Refusal string

func (r Refusal) Error() string { return string(r) }

const (
	errCrowded Refusal = "more requests keep arriving than fit its share of the server"
	errOverdue Refusal = "the request has waited 15 seconds in the queue of its share of the server"

	maxWait = 15 * time.Second
	// aloneAfter is how long a flow must have been the only one before it gets a double share.
	aloneAfter = time.Second
)

// Controller is safe for concurrent use. It keeps nothing for a flow that has no request, but in tables of fixed size.
type Controller struct {
	cores   int
	epoch   time.Time
	metrics *metrics

	mu    sync.Mutex
	flows map[uint64]*flow
	seats [lanes]*seats
	meter meter
	costs costs
	// members has the pairs of flow and caller whose last request was authorized.
	members [4096]uint64
	// lastFlow has had all requests since lastSwitch.
	lastFlow   uint64
	lastSwitch time.Duration
	waiting    int
}

// New returns a flow controller that shares out the cores which Go may use.
func New() (*Controller, error) { return newController(runtime.GOMAXPROCS(0), processCPU) }

func newController(cores int, readCPU func() time.Duration) (*Controller, error) {
	g := &Controller{cores: max(cores, 2), epoch: time.Now(), flows: map[uint64]*flow{}, meter: meter{readCPU: readCPU, busy: 1}}
	g.metrics = newMetrics(g)
	var err error
	g.seats[quick], err = newSeats("quick", 16*g.cores, 16*g.cores)
	if err == nil {
		g.seats[costly], err = newSeats("costly", 0, g.cores)
	}
	return g, err
}

func (g *Controller) now() time.Duration { return time.Since(g.epoch) }

// Enter waits until the request may be authorized, and returns a Refusal or the
// error of ctx if it may not. After a success, the caller must call Leave.
func (g *Controller) Enter(ctx context.Context, request Request) (*Ticket, error) {
	t := &Ticket{controller: g, request: request}
	g.mu.Lock()
	defer g.mu.Unlock()
	slot, pair := g.membership(request)
	t.unproven = *slot != pair
	if t.unproven {
		return t, t.join(ctx, cmp.Or(request.Own, request.Caller), request.Caller)
	}
	return t, t.join(ctx, request.Flow, request.Flow^request.Kind)
}

func (g *Controller) membership(request Request) (slot *uint64, pair uint64) {
	pair = request.Flow ^ request.Caller
	return &g.members[pair%uint64(len(g.members))], pair
}

// flow returns a flow, which exists for as long as it has tickets.
func (g *Controller) flow(id uint64, now time.Duration) *flow {
	if id != g.lastFlow {
		g.lastFlow, g.lastSwitch = id, now
	}
	f := g.flows[id]
	if f == nil {
		f = &flow{id: id}
		g.flows[id] = f
	}
	return f
}

// share returns the cores that a flow may keep busy.
func (g *Controller) share(f *flow, now time.Duration) int {
	if f.id == g.lastFlow && now-g.lastSwitch > aloneAfter {
		return g.cores
	}
	return g.cores / 2
}
