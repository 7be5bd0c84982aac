package kv_test

import (
	"fmt"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestALeapRaisesRevisionsAndKeepsThePastReadable(t *testing.T) {
	kvtest.EachEngine(t, func(t *testing.T, engine kvtest.Engine) {
		store := engine(t)
		db, key := kvtest.Open(t, store, kv.Options{}), kv.Meta.Key("a")
		revisions := []int64{kvtest.Put(t, db, key, "0")}
		changes, err := db.Subscribe(revisions[0], key)
		testkit.Must(t, err)
		defer changes.Close()
		for i, other := range []int64{1 << 40, 5, 1 << 50} {
			testkit.Must(t, db.LeapPast(t.Context(), other))
			next := kvtest.Put(t, db, key, fmt.Sprint(i+1))
			if next <= max(other, revisions[i]) {
				t.Errorf("the revision is %d after a leap past %d, and was %d", next, other, revisions[i])
			}
			revisions = append(revisions, next)
		}
		events, _, err := changes.Take(t.Context())
		if err != nil || len(events) != 3 || events[2].Revision != revisions[3] || events[2].Old.Revision != revisions[2] {
			t.Errorf("the events are %+v (%v), want those at %v", events, err, revisions[1:])
		}
		// A second handle is another replica, or the next start.
		for _, reader := range []*kv.DB{db, kvtest.Open(t, store, kv.Options{})} {
			for i, revision := range revisions {
				page, err := reader.Read(t.Context()).Page(key, kv.PageOptions{Revision: revision})
				testkit.Must(t, err)
				if got := page.Entries[0]; string(got.Value) != fmt.Sprint(i) || got.Revision != revision {
					t.Errorf("at %d the key has %q from %d", revision, got.Value, got.Revision)
				}
			}
		}
	})
}
