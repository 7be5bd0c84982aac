package object

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/memory"
)

// A watch decodes this many events, or this many bytes of them, while its client is still being sent earlier ones.
const readAhead, readAheadBytes = 10, 128 << 10

// outbox is a watch's way to the upstream handler.
type outbox struct {
	results chan watch.Event
	claim   *memory.Claim
	// weights are those of the last events, of which sent counts all.
	weights [readAhead]int64
	sent    int
}

func newOutbox(ctx context.Context) outbox {
	return outbox{results: make(chan watch.Event, readAhead), claim: accounting.From(ctx).Memory}
}

// send returns once there is room for another event.
func (o *outbox) send(ctx context.Context, eventType watch.EventType, obj runtime.Object, weight int64) error {
	select {
	case o.results <- watch.Event{Type: eventType, Object: obj}:
	case <-ctx.Done():
		return errEnd
	}
	o.weights[o.sent%readAhead], o.sent = weight, o.sent+1
	if o.queued() <= readAheadBytes {
		return nil
	}
	o.claim.Raise(weight)
	ticket := accounting.From(ctx).Ticket
	ticket.Pause()
	defer ticket.Resume(ctx)
	// A channel does not tell when it has been read from.
	for pause := 50 * time.Microsecond; o.queued() > readAheadBytes; pause = min(pause*3/2, time.Second/4) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return errEnd
		}
	}
	return nil
}

func (o *outbox) queued() (bytes int64) {
	for back := range len(o.results) {
		bytes += o.weights[(o.sent-1-back)%readAhead]
	}
	return bytes
}
