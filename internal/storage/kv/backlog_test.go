package kv_test

import (
	"fmt"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// No one of the stuck subscribers is 32 MiB behind, but together they hold 160 MiB.
func TestStuckSubscribersShareOneBound(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	subscribe := func(within kv.Range) (*kv.Subscription, *bool) {
		changes, err := db.Subscribe(db.Revision(), within)
		kit.Must(t, err)
		t.Cleanup(changes.Close)
		interrupted := new(bool)
		changes.OnOverrun(func() { *interrupted = true })
		return changes, interrupted
	}
	healthy, _ := subscribe(kv.Indexes)
	var interrupted []*bool
	for i := range 8 {
		key := kv.Indexes.Key(fmt.Sprint(i))
		stuck, flag := subscribe(key)
		interrupted = append(interrupted, flag)
		for range 20 {
			subscribe(key) // the same events, which count once
		}
		for range 10 {
			kvtest.Put(t, db, key, strings.Repeat("x", 1<<20))
			<-healthy.Ready()
			if events, _, err := healthy.Take(t.Context()); err != nil || len(events) != 1 {
				t.Fatalf("the healthy subscriber got %d events and %v", len(events), err)
			}
		}
		// What it has taken, and not finished with, counts too.
		_, _, err := stuck.Take(t.Context())
		kit.Must(t, err)
	}
	if !*interrupted[0] || *interrupted[3] || *interrupted[7] {
		t.Errorf("want only the furthest behind interrupted: the first %t, the fourth %t, the last %t",
			*interrupted[0], *interrupted[3], *interrupted[7])
	}
}
