package jobs

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// workersPerCore is high since workers mostly wait for fsync, and etcd commits concurrent transactions together.
	workersPerCore = 8
	// sharePerCore of them can be one tenant's.
	sharePerCore = 2
	// wakeDelay gathers a burst of changes into one run of a waiting job.
	wakeDelay = 5 * time.Millisecond
	// restFactor keeps a costly job, which each change wakes, from running all the time.
	restFactor = 2
	maxRest    = 5 * time.Second
)

// pool is the workers of one term of leadership.
type pool struct {
	*Queue
	db      *kv.DB
	tenants PayerOf
	term    kv.Term
	// A job that is due passes through queue, which holds it once, to due, where it waits with its payer's others.
	queue workqueue.TypedRateLimitingInterface[kv.Key]
	due   *fairQueue

	mu       sync.Mutex
	parked   map[kv.Key]func() // cancels each waiting job's wake-up
	memories map[kv.Key]*memory
	failing  map[kv.Key]report.Failure
}

// PayerOf returns who answers for the jobs of a workspace, or nothing if the text names none.
type PayerOf func(r *kv.Reader, cluster string) (kv.Payer, error)

// Duty is work that has no end and no record. It runs beside the jobs for as long as a term of leadership lasts.
type Duty func(context.Context, kv.Term)

// Run does the store's jobs and the duties, whenever this process leads, until ctx ends.
func (q *Queue) Run(ctx context.Context, db *kv.DB, payerOf PayerOf, duties ...Duty) {
	db.Lead(ctx, func(ctx context.Context, term kv.Term) {
		p := &pool{
			Queue: q, db: db, tenants: payerOf, term: term, due: newFairQueue(sharePerCore * cores()),
			parked: map[kv.Key]func(){}, memories: map[kv.Key]*memory{}, failing: map[kv.Key]report.Failure{},
			queue: workqueue.NewTypedRateLimitingQueue(
				workqueue.NewTypedItemExponentialFailureRateLimiter[kv.Key](10*time.Millisecond, time.Minute)),
		}
		q.setWorkers(p)
		defer q.setWorkers(nil)
		var others sync.WaitGroup
		for _, run := range duties {
			others.Go(func() { run(ctx, term) })
		}
		p.serve(ctx)
		others.Wait()
	})
}

func cores() int { return max(runtime.GOMAXPROCS(0), 2) }

func (q *Queue) setWorkers(p *pool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.workers = p
}

func (p *pool) serve(ctx context.Context) {
	var workers sync.WaitGroup
	workers.Go(func() {
		defer p.due.close()
		for {
			key, stopped := p.queue.Get()
			if stopped || ctx.Err() != nil {
				return
			}
			p.due.add(p.payerOf(ctx, key), key)
		}
	})
	for range workersPerCore * cores() {
		workers.Go(func() {
			process := func(payer kv.Payer, key kv.Key) {
				defer p.queue.Done(key)
				p.process(accounting.With(ctx, accounting.Account{Tenant: string(payer)}), key)
			}
			for ctx.Err() == nil {
				if !p.due.serve(process) {
					return
				}
			}
		})
	}
	retry.Forever(ctx, time.Second, "Could not read the open jobs; trying again", p.feed)
	p.queue.ShutDown()
	workers.Wait()
	for _, cancel := range p.parked {
		cancel()
	}
}

// feed queues the open jobs and each new one, until ctx ends or the broadcaster loses events.
func (p *pool) feed(ctx context.Context) error {
	ctx, lost := context.WithCancel(ctx)
	defer lost()
	cancel, err := p.db.OnChange(p.db.Revision(), []kv.Range{kv.Work}, func(event *kv.Event) {
		if event == nil {
			lost()
		} else if !p.leaveToRequest(event.Key, event) {
			p.queue.Add(event.Key) // for a delete too, which ends the job's wait
		}
	})
	if err != nil {
		return err
	}
	defer cancel()
	for record, err := range p.db.Read(ctx).Scan(kv.Work) {
		if err != nil {
			return err
		}
		p.queue.Add(record.Key)
	}
	<-ctx.Done()
	return nil
}

func (p *pool) process(ctx context.Context, key kv.Key) {
	p.park(key, nil)
	if p.leaveToRequest(key, nil) {
		return
	}
	started, clock := p.db.Revision(), time.Now()
	kept := p.recall(key)
	job, err := p.run(p.db.Read(ctx), key, p.term, kept)
	failure := err
	if err == nil && job != nil {
		failure = kept.failure
	}
	p.remember(key, kept, job != nil || err != nil, failure)
	if failure == nil {
		p.queue.Forget(key)
	}
	if err != nil {
		if ctx.Err() == nil {
			klog.ErrorS(err, "A job failed; it will be tried again", "job", key)
			p.failures.WithLabelValues(kv.Work.Split(key)[0]).Inc()
		}
		p.queue.AddRateLimited(key)
		return
	}
	if job == nil {
		return
	}
	if job.retry {
		p.queue.AddAfter(key, job.delay)
	}
	if len(job.waitFor) > 0 {
		rested := time.Now().Add(min(restFactor*time.Since(clock), maxRest))
		wake := sync.OnceFunc(func() { time.AfterFunc(max(wakeDelay, time.Until(rested)), func() { p.queue.Add(key) }) })
		cancel, err := p.db.OnChange(started, job.waitFor, func(*kv.Event) { wake() })
		if err != nil {
			wake() // history no longer says whether anything changed
			return
		}
		p.park(key, cancel)
	}
}

// park replaces the wake-up of a job. Nil leaves it with none.
func (p *pool) park(key kv.Key, cancel func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if previous := p.parked[key]; previous != nil {
		previous()
		delete(p.parked, key)
	}
	if cancel != nil {
		p.parked[key] = cancel
	}
}

func (p *pool) recall(key kv.Key) *memory {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.memories[key], &memory{})
}

func (p *pool) remember(key kv.Key, kept *memory, open bool, failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.memories, key)
	if open && !kept.empty() {
		p.memories[key] = kept
	}
	p.noteOutcome(key, failure)
}

// payerOf gives each kind a queue for its jobs that are no tenant's.
func (p *pool) payerOf(ctx context.Context, key kv.Key) kv.Payer {
	if cluster := p.clusterOf(key); cluster != "" {
		// After a failure the job itself meets it, and reports it.
		if payer, err := p.tenants(p.db.Read(ctx), cluster); err == nil && payer != "" {
			return payer
		}
	}
	return kv.Payer("job:" + kv.Work.Split(key)[0])
}
