package work

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/store"
)

const (
	// workerCount is well above the number of cores: workers mostly wait for
	// fsync, and etcd commits concurrent transactions together.
	workerCount = 16
	// wakeDelay gathers a burst of changes into one run of a waiting job.
	wakeDelay = 5 * time.Millisecond
	// restFactor keeps a costly job, which each change wakes, from running all the time.
	restFactor = 2
	maxRest    = 5 * time.Second
)

// pool is the workers of one term of leadership.
type pool struct {
	*Queue
	term  store.Term
	queue workqueue.TypedRateLimitingInterface[store.Key]

	parkedMu sync.Mutex
	parked   map[store.Key]func() // cancels each waiting job's wake-up
}

// Run does the background work, whenever this process leads, until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	q.db.Lead(ctx, func(ctx context.Context, term store.Term) {
		p := &pool{
			Queue: q, term: term, parked: map[store.Key]func(){},
			queue: workqueue.NewTypedRateLimitingQueue(
				workqueue.NewTypedItemExponentialFailureRateLimiter[store.Key](10*time.Millisecond, time.Minute)),
		}
		q.setWorkers(p)
		defer q.setWorkers(nil)
		p.serve(ctx)
	})
}

func (q *Queue) setWorkers(p *pool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.workers = p
}

func (p *pool) serve(ctx context.Context) {
	var workers sync.WaitGroup
	for range workerCount {
		workers.Go(func() {
			for key, stopped := p.queue.Get(); !stopped; key, stopped = p.queue.Get() {
				if ctx.Err() == nil {
					p.process(ctx, key)
				}
				p.queue.Done(key)
			}
		})
	}
	for ctx.Err() == nil {
		if err := p.feed(ctx); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Could not read the open jobs; trying again")
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		}
	}
	p.queue.ShutDown()
	workers.Wait()
	for _, cancel := range p.parked {
		cancel()
	}
}

// feed queues the open jobs and each new one, until ctx ends or the hub loses events.
func (p *pool) feed(ctx context.Context) error {
	ctx, lost := context.WithCancel(ctx)
	defer lost()
	cancel, err := p.db.OnChange(p.db.Revision(), []store.Range{store.Work}, func(event *store.Event) {
		if event == nil {
			lost()
		} else {
			p.queue.Add(event.Key) // for a delete too, which ends the job's wait
		}
	})
	if err != nil {
		return err
	}
	defer cancel()
	for record, err := range p.db.Read(ctx).Scan(store.Work) {
		if err != nil {
			return err
		}
		p.queue.Add(record.Key)
	}
	<-ctx.Done()
	return nil
}

func (p *pool) process(ctx context.Context, key store.Key) {
	p.park(key, nil)
	if p.runningInRequest(key) {
		return
	}
	started, clock := p.db.Revision(), time.Now()
	job, err := p.run(ctx, key, p.term)
	if err != nil {
		if ctx.Err() == nil {
			klog.ErrorS(err, "A job failed; it will be tried again", "job", key)
		}
		p.queue.AddRateLimited(key)
		return
	}
	p.queue.Forget(key)
	if job == nil {
		return
	}
	if job.retry {
		p.queue.AddAfter(key, job.delay)
	}
	if len(job.waitFor) > 0 {
		rested := time.Now().Add(min(restFactor*time.Since(clock), maxRest))
		wake := sync.OnceFunc(func() { time.AfterFunc(max(wakeDelay, time.Until(rested)), func() { p.queue.Add(key) }) })
		cancel, err := p.db.OnChange(started, job.waitFor, func(*store.Event) { wake() })
		if err != nil {
			wake() // history no longer says whether anything changed
			return
		}
		p.park(key, cancel)
	}
}

// park replaces the wake-up of a job. Nil leaves it with none.
func (p *pool) park(key store.Key, cancel func()) {
	p.parkedMu.Lock()
	defer p.parkedMu.Unlock()
	if previous := p.parked[key]; previous != nil {
		previous()
		delete(p.parked, key)
	}
	if cancel != nil {
		p.parked[key] = cancel
	}
}
