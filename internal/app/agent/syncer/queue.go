package syncer

import (
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

// Ref names an original.
type Ref struct {
	// Cluster is the id of its workspace.
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (r Ref) String() string { return r.Cluster + "|" + qualified(r.Namespace, r.Name) }

func qualified(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

// task asks for a pass.
type task struct {
	kind *runningKind
	Ref
}

type priority int

const (
	// background is for retries, and for the look at everything that follows a list.
	background priority = iota
	// urgent is for changes.
	urgent
)

// queue lets consumers take turns, with one task each at a time. A consumer gains nothing by having many.
type queue struct {
	consumers priorityqueue.PriorityQueue[string]

	mu       sync.Mutex
	backlogs map[string]*backlog
	waiting  map[task]priority
}

// backlog has a consumer's tasks of each priority, oldest first. One that is not waiting at that priority is passed over.
type backlog [urgent + 1][]task

func newQueue() *queue {
	return &queue{consumers: priorityqueue.New[string](""), backlogs: map[string]*backlog{}, waiting: map[task]priority{}}
}

func (q *queue) add(t task, p priority) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if present, ok := q.waiting[t]; ok && present >= p {
		return
	}
	b := q.backlogs[t.Cluster]
	if b == nil {
		b = &backlog{}
		q.backlogs[t.Cluster] = b
	}
	q.waiting[t], b[p] = p, append(b[p], t)
	tasks.WithLabelValues("waiting").Set(float64(len(q.waiting)))
	q.consumers.AddWithOpts(priorityqueue.AddOpts{Priority: new(int(p))}, t.Cluster)
}

// process waits for a consumer's turn, and runs its next task. It returns false once the queue has been shut down.
func (q *queue) process(run func(task)) bool {
	consumer, shutDown := q.consumers.Get()
	if shutDown {
		return false
	}
	defer q.consumers.Done(consumer)
	if t, ok := q.take(consumer); ok {
		tasks.WithLabelValues("running").Inc()
		defer tasks.WithLabelValues("running").Dec()
		run(t)
	}
	return true
}

func (q *queue) take(consumer string) (t task, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.backlogs[consumer]
	for p := urgent; b != nil && p >= background; p-- {
		for len(b[p]) > 0 && !found {
			t, b[p] = b[p][0], b[p][1:]
			present, ok := q.waiting[t]
			found = ok && present == p
		}
		if len(b[p]) > 0 {
			q.consumers.AddWithOpts(priorityqueue.AddOpts{Priority: new(int(p))}, consumer)
			break
		}
		if p == background {
			delete(q.backlogs, consumer)
		}
	}
	if found {
		delete(q.waiting, t)
		tasks.WithLabelValues("waiting").Set(float64(len(q.waiting)))
	}
	return t, found
}

func (q *queue) shutDown() { q.consumers.ShutDown() }
