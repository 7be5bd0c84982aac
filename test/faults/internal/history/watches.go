package history

import (
	"cmp"
	"fmt"
	"slices"
)

func (w *Watch) events() (all []Event) {
	for _, leg := range w.Legs {
		all = append(all, leg.Events...)
	}
	return all
}

// checkWatch replays all known changes over the watch's list, and demands the very events that they make.
func (c *checker) checkWatch(w *Watch) error {
	scope, position := w.From.Scope, w.From.Revision()
	received := map[int64]Event{}
	for _, event := range w.events() {
		switch {
		case event.Revision < position || (event.Revision == position && event.Type != Bookmark):
			return fmt.Errorf("%v is repeated or out of order, after revision %d", event, position)
		case event.Type == Bookmark:
		case !scope.covers(event.Key):
			return fmt.Errorf("%v was not asked for", event)
		default:
			received[event.Revision] = event
		}
		position = event.Revision
	}

	mirror := w.From.Objects()
	for _, next := range c.between(scope, w.From.Revision(), position) {
		want, err := c.apply(scope, mirror, next)
		if err != nil {
			return err
		}
		switch got := received[next.Revision]; {
		case got == want:
		case got.Type == "":
			return fmt.Errorf("a gap: %v is missing", want)
		case want.Type == "":
			return fmt.Errorf("%v is neither in the selection nor leaving it", got)
		default:
			return fmt.Errorf("got %v, want %v", got, want)
		}
	}
	if err := c.checkState(scope, mirror, position); err != nil {
		return fmt.Errorf("a gap: at revision %d, %w", position, err)
	}
	return nil
}

// between returns the changes in the scope's workspaces after one revision and up to another, oldest first.
func (c *checker) between(scope Scope, from, to int64) (all []change) {
	for key := range c.changes {
		if scope.covers(key) {
			_, afterFrom := c.around(key, from)
			_, afterTo := c.around(key, to)
			all = append(all, afterFrom[:len(afterFrom)-len(afterTo)]...)
		}
	}
	slices.SortFunc(all, func(a, b change) int { return cmp.Compare(a.Revision, b.Revision) })
	return all
}

// apply brings a watcher's objects up to a change, and returns its event, whose type is empty if none is due.
func (c *checker) apply(scope Scope, mirror map[Key]Object, next change) (Event, error) {
	old, had := mirror[next.Key]
	write := c.writes[next.Value]
	creates := write != nil && write.Verb == Create
	switch {
	case had && (creates || old.UID != next.UID):
		return Event{}, fmt.Errorf("a gap: %v was not deleted before %v", old, next.Object)
	case !had && !creates && scope.Colour == "":
		return Event{}, fmt.Errorf("a gap: nothing was added before %v", next.Object)
	case next.deletes() && !c.mayHaveBeenDeleted(next):
		return Event{}, fmt.Errorf("nobody deleted %v", next.Object)
	case scope.selects(next.Value):
		mirror[next.Key] = next.Object
		if had {
			return Event{Modified, next.Object}, nil
		}
		return Event{Added, next.Object}, nil
	case had:
		delete(mirror, next.Key)
		old.Revision = next.Revision
		return Event{Deleted, old}, nil
	}
	return Event{}, nil
}

func (c *checker) mayHaveBeenDeleted(gone change) bool {
	return c.deletions[gone.UID] != nil || slices.ContainsFunc(c.open[gone.Key], func(call *Call) bool { return call.Verb == Delete })
}
