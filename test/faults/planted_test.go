package faults

import (
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/test/faults/internal/history"
)

// plantFaults spoils copies of a sound history, each in one way, and demands that the right rule objects.
// The copies come from a saved file, as a failure's would.
func plantFaults(t *testing.T, sound *history.History) {
	path := filepath.Join(t.TempDir(), "history.json")
	kit.Must(t, sound.Save(path))
	load := func(t *testing.T) *history.History {
		h, err := history.Load(path)
		kit.Must(t, err)
		return h
	}
	check(t, load(t))

	for name, fault := range map[string]struct {
		plant func(*history.History) bool
		rule  history.Rule
	}{
		"a lost write":                  {loseWrite, history.Linearizable},
		"a refused write that was kept": {refuseKeptWrite, history.Revisions},
		"a dropped event":               {spoilEvent(func(events []history.Event) []history.Event { return events[1:] }), history.Watches},
		"a repeated event": {
			spoilEvent(func(events []history.Event) []history.Event { return slices.Insert(events, 0, events[0]) }), history.Watches,
		},
		"swapped events": {spoilEvent(func(events []history.Event) []history.Event {
			events[0], events[1] = events[1], events[0]
			return events
		}), history.Watches},
		"an object left out of a list": {spoilLastList(func(page *history.Page) { page.Items = page.Items[1:] }), history.Lists},
		"a list ahead of its revision": {
			spoilLastList(func(page *history.Page) { page.Revision = page.Items[0].Revision - 1 }), history.Lists,
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := load(t)
			if !fault.plant(h) {
				t.Fatal("the history has no place for it")
			}
			violations := history.Check(h)
			if !slices.ContainsFunc(violations, func(v history.Violation) bool { return v.Rule == fault.rule }) {
				t.Errorf("want a violation of %s, got %v", fault.rule, violations)
			}
		})
	}
}

// loseWrite finds an update that a later read of its object saw.
// It makes the read return the version before, as if a crash had undone the update.
func loseWrite(h *history.History) bool {
	for _, read := range h.Calls {
		if read.Verb != history.Get || !read.Succeeded() {
			continue
		}
		var before, lost *history.Call
		for _, write := range h.Calls {
			if write.Key == read.Key && write.Value != "" && write.Succeeded() && write.End < read.Start &&
				(lost == nil || write.Answer.Revision > lost.Answer.Revision) {
				before, lost = lost, write
			}
		}
		if before != nil && lost.Verb == history.Update && lost.Answer == read.Answer {
			read.Answer = before.Answer
			return true
		}
	}
	return false
}

func refuseKeptWrite(h *history.History) bool {
	for _, list := range h.Lists {
		for _, item := range list.Objects() {
			write := h.Calls[slices.IndexFunc(h.Calls, func(call *history.Call) bool { return call.Value == item.Value })]
			write.Code, write.Answer = http.StatusConflict, history.Object{}
			return true
		}
	}
	return false
}

// spoilEvent changes a connection's events, from the first one that tells of an acknowledged write and has another after it.
func spoilEvent(spoil func([]history.Event) []history.Event) func(*history.History) bool {
	return func(h *history.History) bool {
		for _, watch := range h.Watches {
			for _, leg := range watch.Legs {
				for i, event := range leg.Events {
					acknowledged := slices.ContainsFunc(h.Calls, func(call *history.Call) bool { return call.Answer == event.Object })
					if acknowledged && i+1 < len(leg.Events) && leg.Events[i+1].Type != history.Bookmark {
						leg.Events = slices.Concat(leg.Events[:i], spoil(leg.Events[i:]))
						return true
					}
				}
			}
		}
		return false
	}
}

// spoilLastList changes a list that starts with one of the objects that end the run, which nobody deletes.
func spoilLastList(spoil func(*history.Page)) func(*history.History) bool {
	return func(h *history.History) bool {
		for _, list := range h.Lists {
			if page := &list.Pages[0]; len(page.Items) > 0 && page.Items[0].Name == lastName {
				spoil(page)
				return true
			}
		}
		return false
	}
}
