package object

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Mirror has a target show the cluster-scoped objects of another workspace as its own. Nothing is written through it.
type Mirror struct {
	// Originals covers their keys. It is empty if there is nothing to show.
	Originals kv.Prefix
	// Copies is where those keys lie below, if they are another shard's.
	Copies kv.Prefix
	// Selector chooses among them.
	Selector labels.Selector
	// Since is the revision from which the objects have lain there, if their workspace has moved.
	Since int64
	// Outdates reports a change after which a watch cannot go on, since objects have come or gone with no event.
	Outdates func(*kv.Event) bool
}

// Reflect has the target show what a Mirror does, as far as its Visible allows.
func (t *Target) Reflect(m *Mirror) {
	visible := t.Visible
	t.Since = max(t.Since, m.Since)
	t.mirror, t.Filter = m, Filter{Visible: func(stored *Stored) (bool, error) {
		meta, err := stored.Meta()
		if err != nil || m.Originals == "" || !m.Selector.Matches(labels.Set(meta.Labels)) {
			return false, err
		}
		if visible == nil {
			return true, nil
		}
		return visible(stored)
	}}
}

func (t *Target) reflects() bool { return t.mirror != nil && t.mirror.Originals != "" }

// behind returns the range of the store that one of the target's own stands for.
func (t *Target) behind(within kv.Range) kv.Range {
	if !t.reflects() {
		return within
	}
	if key, isKey := within.(kv.Key); isKey {
		return t.keyBehind(key)
	}
	return kv.Copy(t.mirror.Copies, t.mirror.Originals)
}

func (t *Target) keyBehind(key kv.Key) kv.Key {
	name := strings.TrimPrefix(string(key), string(t.Resource.In(t.Cluster, "")))
	return kv.Key(kv.Copy(t.mirror.Copies, t.mirror.Originals)) + kv.Key(name)
}

// page reads a range of the target's keys.
func (s *Store) page(r *kv.Reader, t *Target, within kv.Range, options kv.PageOptions) (*kv.Page, error) {
	if !t.reflects() {
		return r.Page(within, options)
	}
	if options.From != "" {
		options.From = t.keyBehind(options.From)
	}
	page, err := r.Page(t.behind(within), options)
	if err != nil {
		return nil, err
	}
	for i := range page.Entries {
		reflected, err := s.reflect(r.Context(), t, &page.Entries[i])
		if err != nil {
			return nil, err
		}
		page.Entries[i] = *reflected
	}
	return page, nil
}

// reflect returns an original, or its copy, as an entry of the target. Nil stays nil.
func (s *Store) reflect(ctx context.Context, t *Target, entry *kv.Entry) (*kv.Entry, error) {
	if entry == nil {
		return nil, nil
	}
	key := kv.Key(strings.TrimPrefix(string(entry.Key), string(t.mirror.Copies)))
	stored, err := s.OpenAsStored(ctx, &kv.Entry{Key: key, Value: entry.Value, Revision: entry.Revision})
	if err = cmp.Or(entry.Err(), err); err != nil {
		// The cause names an object that the selector may hide.
		klog.ErrorS(err, "Cannot read an object of a cached resource")
		return nil, storage.NewInternalError(errors.New("one of the provider's objects cannot be read; the server's log has the cause"))
	}
	stored.Ref = t.Resource.Ref(t.Cluster, "", stored.Name)
	return &kv.Entry{Key: stored.Key(), Value: entry.Value, Revision: entry.Revision, Created: entry.Created, Opened: stored}, nil
}

// reflectEvent returns a change as the target sees it.
func (s *Store) reflectEvent(ctx context.Context, t *Target, event *kv.Event) (*kv.Event, error) {
	if t.mirror != nil && t.mirror.Outdates(event) {
		return nil, kv.ErrCompacted
	}
	if !t.reflects() || !kv.Copy(t.mirror.Copies, t.mirror.Originals).Contains(event.Key) {
		return event, nil
	}
	old, errOld := s.reflect(ctx, t, event.Old)
	next, errNext := s.reflect(ctx, t, event.New)
	if err := cmp.Or(errOld, errNext); err != nil {
		return nil, err
	}
	return &kv.Event{Key: cmp.Or(next, old).Key, Revision: event.Revision, Old: old, New: next}, nil
}
