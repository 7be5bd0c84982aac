package jobs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// runTimeout bounds one run, so that a hung job gives its worker back.
const runTimeout = 2 * time.Minute

// Queue knows the kinds of job and runs them.
type Queue struct {
	handlers    map[string]Handler
	clusterArgs map[string]int
	// transfers are the kinds that write or erase sealed workspaces.
	transfers []string
	runs      atomic.Int64
	failures  *prometheus.CounterVec

	mu sync.Mutex
	// inRequest has the jobs that requests are running themselves. The workers leave those alone.
	inRequest map[kv.Key]*claim
	workers   *pool // nil unless this process leads
}

// claim is what the workers have missed of a job while requests were running it.
type claim struct {
	requests int
	// open is set if the last change has left it so, and known if the workers may have met it before.
	open, known bool
}

// NewQueue returns a queue with no kinds.
func NewQueue() *Queue {
	return &Queue{
		handlers: map[string]Handler{}, clusterArgs: map[string]int{}, failures: newFailures(), inRequest: map[kv.Key]*claim{},
	}
}

// Kind adds jobs of one kind.
type Kind struct {
	queue *Queue
	name  string
}

// Register adds a kind of job, before Run. The name is stored, so it must never change.
func (q *Queue) Register(name string, handler Handler) Kind {
	if q.handlers[name] != nil {
		panic("job kind registered twice: " + name)
	}
	q.handlers[name] = handler
	return Kind{q, name}
}

// WithClusterAt says which argument names the workspace that the work is for, if not the first. It is called with Register.
func (k Kind) WithClusterAt(position int) Kind {
	k.queue.clusterArgs[k.name] = position
	return k
}

// Key returns the key of the job with those arguments.
func (k Kind) Key(args ...string) kv.Key { return kv.Work.In(k.name).Key(args...) }

// Below covers the jobs whose arguments start with these.
func (k Kind) Below(args ...string) kv.Prefix { return kv.Work.In(k.name).In(args...) }

// Add records a job in tx, for the background. Adding an open job makes it run again.
func (k Kind) Add(tx *kv.Tx, args ...string) { tx.Put(k.Key(args...), nil) }

// AddAndRun records a job in tx and, once tx has committed, runs it before
// Update returns, with the consistency of tx. What that run leaves undone goes on in the background.
func (k Kind) AddAndRun(tx *kv.Tx, args ...string) {
	q, key := k.queue, k.Key(args...)
	tx.Put(key, nil)
	q.mu.Lock()
	if q.inRequest[key] == nil {
		q.inRequest[key] = &claim{}
	}
	q.inRequest[key].requests++
	q.mu.Unlock()
	tx.Defer(func(committed bool) {
		defer q.release(key)
		if !committed || tx.Depth() >= maxDepth {
			return
		}
		if _, err := q.run(tx.FollowUp(), key, 0, &memory{}); err != nil {
			klog.ErrorS(err, "A job did not finish inside its request; it goes on in the background", "job", key)
		}
	})
}

// maxDepth bounds the jobs that run inside each other in one request. Any further one is left to the workers.
const maxDepth = 4

func (q *Queue) release(key kv.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.inRequest[key]
	held.requests--
	if held.requests == 0 {
		delete(q.inRequest, key)
	}
	if q.workers != nil && (held.open || held.known) {
		q.workers.queue.Add(key)
	}
}

// leaveToRequest reports whether a request is running the job. The workers then get it afterwards, unless it has come and gone.
// change is nil if the workers have it already.
func (q *Queue) leaveToRequest(key kv.Key, change *kv.Event) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.inRequest[key]
	switch {
	case held == nil:
		return false
	case change == nil, change.Old != nil && !held.open:
		held.known = true
	default:
		held.open = change.New != nil
	}
	return true
}

// run runs a job once. It returns the job if that is still open.
func (q *Queue) run(r *kv.Reader, key kv.Key, term kv.Term, kept *memory) (waiting *Job, err error) {
	ctx, cancel := context.WithTimeout(r.Context(), runTimeout)
	defer cancel()
	job, err := open(r.WithContext(ctx), key, term, kept)
	if err != nil || job == nil {
		return nil, err
	}
	q.runs.Add(1)
	job.untimed = r.Context()
	kind := kv.Work.Split(key)[0]
	handler := q.handlers[kind]
	if handler == nil {
		return nil, fmt.Errorf("this release has no job of kind %q", kind)
	}
	if q.awaitsSeal(job) {
		return job, nil
	}
	if err = q.excuseMove(job, RecoverPanic(func() error { return handler(job) })); err == nil && !job.finished {
		if job.Waiting() {
			return job, nil
		}
		err = job.Update(job.Finish)
	}
	if errors.Is(err, errSuperseded) {
		return nil, nil
	}
	return nil, err
}
