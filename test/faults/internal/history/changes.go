package history

import (
	"cmp"
	"slices"
	"sort"
)

// change is what one revision did to an object. If it has no value, the object has left a watch.
type change struct {
	Object
	// left is the colour of that watch. If it has one, the object may have been repainted rather than deleted.
	left string
}

func (c change) deletes() bool { return c.Value == "" && c.left == "" }

// agrees reports whether c and a vaguer sighting of the same revision can both be true.
func (c change) agrees(vaguer change) bool {
	if vaguer.left == "" {
		return c == vaguer
	}
	return c.Key == vaguer.Key && c.UID == vaguer.UID && c.Value.Colour() != vaguer.left
}

// seen returns every sighting of a change, by any client.
func (h *History) seen() (all []change) {
	for _, call := range h.Calls {
		if call.Succeeded() && call.Verb != Delete {
			all = append(all, change{Object: call.Answer})
		}
	}
	for _, list := range h.Lists {
		for _, page := range list.Pages {
			for _, item := range page.Items {
				all = append(all, change{Object: item})
			}
		}
	}
	for _, watch := range h.Watches {
		for _, event := range watch.events() {
			switch event.Type {
			case Added, Modified:
				all = append(all, change{Object: event.Object})
			case Deleted:
				event.Value = ""
				all = append(all, change{event.Object, watch.From.Scope.Colour})
			}
		}
	}
	return all
}

// gatherChanges joins all sightings into one account of each object, and reports those that contradict it.
func (c *checker) gatherChanges() {
	c.writes, c.changes, c.sightings = map[Value]*Call{}, map[Key][]change{}, map[Value]Object{}
	c.deletions, c.open = map[string]*Call{}, map[Key][]*Call{}
	for _, call := range c.Calls {
		if call.Value != "" {
			c.writes[call.Value], c.changes[call.Key] = call, nil
		} else if call.Verb == Delete && call.Succeeded() {
			c.deletions[call.Answer.UID] = call
		}
	}

	seen := c.seen()
	slices.SortStableFunc(seen, func(a, b change) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.left, b.left))
	})
	var last change
	for _, next := range slices.Compact(seen) {
		if next.Revision != last.Revision || next.Resource != last.Resource {
			last = next
			c.addChange(next)
		} else if !last.agrees(next) {
			c.report(Revisions, "one revision is both %v and %v", last.Object, next.Object)
		}
	}

	for _, call := range c.Calls {
		if _, sighted := c.sightings[call.Value]; call.Code == Unknown && call.Verb != Get && !sighted {
			c.open[call.Key] = append(c.open[call.Key], call)
		}
	}
}

func (c *checker) addChange(next change) {
	c.changes[next.Key] = append(c.changes[next.Key], next)
	if next.Value == "" {
		return
	}
	write := c.writes[next.Value]
	switch earlier, again := c.sightings[next.Value]; {
	case write == nil || write.Key != next.Key:
		c.report(Revisions, "nobody wrote %v", next.Object)
	case write.Code != Unknown && !write.Succeeded():
		c.report(Revisions, "%v comes from a write that was refused: %v", next.Object, write)
	case again:
		c.report(Revisions, "one write is both %v and %v", earlier, next.Object)
	default:
		c.sightings[next.Value] = next.Object
	}
}

// around splits an object's changes into those up to a revision, and those after it.
func (c *checker) around(key Key, revision int64) (through, after []change) {
	changes := c.changes[key]
	n := sort.Search(len(changes), func(i int) bool { return changes[i].Revision > revision })
	return changes[:n], changes[n:]
}
