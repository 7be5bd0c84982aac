package kv_test

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// churn makes enough changes for several segments, and enough revisions for several steps back.
func churn(t *testing.T, db *kv.DB) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 2400 {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			tx.Put(kv.Indexes.Key("count"), []byte(strconv.Itoa(i)))
			for range random.IntN(10) {
				key := kv.Indexes.Key([]string{"a", "a1", "b"}[random.IntN(3)], strconv.Itoa(random.IntN(80)))
				if random.IntN(3) == 0 {
					tx.Delete(key)
				} else {
					tx.Put(key, []byte(strings.Repeat(strconv.Itoa(i), 1+random.IntN(400))))
				}
			}
			return nil
		})
		kit.Must(t, err)
	}
}

func subscribe(t *testing.T, db *kv.DB, after int64, ranges ...kv.Range) *kv.Subscription {
	t.Helper()
	changes, err := db.Subscribe(after, ranges...)
	kit.Must(t, err)
	t.Cleanup(changes.Close)
	return changes
}

func TestReplayedEventsAreTheLiveOnes(t *testing.T) {
	t.Parallel()
	kvtest.EachStore(t, func(t *testing.T, start kvtest.Engine) {
		t.Parallel()
		engine := start(t)
		db := kvtest.Open(t, engine, kv.Options{})
		ranges := []kv.Range{kv.Indexes.In("a"), kv.Indexes.Key("a", "7"), kv.Indexes.Key("b", "1")}
		first := db.Revision()
		live := subscribe(t, db, first, ranges...)
		churn(t, db)
		last := db.Revision()
		all := takeThrough(t, live, last)
		same := func(a, b *kv.Event) bool {
			return a.Key == b.Key && a.Revision == b.Revision && reflect.DeepEqual(a.Old, b.Old) && reflect.DeepEqual(a.New, b.New)
		}
		for name, db := range map[string]*kv.DB{"the same": db, "a later": kvtest.Open(t, engine, kv.Options{})} {
			for _, after := range []int64{last - 50, first, first + 500} {
				want := slices.DeleteFunc(slices.Clone(all), func(event *kv.Event) bool { return event.Revision <= after })
				got := takeThrough(t, subscribe(t, db, after, ranges...), last)
				if len(want) < 50 || !slices.EqualFunc(got, want, same) {
					t.Errorf("in %s process, %d events after %d differ from the %d live ones", name, len(got), after, len(want))
				}
			}
		}
	})
}

func TestALaterProcessResumesFromTheCompactionAndNoEarlier(t *testing.T) {
	t.Parallel()
	kvtest.EachStore(t, func(t *testing.T, start kvtest.Engine) {
		engine := start(t)
		db, key := kvtest.Open(t, engine, kv.Options{}), kv.Indexes.Key("a")
		var revisions []int64
		for i := range 10 {
			revisions = append(revisions, kvtest.Put(t, db, key, strconv.Itoa(i)))
		}
		kit.Must(t, db.Compact(t.Context(), revisions[4]))
		if _, local := engine.(kv.LocalEngine); !local {
			kvtest.PutRaw(t, engine, "/another/program", "") // so that etcd's last revision is not the store's
		}

		later := kvtest.Open(t, engine, kv.Options{})
		_, _, err := subscribe(t, later, revisions[3], key).Take(t.Context())
		wantError(t, err, kv.ErrCompacted)
		events := takeThrough(t, subscribe(t, later, revisions[4], key), revisions[9])
		if len(events) != 5 || string(events[0].Old.Value) != "4" {
			t.Errorf("resuming from the compaction gave %d events", len(events))
		}
	})
}

// watchCounter counts the watches that are opened on an engine.
type watchCounter struct {
	kv.LocalEngine
	watches atomic.Int64
}

func (e *watchCounter) Watch(ctx context.Context, prefix string, from int64, apply func([]kv.Change)) error {
	e.watches.Add(1)
	return e.LocalEngine.Watch(ctx, prefix, from, apply)
}

func TestThoseWhoResumeShareOnePass(t *testing.T) {
	t.Parallel()
	engine := &watchCounter{LocalEngine: kvtest.Embedded(t).(kv.LocalEngine)}
	db := kvtest.Open(t, engine.LocalEngine, kv.Options{})
	first := db.Revision()
	churn(t, db)

	later := kvtest.Open(t, engine, kv.Options{})
	var clients sync.WaitGroup
	for after := db.Revision(); after >= first; after-- {
		changes := subscribe(t, later, after, kv.Indexes.In("b"))
		clients.Go(func() {
			if err := changes.AwaitHistory(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	if watches := engine.watches.Load(); watches > 3 {
		t.Errorf("the engine has had %d watches, and not the broadcaster's and two steps back", watches)
	}
}
