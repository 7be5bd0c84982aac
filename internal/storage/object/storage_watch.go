package object

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// bookmarkEvery keeps a quiet watch's position inside the broadcaster's history.
	bookmarkEvery = 30 * time.Second
	// lastBookmarkLead is how long before its timeout a watch gets a final bookmark.
	lastBookmarkLead = 2 * time.Second
	snapshotPage     = 1000
)

// errEnd ends a watch without an error event, so that its client simply resumes.
var errEnd = errors.New("the watch has ended")

// watcher is one client's watch. Its goroutine decodes what the broadcaster queues for it.
type watcher struct {
	*Storage
	selected *selection
	opts     storage.ListOptions
	changes  *kv.Subscription
	// position is the revision through which the client has seen everything.
	position int64

	// snapshot is the next page of the initial events, or nil.
	snapshot *kv.Page
	// visible is the target's Visible, or what stands in for it during a page of the initial events.
	visible func(*Stored) (bool, error)
	// unsent has the labelled objects that the client has not been told of. It is nil without Filter.WasVisible.
	unsent map[kv.Key]bool

	outbox
	stop context.CancelFunc
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.results }
func (w *watcher) Stop()                          { w.stop() }

// Watch implements storage.Interface.
func (s *Storage) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	selected, err := s.selection(ctx, key, opts.Recursive)
	if err != nil {
		return nil, err
	}
	from, err := versioner.ParseResourceVersion(opts.ResourceVersion)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	w := &watcher{Storage: s, selected: selected, opts: opts, position: int64(from), outbox: newOutbox(ctx), stop: stop}
	w.visible = selected.target.Visible
	if selected.target.WasVisible != nil {
		w.unsent = map[kv.Key]bool{}
	}
	// The start is fixed before Watch returns, so that any later write is an event.
	w.snapshot, err = w.start(ctx)
	go func() {
		defer flowcontrol.WatchInitialized(ctx)
		defer utilruntime.HandleCrashWithContext(ctx)
		defer close(w.results)
		defer stop()
		if w.changes != nil {
			defer w.changes.Close()
			w.changes.OnOverrun(stop)
		}
		if err == nil {
			err = w.run(ctx)
		}
		w.report(ctx, err)
	}()
	return w, nil
}

// start subscribes, and returns the first page of the initial events if any are wanted.
func (w *watcher) start(ctx context.Context) (*kv.Page, error) {
	db := w.Objects.DB
	initial := w.position == 0
	if w.opts.SendInitialEvents != nil {
		initial = *w.opts.SendInitialEvents
	}
	if initial || w.position == 0 {
		if err := db.Sync(ctx); err != nil {
			return nil, err
		}
		w.position = db.Revision()
	}
	var err error
	ranges := append([]kv.Range{w.selected.target.behind(w.selected.within), w.selected.hiddenKeys()}, w.selected.target.Sources...)
	ranges = append(ranges, w.Objects.epochsOf(w.selected.target.Resource)...)
	if w.changes, err = db.Subscribe(w.position, ranges...); err != nil {
		return nil, err
	} else if !initial {
		return nil, w.resumeAt(ctx)
	}
	page, err := w.readPage(ctx, kv.PageOptions{Limit: snapshotPage})
	if err != nil {
		return nil, err
	}
	w.position = page.Revision
	return page, checkNotOlder(page.Revision, w.opts.ResourceVersion)
}

func (w *watcher) readPage(ctx context.Context, options kv.PageOptions) (*kv.Page, error) {
	return readWithRoom(ctx, func() (*kv.Page, error) { return w.selected.page(w.Objects.DB.Read(ctx), options) })
}

