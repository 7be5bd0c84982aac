package object

import (
	"context"
	"errors"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// A workspace that is being restored, moved or erased is hidden from lists and watches across workspaces. See kv.Hidden.

func (sel *selection) readHidden(r *kv.Reader, revision int64) (err error) {
	if sel.target.Cluster == logicalcluster.Wildcard && sel.hiddenAt != revision {
		sel.hidden, err = r.HiddenAt(revision)
		sel.hiddenAt = revision
	}
	return err
}

func (sel *selection) hides(key kv.Key) bool {
	if len(sel.hidden) == 0 {
		return false
	}
	_, cluster, _ := PlaceOf(key)
	_, hidden := sel.hidden[string(cluster)]
	return hidden
}

// shown returns the entries of a page that are not hidden.
func (sel *selection) shown(page *kv.Page) *kv.Page {
	if len(sel.hidden) == 0 {
		return page
	}
	entries := slices.DeleteFunc(slices.Clone(page.Entries), func(entry kv.Entry) bool { return sel.hides(entry.Key) })
	return &kv.Page{Entries: entries, Revision: page.Revision}
}

// hiddenKeys are those that a watch must follow.
func (sel *selection) hiddenKeys() kv.Range {
	if sel.target.Cluster == logicalcluster.Wildcard {
		return kv.Hidden
	}
	return kv.Hidden.Key(string(sel.target.Cluster))
}

// resumeAt checks the position of a watch that sends no initial events, and finds what was hidden there.
func (w *watcher) resumeAt(ctx context.Context) error {
	db, since := w.Objects.DB, w.selected.target.Since
	if since != 0 && (w.position < since || w.position > db.Revision()) {
		return kv.ErrCompacted
	}
	return w.selected.readHidden(db.Read(ctx), min(w.position, db.Revision()))
}

// followHidden takes the events of one revision before any is sent. It returns the workspaces that the revision brings to light.
// A watch of one workspace cannot go on through either change.
func (w *watcher) followHidden(events []*kv.Event) (revealed []string, _ error) {
	for _, event := range events {
		switch {
		case !kv.Hidden.Contains(event.Key):
		case w.selected.target.Cluster != logicalcluster.Wildcard:
			return nil, kv.ErrCompacted
		case event.New == nil:
			revealed = append(revealed, kv.Hidden.Split(event.Key)[0])
		default:
			w.selected.hidden[kv.Hidden.Split(event.Key)[0]] = true
		}
	}
	return revealed, nil
}

// reveal sends the objects of a workspace that is no longer hidden. Each has its own, earlier resourceVersion,
// so a watch that resumes from the middle of them misses none. A bookmark then brings the client back to the present.
func (w *watcher) reveal(ctx context.Context, cluster string, revision int64) error {
	delete(w.selected.hidden, cluster)
	r, sent := w.Objects.DB.Read(ctx), false
	resources, err := w.selected.resources(r, revision)
	if err != nil {
		return err
	}
	for _, resource := range resources {
		for entry, err := range r.WithoutRemote().ScanAt(resource.In(logicalcluster.ID(cluster), w.selected.namespace), revision) {
			if err != nil {
				return err
			}
			added := &kv.Event{Key: entry.Key, Revision: w.Objects.versionOf(ctx, entry), New: new(*entry)}
			if err := w.sendChange(ctx, added); err != nil && !hasLeft(added, err) {
				return err
			}
			sent = true
		}
	}
	if w.position = revision; !sent || !w.wantsBookmarks() {
		return nil
	}
	return w.sendBookmark(ctx, false)
}

// hasLeft reports an event that a filter cannot judge any more, since its workspace has moved on. The watches of its new shard tell of it.
func hasLeft(event *kv.Event, err error) bool {
	moving, ok := errors.AsType[*kv.MovingError](err)
	_, cluster, _ := PlaceOf(event.Key)
	return ok && moving.Cluster == string(cluster)
}

// resources returns those that a wildcard covers, which are several if it is for any origin.
func (sel *selection) resources(r *kv.Reader, revision int64) (found []Resource, _ error) {
	if !sel.target.AnyOrigin {
		return []Resource{sel.target.Resource}, nil
	}
	for options := (kv.PageOptions{Limit: 1, Revision: revision}); ; {
		page, err := r.Page(sel.within, options)
		if err != nil || len(page.Entries) == 0 {
			return found, err
		}
		resource, _, _ := PlaceOf(page.Entries[0].Key)
		found, options.From = append(found, resource), kv.Key(kv.Below(string(resource.All())).End)
	}
}
