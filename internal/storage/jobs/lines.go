package jobs

import (
	"sync"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// lines has a line of due jobs for each payer. The lines take turns, and none can have more than its share of the workers.
type lines struct {
	share int

	mu      sync.Mutex
	changed sync.Cond
	byPayer map[kv.Payer]*line
	// turns are the lines that have a job and room to run it.
	turns            []*line
	waiting, running int
	closed           bool
}

type line struct {
	payer   kv.Payer
	jobs    []kv.Key
	running int
	hasTurn bool
}

func newLines(share int) *lines {
	l := &lines{share: share, byPayer: map[kv.Payer]*line{}}
	l.changed.L = &l.mu
	return l
}

func (l *lines) add(payer kv.Payer, job kv.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.byPayer[payer]
	if own == nil {
		own = &line{payer: payer}
		l.byPayer[payer] = own
	}
	own.jobs = append(own.jobs, job)
	l.waiting++
	l.settle(own)
}

// settle gives a line a turn if it can use one, and forgets one that is empty.
func (l *lines) settle(own *line) {
	switch {
	case len(own.jobs) == 0 && own.running == 0:
		delete(l.byPayer, own.payer)
	case len(own.jobs) > 0 && own.running < l.share && !own.hasTurn:
		own.hasTurn, l.turns = true, append(l.turns, own)
		l.changed.Signal()
	}
}

// serve runs the next job, once there is one. It returns false after close.
func (l *lines) serve(run func(kv.Payer, kv.Key)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.turns) == 0 && !l.closed {
		l.changed.Wait()
	}
	if l.closed {
		return false
	}
	own := l.turns[0]
	job := own.jobs[0]
	l.turns, own.jobs, own.hasTurn = l.turns[1:], own.jobs[1:], false
	own.running, l.running, l.waiting = own.running+1, l.running+1, l.waiting-1
	l.settle(own)

	l.mu.Unlock()
	run(own.payer, job)
	l.mu.Lock()
	own.running, l.running = own.running-1, l.running-1
	l.settle(own)
	return true
}

func (l *lines) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.changed.Broadcast()
}

func (l *lines) lengths() (waiting, running int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting, l.running
}
