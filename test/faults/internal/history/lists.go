package history

import (
	"errors"
	"fmt"
	"slices"
)

func (c *checker) checkList(list *List) {
	if err := errors.Join(list.checkPages(), c.checkState(list.Scope, list.Objects(), list.Revision())); err != nil {
		c.report(Lists, "the list of %v at %v, revision %d: %v", list.Scope, list.Start, list.Revision(), err)
	}
}

func (l *List) checkPages() error {
	if (l.Exactly != 0 && l.Revision() != l.Exactly) || l.Revision() < l.AtLeast {
		return fmt.Errorf("it was asked for at %d", max(l.Exactly, l.AtLeast))
	}
	items := 0
	for i, page := range l.Pages {
		items += len(page.Items)
		if page.Revision != l.Revision() {
			return fmt.Errorf("page %d has revision %d", i, page.Revision)
		}
		if l.Limit != 0 && len(page.Items) > l.Limit {
			return fmt.Errorf("page %d has more than %d items", i, l.Limit)
		}
	}
	if items != len(l.Objects()) {
		return errors.New("it has an object twice")
	}
	return nil
}

// checkState returns an error unless the objects can be all that the scope had at the revision.
func (c *checker) checkState(scope Scope, objects map[Key]Object, revision int64) error {
	for key, object := range objects {
		through, _ := c.around(key, revision)
		switch deletion := c.deletions[object.UID]; {
		case !scope.covers(key) || !scope.selects(object.Value):
			return fmt.Errorf("%v was not asked for", object)
		case object.Revision > revision:
			return fmt.Errorf("%v came later", object)
		case len(through) > 0 && through[len(through)-1].Revision != object.Revision:
			return fmt.Errorf("%v had given way to %v", object, through[len(through)-1].Object)
		case deletion != nil && c.clock.ceiling(deletion.End) <= revision:
			return fmt.Errorf("%v had been deleted: %v", object, deletion)
		}
	}
	for key := range c.changes {
		if _, present := objects[key]; present || !scope.covers(key) {
			continue
		}
		if through, after := c.around(key, revision); len(through) > 0 {
			if last := through[len(through)-1]; scope.selects(last.Value) && !c.mayHaveLeft(scope, last, after, revision) {
				return fmt.Errorf("%v is missing", last.Object)
			}
		}
	}
	return nil
}

// mayHaveLeft reports whether a change that nobody saw can have taken an object out of the scope by the revision.
func (c *checker) mayHaveLeft(scope Scope, last change, after []change, revision int64) bool {
	inTime := func(call *Call) bool { return c.clock.floor(call.Start) < revision }
	livedOn := len(after) > 0 && after[0].UID == last.UID
	if deletion := c.deletions[last.UID]; deletion != nil && !livedOn && inTime(deletion) {
		return true
	}
	return slices.ContainsFunc(c.open[last.Key], func(call *Call) bool {
		removes := (call.Verb == Delete && !livedOn) || (call.Verb == Update && !scope.selects(call.Value))
		return removes && inTime(call)
	})
}
