package object

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// sendChange tells the client what a change means to it: an object that stops matching is deleted.
func (w *watcher) sendChange(ctx context.Context, event *kv.Event) error {
	if !w.selected.contains(event.Key) {
		return nil
	}
	target := w.selected.target
	if target.WasVisible != nil {
		return w.sendLabelled(ctx, event)
	}
	after, err := w.match(ctx, event.New, event.Revision, target.Visible)
	if err != nil {
		return err
	}
	if after != nil && event.Old != nil && w.opts.Predicate.Empty() && target.Visible == nil {
		return w.sendVersion(ctx, watch.Modified, after)
	}
	before, err := w.match(ctx, event.Old, event.Revision, target.Visible)
	switch {
	case err != nil:
		return err
	case after != nil && before != nil:
		return w.sendVersion(ctx, watch.Modified, after)
	case after != nil:
		return w.sendVersion(ctx, watch.Added, after)
	case before != nil:
		return w.sendVersion(ctx, watch.Deleted, before)
	}
	return nil
}

// sendLabelled is sendChange for a virtual workspace whose objects come and go with their claim labels and export tags. The client holds
// those that are labelled at its position, but for the ones that were hidden again before they could be sent.
func (w *watcher) sendLabelled(ctx context.Context, event *kv.Event) error {
	target := w.selected.target
	before, err := w.match(ctx, event.Old, event.Revision, target.WasVisible)
	if err != nil {
		return err
	}
	after, err := w.match(ctx, event.New, event.Revision, target.WasVisible)
	if err != nil {
		return err
	}
	held := before != nil && !w.unsent[event.Key]
	delete(w.unsent, event.Key)
	if after == nil && !held {
		return nil
	}
	switch readable, err := cmp.Or(after, before).passes(w.visible); {
	case err != nil:
		return err
	case after == nil && readable:
		return w.sendVersion(ctx, watch.Deleted, before)
	case after == nil:
		return w.sendTombstone(ctx, before)
	case readable && held:
		return w.sendVersion(ctx, watch.Modified, after)
	case readable:
		return w.sendVersion(ctx, watch.Added, after)
	case !held:
		w.unsent[event.Key] = true
	}
	// A later event removes the label, or announces the object anew.
	return nil
}

// match returns the entry's object at revision if the filter and the predicate accept it, or nil.
func (w *watcher) match(ctx context.Context, entry *kv.Entry, revision int64, filter func(*Stored) (bool, error)) (*version, error) {
	if entry == nil {
		return nil, nil
	}
	of := source{w.Storage, entry, revision}
	v := w.Objects.recent.find(of, func() *version { return newVersion(ctx, of) })
	if passes, err := v.passes(filter); err != nil || !passes {
		return nil, err
	}
	if w.opts.Predicate.Empty() {
		return v, nil
	}
	obj, err := v.decoded()
	if err != nil {
		return nil, err
	}
	if matches, err := w.opts.Predicate.Matches(obj); err != nil || !matches {
		return nil, err
	}
	return v, nil
}

func (w *watcher) sendVersion(ctx context.Context, eventType watch.EventType, v *version) error {
	stored, err := v.stored()
	if err != nil {
		return err
	}
	answer := TargetFrom(ctx).answerTo(Watch)
	if verbatim := answer.verbatim(w.Codec, stored); verbatim != nil {
		return w.send(ctx, eventType, eventObject{v, func() runtime.Object {
			return encodedObject(verbatim.appendJSON(nil, v.revision))
		}}, stored.size())
	}
	obj, err := v.decoded()
	switch {
	case err != nil:
		return err
	case answer != nil:
		return w.send(ctx, eventType, eventObject{v, obj.DeepCopyObject}, v.weight)
	}
	// Such an event is copied and encoded for each watch.
	if err := w.claim.Hold(ctx, v.weight); err != nil {
		return err
	}
	return w.send(ctx, eventType, obj.DeepCopyObject(), v.weight)
}

// sendTombstone sends what a controller needs to forget an object that it may no longer read.
func (w *watcher) sendTombstone(ctx context.Context, v *version) error {
	obj, err := v.decoded()
	if err != nil {
		return err
	}
	bare := w.New()
	from, err := meta.Accessor(obj)
	if err != nil {
		return err
	}
	to, err := meta.Accessor(bare)
	if err != nil {
		return err
	}
	to.SetNamespace(from.GetNamespace())
	to.SetName(from.GetName())
	to.SetUID(from.GetUID())
	to.SetResourceVersion(from.GetResourceVersion())
	to.SetCreationTimestamp(from.GetCreationTimestamp())
	to.SetLabels(from.GetLabels())
	to.SetOwnerReferences(from.GetOwnerReferences())
	Annotate(to, core.ClusterAnnotation, from.GetAnnotations()[core.ClusterAnnotation])
	return w.send(ctx, watch.Deleted, bare, v.weight)
}
