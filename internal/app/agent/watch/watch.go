// Package watch follows the metadata of objects, to learn when to look at them. It keeps no object, and outlasts any outage.
//
// Start with Start in watch.go.
package watch

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Object is what a watch sees of one.
type Object = metav1.PartialObjectMetadata

// Options say what to watch, and whom to tell. The functions are called one at a time, and must not block.
type Options struct {
	// Name is for the log.
	Name           string
	Labels, Fields string
	// Annotation is the only one that the objects of a list keep. They keep no labels.
	Annotation string

	// Listed gets all objects: at the start, and whenever events may have been missed.
	Listed func([]*Object)
	// Changed gets each event. An object is deleted only if the server has said so, never because a list lacks it.
	Changed func(object *Object, deleted bool)
	// Health is called with each new value of Err. It may be nil.
	Health func(error)
}

// ErrStarting is the state of a watch before its first list.
var ErrStarting = errors.New("the first list has not come yet")

// Watch is a running watch.
type Watch struct {
	// Stop ends it. A call of its functions may still be under way.
	Stop context.CancelFunc

	options Options
	mu      sync.Mutex
	listed  bool
	failure error
}

// Start watches until the context ends.
func Start(ctx context.Context, resource metadata.ResourceInterface, options Options) *Watch {
	w := &Watch{options: options}
	ctx, w.Stop = context.WithCancel(ctx)
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			o.LabelSelector, o.FieldSelector = options.Labels, options.Fields
			// A server that has been restored from a backup may never reach the last version again.
			o.ResourceVersion, o.ResourceVersionMatch, o.Limit = "", "", pageSize
			list, err := resource.List(ctx, o)
			w.note(ctx, func() { w.failure = err })
			if err != nil {
				return nil, err
			}
			for i := range list.Items {
				list.Items[i] = options.trimmed(&list.Items[i])
			}
			return list, nil
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (apiwatch.Interface, error) {
			o.LabelSelector, o.FieldSelector = options.Labels, options.Fields
			events, err := resource.Watch(ctx, o)
			w.note(ctx, func() { w.failure = err })
			return events, err
		},
	}
	reflector := cache.NewReflectorWithOptions(pagedOnly{source}, &Object{}, store{ctx, w}, cache.ReflectorOptions{
		Name: options.Name,
		// An idle agent sends no requests. HTTP/2's pings find a dead connection.
		MinWatchTimeout: 24 * time.Hour,
		Backoff:         &wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: 5 * time.Second},
	})
	go reflector.RunWithContext(klog.NewContext(ctx, logr.Discard())) // note logs an outage once, and not at each attempt
	return w
}

const pageSize = 500

// trimmed keeps the size of the objects from counting while a list is gathered.
func (o Options) trimmed(object *Object) Object {
	return Object{ObjectMeta: metav1.ObjectMeta{
		Namespace: object.Namespace, Name: object.Name, UID: object.UID, ResourceVersion: object.ResourceVersion,
		Annotations: map[string]string{o.Annotation: object.Annotations[o.Annotation]},
	}}
}

// pagedOnly turns streaming lists off. A reflector gathers those by namespace and name, which loses objects across workspaces.
type pagedOnly struct{ *cache.ListWatch }

func (pagedOnly) IsWatchListSemanticsUnSupported() bool { return true }

// Err is nil while the watch works.
func (w *Watch) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state()
}

func (w *Watch) state() error {
	if w.failure == nil && !w.listed {
		return ErrStarting
	}
	return w.failure
}

// note makes a change to the state, and tells of its effect.
func (w *Watch) note(ctx context.Context, change func()) {
	w.mu.Lock()
	before, failed := w.state(), w.failure != nil
	change()
	after, failure := w.state(), w.failure
	w.mu.Unlock()
	if ctx.Err() != nil || before == nil && after == nil {
		return
	}
	if failure != nil && !failed {
		klog.InfoS("A watch fails, and is tried again", "watch", w.options.Name, "err", failure)
	}
	if w.options.Health != nil {
		w.options.Health(after)
	}
}

// store passes on what a reflector would have it keep.
type store struct {
	ctx context.Context
	*Watch
}

func (s store) Add(object any) error { return s.Update(object) }
func (s store) Resync() error        { return nil }

func (s store) Update(object any) error {
	s.options.Changed(object.(*Object), false)
	return nil
}

func (s store) Delete(object any) error {
	s.options.Changed(object.(*Object), true)
	return nil
}

func (s store) Replace(items []any, _ string) error {
	objects := make([]*Object, len(items))
	for i, item := range items {
		objects[i] = item.(*Object)
	}
	s.options.Listed(objects)
	s.note(s.ctx, func() { s.listed = true })
	return nil
}