func (w *watcher) run(ctx context.Context) error {
	// The API may have changed between routing the request and subscribing.
	state, err := w.recheck(ctx)
	if err != nil || state != Unchanged {
		return err
	}
	if w.snapshot != nil {
		if err := w.sendSnapshot(ctx); err != nil {
			return err
		}
	}
	flowcontrol.WatchInitialized(ctx)
	for bookmark := w.nextBookmark(ctx); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-w.changes.Ready():
			err = w.sendChanges(ctx)
		case <-bookmark:
			if err = w.sendChanges(ctx); err == nil {
				err = w.sendBookmark(ctx, false)
			}
			bookmark = w.nextBookmark(ctx)
		case <-w.selected.target.Stopping:
			return w.sendLast(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// sendLast leaves the client at the latest revision, from which it resumes with the least work.
func (w *watcher) sendLast(ctx context.Context) error {
	if err := w.sendChanges(ctx); err != nil || !w.wantsBookmarks() {
		return err
	}
	return w.sendBookmark(ctx, false)
}

func (w *watcher) wantsBookmarks() bool {
	return w.opts.Predicate.AllowWatchBookmarks || w.opts.ProgressNotify
}

func (w *watcher) recheck(ctx context.Context) (APIState, error) {
	if w.selected.target.Recheck == nil {
		return Unchanged, nil
	}
	return w.selected.target.Recheck(ctx)
}

func (w *watcher) sendSnapshot(ctx context.Context) error {
	for w.snapshot != nil {
		var err error
		if w.visible, err = w.selected.target.visibleIn(w.selected.shown(w.snapshot)); err != nil {
			return err
		}
		next := kv.PageOptions{
			From: w.snapshot.Next(), Revision: w.snapshot.Revision, Limit: min(2*int64(len(w.snapshot.Entries)), maxPage),
		}
		for _, entry := range w.snapshot.Entries {
			// An event that waits for the client keeps its own entry alive, and not the page.
			if err := w.sendChange(ctx, &kv.Event{Key: entry.Key, Revision: w.Objects.versionOf(ctx, &entry), New: &entry}); err != nil {
				return err
			}
		}
		w.snapshot, w.visible = nil, w.selected.target.Visible
		w.claim.Keep(0)
		if next.From != "" {
			if w.snapshot, err = w.readPage(ctx, next); err != nil {
				return err
			}
		}
	}
	if w.opts.SendInitialEvents != nil && w.opts.Predicate.AllowWatchBookmarks {
		return w.sendBookmark(ctx, true)
	}
	return nil
}

// sendChanges sends what is queued, and ends the watch if its API has changed or gone.
func (w *watcher) sendChanges(ctx context.Context) error {
	// end is the revision by which the API had gone. Deletions may precede that, beyond the batch that tells.
	defer w.claim.Keep(0)
	for end := int64(0); ; {
		events, through, err := w.take(ctx)
		if err != nil {
			return err
		}
		for len(events) > 0 {
			n := 1
			for n < len(events) && events[n].Revision == events[0].Revision {
				n++
			}
			if end, err = w.sendRevision(ctx, events[:n], end); err != nil {
				return err
			}
			events = events[n:]
		}
		w.position = max(w.position, through)
		if end == 0 {
			return nil
		} else if through >= end {
			return errEnd
		}
	}
}

// sendRevision sends the events of one revision, and returns the end as sendChanges knows it after them.
func (w *watcher) sendRevision(ctx context.Context, events []*kv.Event, end int64) (_ int64, err error) {
	revision, revealed := events[0].Revision, []string(nil)
	isNew := revision > w.position
	if isNew {
		if revealed, err = w.followHidden(events); err != nil {
			return 0, err
		}
	}
	for _, event := range events {
		if isNew && kv.Epochs.Contains(event.Key) {
			return 0, kv.ErrCompacted // only a new list can tell the client of that
		}
		if isNew {
			if event, err = w.Objects.reflectEvent(ctx, w.selected.target, event); err != nil {
				return 0, err
			}
		}
		if end == 0 && w.isSource(event.Key) {
			if end, err = w.goneBy(ctx); err != nil {
				return 0, err
			}
		}
		if isNew {
			if err := w.sendChange(ctx, event); err != nil && !hasLeft(event, err) {
				return 0, err
			}
		}
	}
	for _, cluster := range revealed {
		if err := w.reveal(ctx, cluster, revision); err != nil {
			return 0, err
		}
	}
	return end, nil
}

// take answers for the events that are read back for this watch alone. The broadcaster does for the others.
func (w *watcher) take(ctx context.Context) (events []*kv.Event, through int64, err error) {
	if !w.changes.Behind() {
		return w.changes.Take(ctx)
	}
	if err := w.changes.AwaitHistory(ctx); err != nil {
		return nil, 0, err
	}
	if err := w.claim.Hold(ctx, copies*kv.PageBytes); err != nil {
		return nil, 0, err
	}
	events, through, err = w.changes.Take(ctx)
	var bytes int64
	for _, event := range events {
		bytes += event.Size()
	}
	w.claim.Keep(copies * bytes)
	return events, through, err
}

// goneBy returns zero if the API is as it was, errEnd if it has changed, and the present revision if it has gone.
func (w *watcher) goneBy(ctx context.Context) (int64, error) {
	switch state, err := w.recheck(ctx); {
	case err != nil || state == Unchanged:
		return 0, err
	case state == Changed:
		return 0, errEnd
	}
	err := w.Objects.DB.Sync(ctx)
	return w.Objects.DB.Revision(), err
}

func (w *watcher) isSource(key kv.Key) bool {
	for _, source := range w.selected.target.Sources {
		if source.Contains(key) {
			return true
		}
	}
	return false
}

// nextBookmark returns nil, which never receives, if the client wants none.
func (w *watcher) nextBookmark(ctx context.Context) <-chan time.Time {
	if !w.wantsBookmarks() {
		return nil
	}
	wait := w.BookmarkEvery
	if deadline, ok := ctx.Deadline(); ok {
		if untilLast := time.Until(deadline) - lastBookmarkLead; untilLast > 0 {
			wait = min(wait, untilLast)
		}
	}
	return time.After(wait)
}

func (w *watcher) sendBookmark(ctx context.Context, endsInitialEvents bool) error {
	obj := w.New()
	if err := versioner.UpdateObject(obj, uint64(w.position)); err != nil {
		return err
	}
	if endsInitialEvents {
		if err := storage.AnnotateInitialEventsEndBookmark(obj); err != nil {
			return err
		}
	}
	return w.send(ctx, watch.Bookmark, obj, 0)
}

// report sends the error event that ends a watch, if the client needs one.
func (w *watcher) report(ctx context.Context, err error) {
	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, errEnd):
		return
	case errors.Is(err, kv.ErrTooSlow):
		klog.V(2).InfoS("Closed a watch whose client had fallen behind", "resource",
			w.selected.target.Resource, "cluster", w.selected.target.Cluster)
		return
	case errors.Is(err, kv.ErrCompacted):
		err = apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d", w.position))
	}
	var known apierrors.APIStatus
	if !errors.As(APIError(err), &known) {
		known = apierrors.NewInternalError(err)
	}
	_ = w.send(ctx, watch.Error, new(known.Status()), 0) // it fails only if the client has left
}
