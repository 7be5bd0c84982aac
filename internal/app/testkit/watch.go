package testkit

import (
	"encoding/json"
	"io"
	"net/http"
	"time"
)

// Watch is an open watch.
type Watch struct {
	client *Client
	events chan *Event
}

// Event is one event of a watch. Its Response holds the object.
type Event struct {
	Type string
	*Response
}

// Watch opens a watch, whose path must include the query. It is closed when the test ends.
func (c *Client) Watch(path string) *Watch {
	c.T.Helper()
	answer, err := c.send(http.MethodGet, path, "", nil) //nolint:bodyclose // The goroutine closes it.
	if err != nil {
		c.T.Fatalf("watching %s: %v", path, err)
	}
	if answer.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(answer.Body)
		c.T.Fatalf("watching %s: %d %s", path, answer.StatusCode, body)
	}
	w := &Watch{c, make(chan *Event)}
	go func() {
		defer close(w.events)
		defer func() { _ = answer.Body.Close() }()
		for decoder := json.NewDecoder(answer.Body); ; {
			var event struct {
				Type   string          `json:"type"`
				Object json.RawMessage `json:"object"`
			}
			if decoder.Decode(&event) != nil {
				return
			}
			select {
			case w.events <- &Event{
				event.Type, &Response{t: c.T, request: event.Type + " on " + path, Code: http.StatusOK, Body: event.Object},
			}:
			case <-c.T.Context().Done():
				return
			}
		}
	}()
	return w
}

// Next returns the next event, or nil if the watch has ended.
func (w *Watch) Next() *Event {
	w.client.T.Helper()
	select {
	case event := <-w.events:
		return event
	case <-time.After(Patience):
		w.client.T.Fatal("the watch neither sent an event nor ended")
		return nil
	}
}

// Want demands that the next event has this type, for an object of this name.
func (w *Watch) Want(eventType, name string) *Event {
	w.client.T.Helper()
	event := w.Next()
	if event == nil || event.Type != eventType || event.Field(".metadata.name") != name {
		w.client.T.Fatalf("want %s of %q, got %v", eventType, name, event)
	}
	return event
}

// Drain waits for the end of the watch, and returns the events before it.
func (w *Watch) Drain() (events []*Event) {
	w.client.T.Helper()
	for event := w.Next(); event != nil; event = w.Next() {
		events = append(events, event)
	}
	return events
}
