package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"syscall"
	"time"

	"github.com/coppice-dev/coppice/test/faults/internal/history"
)

const (
	red  = "red"
	blue = "blue"
)

// client makes one request at a time, and records it.
type client struct {
	*run
	dice
	id int
	// known has the revisions at which it last saw objects.
	known map[history.Key]int64
}

func (r *run) newClient() *client {
	id := int(r.clients.Add(1))
	return &client{run: r, dice: newDice(r.record.Seed, id), id: id, known: map[history.Key]int64{}}
}

// work keeps to one server while that is up, so that a paused one does not hold up all clients.
func (c *client) work(ctx context.Context) {
	for e := c.reach(ctx, c.id); e != nil; e = c.reach(ctx, c.id) {
		if c.oneIn(8) {
			c.list(e, c.anyList())
		} else {
			c.call(e, c.anyCall())
		}
	}
}

// anyKey chooses among a few names, which change as the run goes on. So clients
// collide, and yet no object has so many open outcomes that the search for an order is slow.
func (c *client) anyKey() history.Key {
	name := fmt.Sprint("n", int(c.generation.Load())+c.IntN(2))
	return history.Key{Resource: pick(c.dice, resources...), Workspace: pick(c.dice, c.workspaces...), Name: name}
}

func (c *client) anyCall() *history.Call {
	call := &history.Call{Key: c.anyKey()}
	call.Verb = pick(c.dice, history.Get, history.Get, history.Create, history.Create,
		history.Update, history.Update, history.Update, history.Delete)
	if call.Verb == history.Create || call.Verb == history.Update {
		call.Value = c.newValue(pick(c.dice, red, blue))
	}
	if (call.Verb == history.Update || call.Verb == history.Delete) && c.oneIn(2) {
		call.If = c.known[call.Key]
	}
	return call
}

func (c *client) anyScope() history.Scope {
	scope := history.Scope{
		Resource: pick(c.dice, resources...), Workspace: pick(c.dice, c.workspaces...), Colour: pick(c.dice, "", "", red),
	}
	if scope.Resource != widgets && c.oneIn(2) {
		scope.Workspace = ""
	}
	return scope
}

func (c *client) anyList() *history.List {
	list := &history.List{Scope: c.anyScope()}
	if c.oneIn(2) {
		list.Limit = 1 + c.IntN(2) + int(c.generation.Load())/2
	}
	switch recent := max(c.began, c.latest.Load()-c.Int64N(20)); c.IntN(4) {
	case 0:
		list.Exactly = recent
	case 1:
		list.AtLeast = recent
	}
	return list
}

func (c *client) requestFor(call *history.Call) request {
	path := collection(call.Key.Resource, call.Key.Workspace)
	r := request{method: http.MethodGet, path: path + "/" + call.Key.Name, protobuf: c.oneIn(2)}
	switch call.Verb {
	case history.Create:
		r.method, r.path = http.MethodPost, path
	case history.Update:
		// A custom resource cannot be replaced without a revision.
		r.method = pick(c.dice, http.MethodPut, http.MethodPatch)
		if call.If == 0 && call.Key.Resource != configMaps {
			r.method = http.MethodPatch
		}
	case history.Delete:
		r.method = http.MethodDelete
		if call.If != 0 {
			r.body = fmt.Appendf(nil, `{"preconditions": {"resourceVersion": "%d"}}`, call.If)
		}
	}
	if call.Value != "" {
		r.body = manifestOf(c.t, call.Key.Resource, call.Key.Name, call.Value, call.If)
	}
	return r
}

func (c *client) call(e *endpoint, call *history.Call) {
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	if c.oneIn(40) { // hang up in the middle
		defer time.AfterFunc(time.Duration(c.IntN(5000))*time.Microsecond, cancel).Stop()
	}
	r := c.requestFor(call)
	call.Client, call.Start = c.id, c.now()
	code, answer, err := e.send(ctx, r)
	call.End = c.now()
	if errors.Is(err, syscall.ECONNREFUSED) {
		return // it was never sent
	}
	if c.answered(r, code, answer, err, http.StatusCreated, http.StatusNotFound, http.StatusConflict) ||
		code == http.StatusTooManyRequests {
		call.Code = code
	}
	switch {
	case !call.Succeeded():
	case call.Verb == history.Delete:
		call.Answer.UID = string(answer.Details.UID)
	default:
		call.Answer = answer.object(call.Key.Resource)
		c.known[call.Key] = call.Answer.Revision
		if call.Verb != history.Get {
			c.latest.Store(call.Answer.Revision)
			c.written.Add(1)
		}
	}
	c.note(func(h *history.History) { h.Calls = append(h.Calls, call) })
}

// answered reports whether the code is 200 or one of the others. Anything else must be a plain outage:
// a fault is no reason to refuse a user, nor to lose a resource.
func (c *client) answered(r request, code int, answer *document, err error, others ...int) bool {
	switch {
	case errors.Is(err, errGarbled):
		c.t.Errorf("%s %s: %v", r.method, r.path, err)
	case err != nil, code == http.StatusServiceUnavailable, code == http.StatusGatewayTimeout, code == http.StatusTooManyRequests:
	case code == http.StatusOK, slices.Contains(others, code) && (code != http.StatusNotFound || answer.Details.Name != ""):
		return true
	default:
		c.t.Errorf("%s %s at %v: %d %s", r.method, r.path, c.now(), code, answer.Message)
	}
	return false
}

func (c *client) read(scope history.Scope, query url.Values) request {
	if scope.Colour != "" {
		query.Set("labelSelector", colour+"="+scope.Colour)
	}
	return request{method: http.MethodGet, path: collection(scope.Resource, scope.Workspace) + "?" + query.Encode(), protobuf: c.oneIn(2)}
}

// list records the list if it gets all its pages. It returns the last code, which is zero after an outage.
func (c *client) list(e *endpoint, list *history.List) int {
	query := url.Values{"limit": {fmt.Sprint(list.Limit)}}
	if list.Exactly != 0 {
		query["resourceVersion"], query["resourceVersionMatch"] = []string{fmt.Sprint(list.Exactly)}, []string{"Exact"}
	} else if list.AtLeast != 0 {
		query["resourceVersion"], query["resourceVersionMatch"] = []string{fmt.Sprint(list.AtLeast)}, []string{"NotOlderThan"}
	}
	list.Client, list.Start = c.id, c.now()
	for {
		r := c.read(list.Scope, query)
		code, answer, err := e.send(c.t.Context(), r)
		if !c.answered(r, code, answer, err, http.StatusGone) {
			return 0
		}
		if code == http.StatusGone {
			return code
		}
		if len(list.Pages) == 0 {
			list.End = c.now()
		}
		page := history.Page{Revision: answer.revision()}
		for _, item := range answer.Items {
			if item.ours() {
				page.Items = append(page.Items, item.object(list.Scope.Resource))
			}
		}
		list.Pages = append(list.Pages, page)
		if answer.Metadata.Continue == "" {
			c.note(func(h *history.History) { h.Lists = append(h.Lists, list) })
			return code
		}
		query = url.Values{"limit": query["limit"], "continue": {answer.Metadata.Continue}}
	}
}
