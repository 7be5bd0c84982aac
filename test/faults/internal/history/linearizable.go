package history

import (
	"fmt"
	"net/http"
	"time"

	"github.com/anishathalye/porcupine"
)

// searchTime bounds the search for one object's order. Running out of it is a failure, not a pass.
const searchTime = time.Minute

// register is the state of one object. Its value is empty while there is none.
type register struct {
	value Value
	// revision is that of the value, or zero if nobody has seen it. highest is the last one that anybody has.
	revision, highest int64
}

// step is one operation on a register.
type step interface {
	fmt.Stringer
	// take returns the next state, and false if the operation's answer cannot have come from this one.
	take(register) (register, bool)
}

// An unanswered call does what it would do in that state. If it never happened, it can be put last, where that does no harm.
func (c *Call) take(r register) (register, bool) {
	refusal := 0
	switch {
	case c.Verb != Create && r.value == "":
		refusal = http.StatusNotFound
	case c.Verb == Create && r.value != "", c.If != 0 && c.If != r.revision:
		refusal = http.StatusConflict
	}
	switch {
	case refusal != 0:
		return r, c.Code == refusal || c.Code == Unknown
	case c.Verb == Get:
		return r, c.Answer.Value == r.value && c.Answer.Revision == r.revision
	case c.Verb == Delete:
		return register{highest: r.highest}, c.Succeeded() || c.Code == Unknown
	case c.Code == Unknown:
		return register{value: c.Value, highest: r.highest}, true
	}
	return register{c.Value, c.Answer.Revision, c.Answer.Revision}, c.Succeeded() &&
		c.Answer.Value == c.Value && c.Answer.Revision > r.highest
}

// listed is what a current list says of one object.
type listed struct {
	scope Scope
	item  Object
}

func (l listed) String() string { return fmt.Sprintf("list %v: %q", l.scope, l.item.Value) }

func (l listed) take(r register) (register, bool) {
	if !l.scope.selects(r.value) {
		return r, l.item.Value == ""
	}
	return r, l.item.Value == r.value && l.item.Revision == r.revision
}

var model = porcupine.Model{
	Init: func() any { return register{} },
	Step: func(state, input, _ any) (bool, any) {
		next, possible := input.(step).take(state.(register))
		return possible, next
	},
	DescribeOperation: func(input, _ any) string { return input.(step).String() },
}

func (c *checker) checkLinearizable() {
	for key, operations := range c.operations() {
		result := porcupine.CheckOperationsTimeout(model, operations, searchTime)
		if result == porcupine.Ok {
			continue
		}
		c.violations = append(c.violations, Violation{
			Rule: Linearizable,
			Text: fmt.Sprintf("no order was found for the %d operations on %v (%s)", len(operations), key, result),
			Draw: func(path string) error {
				_, orders := porcupine.CheckOperationsVerbose(model, operations, searchTime)
				return porcupine.VisualizePath(model, orders, path)
			},
		})
	}
}

// operations splits the history by object. It is linearizable if each part is.
func (c *checker) operations() map[Key][]porcupine.Operation {
	const never = 1000 * time.Hour
	all := map[Key][]porcupine.Operation{}
	add := func(key Key, client int, span Span, input step) {
		all[key] = append(all[key], porcupine.Operation{ClientId: client, Input: input, Call: int64(span.Start), Return: int64(span.End)})
	}
	for _, recorded := range c.Calls {
		call := *recorded
		if call.Code == http.StatusTooManyRequests || (call.Code == Unknown && call.Verb == Get) {
			continue
		}
		if call.Code == Unknown {
			call.End = never
			if made, sighted := c.sightings[call.Value]; sighted {
				call.Code, call.Answer = http.StatusOK, made
			}
		}
		add(call.Key, call.Client, call.Span, &call)
	}
	for _, list := range c.Lists {
		if !list.current() {
			continue
		}
		objects := list.Objects()
		for key := range c.changes {
			if list.Scope.covers(key) {
				add(key, list.Client, list.Span, listed{list.Scope, objects[key]})
			}
		}
	}
	return all
}
