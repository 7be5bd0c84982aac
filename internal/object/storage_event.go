package object

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/store"
)

// sendChange tells the client what a change means to it: an object that stops matching is deleted.
func (w *watcher) sendChange(ctx context.Context, event *store.Event) error {
	if !w.selected.contains(event.Key) {
		return nil
	}
	predicate := &w.opts.Predicate
	after, err := w.match(ctx, event.New, event.Revision, predicate)
	if err != nil {
		return err
	}
	if after != nil && event.Old != nil && predicate.Empty() && w.selected.target.Visible == nil {
		return w.send(ctx, watch.Modified, after)
	}
	before, err := w.matchBefore(ctx, event)
	switch {
	case err != nil:
		return err
	case after != nil && before != nil:
		return w.send(ctx, watch.Modified, after)
	case after != nil:
		return w.send(ctx, watch.Added, after)
	case before != nil:
		return w.send(ctx, watch.Deleted, before)
	}
	return nil
}

// matchBefore returns the object that the client may hold from before the event, or nil.
func (w *watcher) matchBefore(ctx context.Context, event *store.Event) (runtime.Object, error) {
	target := w.selected.target
	if target.Marked == nil || event.Old == nil {
		return w.match(ctx, event.Old, event.Revision, &w.opts.Predicate)
	}
	stored, err := w.Objects.Open(ctx, event.Old)
	if err != nil {
		return nil, err
	}
	if marked, err := target.Marked(stored); err != nil || !marked {
		return nil, err
	}
	obj, err := w.matchStored(stored, event.Revision, &w.opts.Predicate)
	if err != nil || obj == nil {
		return nil, err
	}
	if shown, err := target.Shows(stored); err != nil || shown {
		return obj, err
	}
	return w.tombstone(obj)
}

// tombstone keeps what a controller needs to forget an object that it may no longer read.
func (w *watcher) tombstone(obj runtime.Object) (runtime.Object, error) {
	bare := w.New()
	from, err := meta.Accessor(obj)
	if err != nil {
		return nil, err
	}
	to, err := meta.Accessor(bare)
	if err != nil {
		return nil, err
	}
	to.SetNamespace(from.GetNamespace())
	to.SetName(from.GetName())
	to.SetUID(from.GetUID())
	to.SetResourceVersion(from.GetResourceVersion())
	to.SetCreationTimestamp(from.GetCreationTimestamp())
	to.SetLabels(from.GetLabels())
	to.SetOwnerReferences(from.GetOwnerReferences())
	Annotate(to, core.ClusterAnnotation, from.GetAnnotations()[core.ClusterAnnotation])
	return bare, nil
}
