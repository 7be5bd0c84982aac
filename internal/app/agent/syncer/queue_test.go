package syncer

import (
	"slices"
	"strings"
	"testing"
)

func TestConsumersTakeTurnsAndChangesComeFirst(t *testing.T) {
	q := newQueue()
	defer q.shutDown()
	add := func(p priority, names ...string) {
		for _, name := range names {
			q.add(task{Ref: Ref{Cluster: name[:1], Name: name}}, p)
		}
	}
	add(background, "c1", "c2", "a4")
	add(urgent, "a1", "a2", "a3", "a1", "b1", "c2")
	add(background, "b1")

	want := strings.Fields("a1 b1 c2 a2 a3 c1 a4")
	var got []string
	for len(got) < len(want) {
		q.process(func(t task) { got = append(got, t.Name) })
	}
	if !slices.Equal(got, want) || len(q.waiting) > 0 {
		t.Errorf("got %v, want %v, and %d are left", got, want, len(q.waiting))
	}
}

func TestAStuckConsumerHoldsOneWorker(t *testing.T) {
	q := newQueue()
	defer q.shutDown()
	q.add(task{Ref: Ref{Cluster: "stuck", Name: "1"}}, urgent)
	q.process(func(task) {
		q.add(task{Ref: Ref{Cluster: "stuck", Name: "2"}}, urgent)
		q.add(task{Ref: Ref{Cluster: "other"}}, background)
		q.process(func(second task) {
			if second.Cluster != "other" {
				t.Errorf("a second worker got %v", second.Ref)
			}
		})
	})
}
