package remote

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Watches wake a controller's objects when what they depend on in a workspace changes.
// All who follow one collection share one watch, of metadata only, and nothing is cached.
type Watches struct {
	// Wake must not block.
	Wake func(subscriber reconcile.Request)

	mu        sync.Mutex
	streams   map[collection]*stream
	interests map[reconcile.Request]sets.Set[interest]
}

// Subject is one object in a workspace, or without a name all of its collection.
type Subject struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
	// ClusterUID, if known, keeps a watch on a deleted workspace from standing in for one on its successor.
	ClusterUID string
}

type collection struct {
	server *Server
	path   logicalcluster.Path
	Subject
}

type interest struct {
	stream *stream
	name   string
}

type stream struct {
	collection  collection
	subscribers map[string]sets.Set[reconcile.Request] // by name
	stop        context.CancelFunc

	opened chan struct{}
	err    error // set before opened is closed
}

// Subscription collects what one reconciliation follows.
type Subscription struct {
	// New reports that something is followed only since this reconciliation, so that a change just before may have been missed.
	New bool

	watches    *Watches
	subscriber reconcile.Request
	renewed    sets.Set[interest]
}

// Renew starts a subscriber's next Subscription. What it followed before stays in force until Close.
func (w *Watches) Renew(subscriber reconcile.Request) *Subscription {
	return &Subscription{watches: w, subscriber: subscriber, renewed: sets.New[interest]()}
}

// Follow returns once every later change of the subject will wake the subscriber.
func (s *Subscription) Follow(ctx context.Context, workspace *Workspace, subject Subject) error {
	w, name := s.watches, subject.Name
	subject.Name = ""
	key := collection{workspace.server, workspace.Path, subject}

	w.mu.Lock()
	if w.streams == nil {
		w.streams, w.interests = map[collection]*stream{}, map[reconcile.Request]sets.Set[interest]{}
	}
	followed := w.streams[key]
	if followed == nil {
		lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
		followed = &stream{collection: key, subscribers: map[string]sets.Set[reconcile.Request]{}, stop: stop, opened: make(chan struct{})}
		w.streams[key] = followed
		go w.run(lifetime, followed, workspace)
	}
	wanted := interest{followed, name}
	known := w.interests[s.subscriber].Has(wanted)
	insert(followed.subscribers, name, s.subscriber)
	insert(w.interests, s.subscriber, wanted)
	w.mu.Unlock()

	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-followed.opened:
	}
	if followed.err == nil {
		s.renewed.Insert(wanted)
		s.New = s.New || !known
	}
	return followed.err
}

// Close ends what the subscriber has not followed again, and the watches that nobody needs any more.
func (s *Subscription) Close() {
	w := s.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	for dropped := range w.interests[s.subscriber].Difference(s.renewed) {
		remove(w.interests, s.subscriber, dropped)
		remove(dropped.stream.subscribers, dropped.name, s.subscriber)
		if len(dropped.stream.subscribers) == 0 {
			w.end(dropped.stream)
		}
	}
}

// end needs the lock.
func (w *Watches) end(s *stream) {
	s.stop()
	if w.streams[s.collection] == s {
		delete(w.streams, s.collection)
	}
}

// run never resumes a watch, since its path may by then lead to another workspace.
// It wakes the subscribers instead, who look again and follow anew.
func (w *Watches) run(ctx context.Context, s *stream, workspace *Workspace) {
	earliest := time.After(time.Second) // keeps a server that ends every watch from causing a busy loop
	var events watch.Interface
	events, s.err = open(ctx, workspace, s.collection.Subject)
	if s.err != nil {
		w.mu.Lock()
		w.end(s)
		w.mu.Unlock()
		close(s.opened)
		return
	}
	close(s.opened)
	w.forward(s, events)
	select {
	case <-ctx.Done():
		return
	case <-earliest:
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end(s)
	for name := range s.subscribers {
		w.wake(s, name)
	}
}

func open(ctx context.Context, workspace *Workspace, subject Subject) (watch.Interface, error) {
	as := func(kind string) dynamic.ResourceInterface {
		return workspace.metadata(kind).Resource(subject.Resource).Namespace(subject.Namespace)
	}
	list, err := as("PartialObjectMetadataList").List(ctx, metav1.ListOptions{Limit: 1}) // only for the present revision
	if err != nil {
		return nil, err
	}
	// Bookmarks keep a load balancer from closing a quiet watch.
	return as("PartialObjectMetadata").Watch(ctx, metav1.ListOptions{ResourceVersion: list.GetResourceVersion(), AllowWatchBookmarks: true})
}

func (w *Watches) forward(s *stream, events watch.Interface) {
	defer events.Stop()
	for event := range events.ResultChan() {
		changed, ok := event.Object.(metav1.Object)
		if !ok || event.Type == watch.Error {
			return
		}
		if event.Type != watch.Bookmark {
			w.mu.Lock()
			w.wake(s, changed.GetName())
			w.wake(s, "")
			w.mu.Unlock()
		}
	}
}

func (w *Watches) wake(s *stream, name string) {
	for subscriber := range s.subscribers[name] {
		w.Wake(subscriber)
	}
}

func insert[K, V comparable](index map[K]sets.Set[V], key K, value V) {
	if index[key] == nil {
		index[key] = sets.New[V]()
	}
	index[key].Insert(value)
}

func remove[K, V comparable](index map[K]sets.Set[V], key K, value V) {
	if index[key].Delete(value).Len() == 0 {
		delete(index, key)
	}
}
