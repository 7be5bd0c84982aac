package fairqueue

import (
	"context"
	"math"

	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/eventclock"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/queueset"
	upstreammetrics "k8s.io/apiserver/pkg/util/flowcontrol/metrics"
	"k8s.io/apiserver/pkg/util/flowcontrol/request"
)

// seats bound the requests that run in one lane, over all flows.
type seats struct {
	// open are given to whoever comes first, which spares a quiet server the cost of the queues.
	open   int
	queues fairqueuing.QueueSet
}

func newSeats(name string, open, queued int) (*seats, error) {
	// The flows' own queues do the refusing, and let only a few of each get this far.
	config := fairqueuing.QueuingConfig{Name: name, DesiredNumQueues: 64, HandSize: 2, QueueLengthLimit: math.MaxInt32 / 64}
	completer, err := queueset.NewQueueSetFactory(eventclock.Real{}).BeginConstruction(
		config, upstreammetrics.RatioedGaugePair{RequestsWaiting: noGauge{}, RequestsExecuting: noGauge{}}, noGauge{}, noGauge{})
	if err != nil {
		return nil, err
	}
	return &seats{open, completer.Complete(fairqueuing.DispatchingConfig{ConcurrencyLimit: queued, ConcurrencyDenominator: queued})}, nil
}

// seat is one that is held or asked for. The zero seat is neither.
type seat struct {
	openIn *seats
	queued fairqueuing.Request
	cancel context.CancelFunc
}

func (s *seats) takeOpen(into *seat) bool {
	if s.open == 0 {
		return false
	}
	s.open--
	into.openIn = s
	return true
}

// queue asks for a seat, and returns a channel that is closed when it is given. It must be freed even if it never is.
func (s *seats) queue(flow uint64) (seat, <-chan struct{}) {
	ctx, cancel := context.WithCancel(context.Background())
	given := make(chan struct{})
	queued, _ := s.queues.StartRequest(ctx, &request.WorkEstimate{InitialSeats: 1}, flow, "", "", nil, nil, func(inQueue bool) {
		if !inQueue {
			close(given)
		}
	})
	return seat{queued: queued, cancel: cancel}, given
}

// free never blocks. The queue set counts a seat as held from its dispatch until Finish returns, wherever the work was done.
func (s *seat) free() {
	if s.openIn != nil {
		s.openIn.open++
	}
	if s.queued != nil {
		s.cancel()
		s.queued.Finish(func() {})
	}
	*s = seat{}
}

type noGauge struct{}

func (noGauge) Set(float64)            {}
func (noGauge) Add(float64)            {}
func (noGauge) Inc()                   {}
func (noGauge) Dec()                   {}
func (noGauge) SetToCurrentTime()      {}
func (noGauge) SetDenominator(float64) {}
