package schemaview

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/utils/ptr"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// bookmarkEvery keeps a quiet watch's position inside the store's history.
const bookmarkEvery = 30 * time.Second

// watcher is one client's watch. What it sends follows from the store at each revision, so one that resumes gets the same events.
type watcher struct {
	*schemas
	options *internalversion.ListOptions
	// held is what the client has.
	held   *apiexport.BoundSchemas
	events chan watch.Event
	stop   context.CancelFunc
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }
func (w *watcher) Stop()                          { w.stop() }

func (s *schemas) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	from, err := revisionOf(options)
	if err != nil {
		return nil, err
	}
	initial := ptr.Deref(options.SendInitialEvents, from == 0)
	if initial {
		from = 0
	}
	ctx, stop := context.WithCancel(ctx)
	w := &watcher{schemas: s, options: options, events: make(chan watch.Event), stop: stop}
	// The start is fixed before Watch returns, so that any later write is an event.
	w.held, err = s.boundAt(ctx, from)
	go func() {
		defer flowcontrol.WatchInitialized(ctx)
		defer utilruntime.HandleCrashWithContext(ctx)
		defer close(w.events)
		defer stop()
		if err == nil {
			err = w.run(ctx, initial)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, kv.ErrTooSlow) {
			_ = w.send(ctx, watch.Error, responsewriters.ErrorToAPIStatus(err)) // it fails only if the client has left
		}
	}()
	return w, nil
}

func (w *watcher) run(ctx context.Context, initial bool) error {
	changes, err := w.deps.DB.Subscribe(w.held.Revision, w.deps.Exports.Bindings.Resource.In(logicalcluster.From(ctx), ""), kv.Exports)
	if err != nil {
		return w.explain(err, w.held.Revision)
	}
	defer changes.Close()
	changes.OnOverrun(w.stop)
	if initial {
		if err := w.sendInitial(ctx); err != nil {
			return err
		}
	}
	flowcontrol.WatchInitialized(ctx)
	ticks := time.NewTicker(bookmarkEvery)
	defer ticks.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-changes.Ready():
			err = w.sendChanges(ctx, changes)
		case <-ticks.C:
			if err = w.sendChanges(ctx, changes); err == nil {
				err = w.sendBookmark(ctx, nil)
			}
		}
	}
	return err
}

func (w *watcher) sendInitial(ctx context.Context) error {
	for _, one := range w.held.All {
		if !selects(w.options, one) {
			continue
		}
		loaded, _, err := w.load(ctx, one, w.held.Revision)
		if err == nil {
			err = w.send(ctx, watch.Added, loaded)
		}
		if err != nil {
			return err
		}
	}
	if w.options.SendInitialEvents == nil {
		return nil
	}
	return w.sendBookmark(ctx, map[string]string{metav1.InitialEventsAnnotationKey: "true"})
}

func (w *watcher) sendChanges(ctx context.Context, changes *kv.Subscription) error {
	events, through, err := changes.Take(ctx)
	if errors.Is(err, kv.ErrCompacted) {
		return w.explain(err, w.held.Revision)
	} else if err != nil {
		return err
	}
	for _, event := range events {
		if event.Revision > w.held.Revision && (!kv.Exports.Contains(event.Key) || slices.Contains(w.held.Published, event.Key)) {
			if err := w.advance(ctx, event.Revision); err != nil {
				return err
			}
		}
	}
	w.held.Revision = max(w.held.Revision, through)
	return nil
}

// advance sends what one revision has changed. Only the last of its events has that
// revision, so that a client which breaks off before it gets them all again.
func (w *watcher) advance(ctx context.Context, revision int64) error {
	next, err := w.boundAt(ctx, revision)
	if err != nil {
		return err
	}
	changes := slices.DeleteFunc(compare(w.held.All, next.All), func(c change) bool { return !selects(w.options, c.schema) })
	for i, c := range changes {
		read, version := revision, revision-1
		if c.event == watch.Deleted {
			read--
		}
		if i == len(changes)-1 {
			version++
		}
		loaded, _, err := w.load(ctx, c.schema, read)
		if err != nil {
			return err
		}
		loaded.SetResourceVersion(strconv.FormatInt(version, 10))
		if err := w.send(ctx, c.event, loaded); err != nil {
			return err
		}
	}
	w.held = next
	return nil
}

type change struct {
	event  watch.EventType
	schema apiexport.BoundSchema
}

// compare puts the deletions first.
func compare(before, after []apiexport.BoundSchema) (changes []change) {
	has := func(all []apiexport.BoundSchema, one apiexport.BoundSchema) bool {
		return slices.ContainsFunc(all, func(other apiexport.BoundSchema) bool { return other.UID == one.UID })
	}
	for _, old := range before {
		if !has(after, old) {
			changes = append(changes, change{watch.Deleted, old})
		}
	}
	for _, next := range after {
		if !has(before, next) {
			changes = append(changes, change{watch.Added, next})
		} else if !slices.Contains(before, next) {
			changes = append(changes, change{watch.Modified, next})
		}
	}
	return changes
}

func (w *watcher) sendBookmark(ctx context.Context, annotations map[string]string) error {
	if !w.options.AllowWatchBookmarks {
		return nil
	}
	bookmark := w.New().(*unstructured.Unstructured)
	bookmark.SetResourceVersion(strconv.FormatInt(w.held.Revision, 10))
	bookmark.SetAnnotations(annotations)
	return w.send(ctx, watch.Bookmark, bookmark)
}

func (w *watcher) send(ctx context.Context, event watch.EventType, obj runtime.Object) error {
	select {
	case w.events <- watch.Event{Type: event, Object: obj}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
