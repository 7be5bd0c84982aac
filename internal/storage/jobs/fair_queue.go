package jobs

import (
	"sync"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// fairQueue has a queue of due jobs for each payer. The queues are served in rotation,
// and none can have more than its share of the workers.
type fairQueue struct {
	share int

	mu      sync.Mutex
	changed sync.Cond
	byPayer map[kv.Payer]*payerQueue
	// ready are the queues that have a job and room to run it.
	ready            []*payerQueue
	waiting, running int
	closed           bool
}

type payerQueue struct {
	payer   kv.Payer
	jobs    []kv.Key
	running int
	isReady bool
}

func newFairQueue(share int) *fairQueue {
	l := &fairQueue{share: share, byPayer: map[kv.Payer]*payerQueue{}}
	l.changed.L = &l.mu
	return l
}

func (l *fairQueue) add(payer kv.Payer, job kv.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.byPayer[payer]
	if own == nil {
		own = &payerQueue{payer: payer}
		l.byPayer[payer] = own
	}
	own.jobs = append(own.jobs, job)
	l.waiting++
	l.settle(own)
}

// settle makes a queue ready if it can run a job, and forgets one that is empty.
func (l *fairQueue) settle(own *payerQueue) {
	switch {
	case len(own.jobs) == 0 && own.running == 0:
		delete(l.byPayer, own.payer)
	case len(own.jobs) > 0 && own.running < l.share && !own.isReady:
		own.isReady, l.ready = true, append(l.ready, own)
		l.changed.Signal()
	}
}

// serve runs the next job, once there is one. It returns false after close.
func (l *fairQueue) serve(run func(kv.Payer, kv.Key)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.ready) == 0 && !l.closed {
		l.changed.Wait()
	}
	if l.closed {
		return false
	}
	own := l.ready[0]
	job := own.jobs[0]
	l.ready, own.jobs, own.isReady = l.ready[1:], own.jobs[1:], false
	own.running, l.running, l.waiting = own.running+1, l.running+1, l.waiting-1
	l.settle(own)

	l.mu.Unlock()
	run(own.payer, job)
	l.mu.Lock()
	own.running, l.running = own.running-1, l.running-1
	l.settle(own)
	return true
}

func (l *fairQueue) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.changed.Broadcast()
}

func (l *fairQueue) lengths() (waiting, running int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting, l.running
}
