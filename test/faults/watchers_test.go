package faults

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"

	"github.com/coppice-dev/coppice/test/faults/internal/history"
)

// watcher follows one scope as an informer does: it resumes where it was, on any server, and lists again after a 410.
type watcher struct {
	*client
	scope history.Scope
	// watch is nil while it needs a list.
	watch    *history.Watch
	position int64
	// done is set once it has seen the run's last write to its scope.
	done bool
}

func (w *watcher) follow(ctx context.Context) {
	for !w.done {
		e := w.reach(ctx, w.IntN(len(w.servers)))
		switch {
		case e == nil:
			return
		case w.watch != nil:
			w.stream(ctx, e, url.Values{"resourceVersion": {fmt.Sprint(w.position)}})
		case w.oneIn(2):
			w.stream(ctx, e, url.Values{"sendInitialEvents": {"true"}, "resourceVersionMatch": {"NotOlderThan"}})
		default:
			if list := (&history.List{Scope: w.scope}); w.list(e, list) == http.StatusOK {
				w.begin(list)
			}
		}
	}
}

func (w *watcher) begin(list *history.List) {
	w.watch, w.position = &history.Watch{From: list}, list.Revision()
	w.note(func(h *history.History) { h.Watches = append(h.Watches, w.watch) })
	for key := range list.Objects() {
		w.notice(key)
	}
}

func (w *watcher) notice(key history.Key) {
	w.done = w.done || (key.Name == lastName && (w.scope.Workspace != "" || key.Workspace == w.workspaces[len(w.workspaces)-1]))
}

// stream reads one connection. It often hangs up early, so as to resume amid the writes.
func (w *watcher) stream(ctx context.Context, e *endpoint, query url.Values) {
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("timeoutSeconds", "3") // which brings a bookmark after one
	r := w.read(w.scope, query)
	initial := &history.List{Client: w.id, Scope: w.scope, Span: history.Span{Start: w.now()}, Pages: make([]history.Page, 1)}
	answer, err := e.open(ctx, r)
	if err != nil {
		return
	}
	defer func() { _ = answer.Body.Close() }()
	next, leg := events(answer), &history.Leg{Server: e.server}
	if w.watch != nil {
		w.note(func(*history.History) { w.watch.Legs = append(w.watch.Legs, leg) })
	}
	for wanted := pick(w.dice, 1, 3, 10, math.MaxInt); len(leg.Events) < wanted && !w.done; {
		eventType, d, err := next()
		switch {
		case err != nil:
			w.answered(r, 0, nil, err)
			return
		case eventType == "ERROR":
			if w.answered(r, d.Code, d, nil, http.StatusGone) {
				w.note(func(*history.History) { leg.Expired, w.watch = true, nil })
			}
			return
		case !d.ours():
		case w.watch != nil:
			event := history.Event{Type: eventType, Object: d.object(w.scope.Resource)}
			w.note(func(*history.History) { leg.Events = append(leg.Events, event) })
			w.position = event.Revision
			w.notice(event.Key)
		case eventType == history.Added:
			initial.Pages[0].Items = append(initial.Pages[0].Items, d.object(w.scope.Resource))
		case eventType == history.Bookmark:
			initial.End, initial.Pages[0].Revision = w.now(), d.revision()
			w.begin(initial)
			w.note(func(h *history.History) { h.Lists, w.watch.Legs = append(h.Lists, initial), []*history.Leg{leg} })
		default:
			w.t.Errorf("%s has %s among its initial events", r.path, eventType)
			return
		}
	}
}
