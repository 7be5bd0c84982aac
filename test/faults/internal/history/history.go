// Package history checks what concurrent clients were told. It knows the server only by its answers.
//
// Each write carries a value of its own, so any sighting of a value names the write that made it.
// A write whose answer was lost may take effect at any later time, or never.
package history

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"
)

// History is the record of one run.
type History struct {
	Seed    uint64
	Calls   []*Call
	Lists   []*List
	Watches []*Watch
	// Faults are for the reader: no check depends on them.
	Faults []Fault
}

// Span is from before a request was sent until after its answer came, on one clock.
type Span struct{ Start, End time.Duration }

// Fault is something that was done to a server.
type Fault struct {
	Span
	What string
}

// Key names an object.
type Key struct{ Resource, Workspace, Name string }

func (k Key) String() string { return k.Resource + "/" + k.Workspace + "/" + k.Name }

// Value is an object's content: its colour, a hyphen, and a number that no other write has.
type Value string

// Colour is also in a label, for selectors.
func (v Value) Colour() string {
	colour, _, _ := strings.Cut(string(v), "-")
	return colour
}

// Object is one version of an object, as a client saw it.
type Object struct {
	Key
	UID      string `json:",omitempty"`
	Value    Value  `json:",omitempty"`
	Revision int64  `json:",omitempty"`
}

func (o Object) String() string { return fmt.Sprintf("%s=%s@%d", o.Key, o.Value, o.Revision) }

// Verb is what a Call does.
type Verb string

// The verbs. A patch counts as an update.
const (
	Get    Verb = "get"
	Create Verb = "create"
	Update Verb = "update"
	Delete Verb = "delete"
)

// Unknown is the code of a Call that got no answer, or one that leaves the outcome open.
const Unknown = 0

// Call is a request for one object.
type Call struct {
	Span
	Client int
	Verb   Verb
	Key    Key
	Value  Value `json:",omitempty"`
	// If is the revision that the object must have, or zero for any.
	If   int64 `json:",omitempty"`
	Code int
	// Answer is set on success. That of a delete has only a UID.
	Answer Object `json:",omitzero"`
}

// Succeeded reports whether the server said so.
func (c *Call) Succeeded() bool { return c.Code == http.StatusOK || c.Code == http.StatusCreated }

func (c *Call) String() string {
	return fmt.Sprintf("%s %s %s (if %d) at %v: %d @%d", c.Verb, c.Key, c.Value, c.If, c.Start, c.Code, c.Answer.Revision)
}

// Scope is what a list or a watch asks for. An empty workspace or colour means all.
type Scope struct{ Resource, Workspace, Colour string }

func (s Scope) covers(key Key) bool {
	return key.Resource == s.Resource && (s.Workspace == "" || key.Workspace == s.Workspace)
}

func (s Scope) selects(value Value) bool {
	return value != "" && (s.Colour == "" || value.Colour() == s.Colour)
}

// List is a whole list, or the initial events of a watch. Its span is that of the first page.
type List struct {
	Span
	Client int
	Scope  Scope
	// Exactly and AtLeast are the revision asked for. Without either the list must be current.
	Exactly, AtLeast int64 `json:",omitempty"`
	Limit            int   `json:",omitempty"`
	Pages            []Page
}

// Page is one answer to a list.
type Page struct {
	Revision int64
	Items    []Object
}

// Revision is that of the first page.
func (l *List) Revision() int64 { return l.Pages[0].Revision }

func (l *List) current() bool { return l.Exactly == 0 && l.AtLeast == 0 }

// Objects returns those of all pages.
func (l *List) Objects() map[Key]Object {
	objects := map[Key]Object{}
	for _, page := range l.Pages {
		for _, item := range page.Items {
			objects[item.Key] = item
		}
	}
	return objects
}

// Watch follows on from a list, over as many connections as it takes, until it gets 410.
type Watch struct {
	From *List
	Legs []*Leg
}

// Leg is one connection. It resumes at the last event of those before it.
type Leg struct {
	Server  int
	Events  []Event
	Expired bool `json:",omitempty"`
}

// Event is one of a watch. A bookmark has only a revision.
type Event struct {
	Type EventType
	Object
}

func (e Event) String() string { return fmt.Sprint(e.Type, " ", e.Object) }

// EventType is as on the wire.
type EventType string

// The types of event.
const (
	Added    EventType = "ADDED"
	Modified EventType = "MODIFIED"
	Deleted  EventType = "DELETED"
	Bookmark EventType = "BOOKMARK"
)

// Save writes the history as JSON.
func (h *History) Save(path string) error {
	content, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o600)
}

// Load reads what Save wrote.
func Load(path string) (*History, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	h := &History{}
	if err := json.Unmarshal(content, h); err != nil {
		return nil, fmt.Errorf("%s is not a history: %w", path, err)
	}
	return h, nil
}
