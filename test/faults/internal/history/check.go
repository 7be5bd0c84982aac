package history

import "fmt"

// Rule is a promise that a history can break.
type Rule string

// The rules.
const (
	// Linearizable: the calls and current lists of each object fit one order that respects real time.
	Linearizable Rule = "linearizability"
	// Revisions: each names one change that a client asked for, and they rise with real time across all objects.
	Revisions Rule = "revisions"
	// Lists: each is the state at its revision, on all its pages.
	Lists Rule = "lists"
	// Watches: each has every change after its list once, in order, however often it resumes.
	Watches Rule = "watches"
)

// Violation is one broken promise.
type Violation struct {
	Rule Rule
	Text string
	// Draw writes an HTML picture of it to a file. It may be nil.
	Draw func(path string) error
}

func (v Violation) String() string { return string(v.Rule) + ": " + v.Text }

type checker struct {
	*History
	clock *clock
	// writes has each create and update.
	writes map[Value]*Call
	// changes has, for each object that a client has tried to write, those that any client saw, oldest first.
	changes map[Key][]change
	// sightings has the version that each write is known to have made.
	sightings map[Value]Object
	// deletions has the acknowledged delete of each UID.
	deletions map[string]*Call
	// open has the writes and deletes that may have happened without anyone's seeing it.
	open map[Key][]*Call

	violations []Violation
}

// Check returns all that is wrong with a history.
func Check(h *History) []Violation {
	c := &checker{History: h, clock: newClock(h)}
	c.gatherChanges()
	c.checkRealTime()
	for _, list := range h.Lists {
		c.checkList(list)
	}
	for i, watch := range h.Watches {
		if err := c.checkWatch(watch); err != nil {
			c.report(Watches, "watch %d of %v from %d: %v", i, watch.From.Scope, watch.From.Revision(), err)
		}
	}
	c.checkLinearizable()
	return c.violations
}

func (c *checker) report(rule Rule, format string, args ...any) {
	c.violations = append(c.violations, Violation{Rule: rule, Text: fmt.Sprintf(format, args...)})
}
