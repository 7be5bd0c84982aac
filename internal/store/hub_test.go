package store_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/store/storetest"
	kit "github.com/coppice-dev/coppice/internal/testkit"
)

func TestSubscriptionResumesExactlyOrRefuses(t *testing.T) {
	t.Parallel()
	storetest.EachStore(t, func(t *testing.T, engine storetest.Engine) {
		db, mine := storetest.Open(t, engine(t), store.Options{HistoryBytes: 1 << 10}), store.Indexes.In("a")
		var revisions []int64
		for i := range 30 {
			revisions = append(revisions, storetest.Put(t, db, mine.Key(strconv.Itoa(i)), ""))
			storetest.Put(t, db, store.Indexes.Key("a1", "neighbour"), "")
		}
		_, err := db.Subscribe(revisions[0], mine)
		wantError(t, err, store.ErrCompacted)

		changes, err := db.Subscribe(revisions[26], mine)
		kit.Must(t, err)
		defer changes.Close()
		var keys []string
		for _, event := range takeThrough(t, changes, storetest.Put(t, db, mine.Key("live"), "")) {
			keys = append(keys, mine.Split(event.Key)[0])
		}
		if got := strings.Join(keys, " "); got != "27 28 29 live" {
			t.Errorf("resuming after 26 gave %s", got)
		}
	})
}

func takeThrough(t *testing.T, changes *store.Subscription, revision int64) (all []*store.Event) {
	t.Helper()
	for through := int64(0); through < revision; {
		<-changes.Ready()
		var events []*store.Event
		var err error
		events, through, err = changes.Take(t.Context())
		kit.Must(t, err)
		if all = append(all, events...); len(all) > 0 && all[len(all)-1].Revision > through {
			t.Fatalf("an event of revision %d came in a batch through %d", all[len(all)-1].Revision, through)
		}
	}
	return all
}

func TestReplayedEventsAreTheLiveOnes(t *testing.T) {
	t.Parallel()
	storetest.EachStore(t, func(t *testing.T, engine storetest.Engine) {
		db, random := storetest.Open(t, engine(t), store.Options{}), rand.New(rand.NewPCG(1, 1))
		start := db.Revision()
		live, err := db.Subscribe(start, store.Indexes.In("a"))
		kit.Must(t, err)
		defer live.Close()
		for i := range 40 {
			_, err := db.Update(t.Context(), func(tx *store.Tx) error {
				tx.Put(store.Indexes.Key("a", "count"), []byte(strconv.Itoa(i)))
				for range random.IntN(100) {
					if key := store.Indexes.Key([]string{"a", "b"}[random.IntN(2)], strconv.Itoa(random.IntN(80))); random.IntN(3) == 0 {
						tx.Delete(key)
					} else {
						tx.Put(key, []byte(strings.Repeat(strconv.Itoa(i), 1+random.IntN(2000))))
					}
				}
				return nil
			})
			kit.Must(t, err)
		}
		late, err := db.Subscribe(start, store.Indexes.In("a"))
		kit.Must(t, err)
		defer late.Close()
		want, got := takeThrough(t, live, db.Revision()), takeThrough(t, late, db.Revision())
		same := func(a, b *store.Event) bool {
			return a.Key == b.Key && a.Revision == b.Revision && reflect.DeepEqual(a.Old, b.Old) && reflect.DeepEqual(a.New, b.New)
		}
		if len(want) < 400 || !slices.EqualFunc(got, want, same) {
			t.Errorf("%d replayed events differ from the %d live ones", len(got), len(want))
		}
	})
}

func TestNoEventComesBeforeItsWriteCanBeRead(t *testing.T) {
	t.Parallel()
	// This widens etcd's gap between the two: a revision is readable only at the third time of asking.
	engine := storetest.Embedded(t)
	var asked, readable atomic.Int64
	actual := engine.LocalRevision
	engine.LocalRevision = func() int64 {
		if asked.Add(1)%3 == 0 {
			readable.Store(actual())
		}
		return readable.Load()
	}
	db := storetest.Open(t, engine, store.Options{})
	var seen atomic.Int32
	cancel, err := db.OnChange(db.Revision(), []store.Range{store.Indexes}, func(event *store.Event) {
		if seen.Add(1); event.Revision > readable.Load() {
			t.Errorf("the event of revision %d came while reads were at %d", event.Revision, readable.Load())
		}
	})
	kit.Must(t, err)
	defer cancel()
	for range 10 {
		storetest.Put(t, db, store.Indexes.Key("k"), "")
	}
	if seen.Load() != 10 {
		t.Errorf("10 writes gave %d events", seen.Load())
	}
}

func TestSlowSubscriberIsDroppedAndBlocksNobody(t *testing.T) {
	t.Parallel()
	db := storetest.Open(t, storetest.Embedded(t), store.Options{})
	changes, err := db.Subscribe(db.Revision(), store.Indexes)
	kit.Must(t, err)
	defer changes.Close()
	for range 20 {
		storetest.Put(t, db, store.Indexes.Key("large"), strings.Repeat("x", 1<<20))
	}
	_, _, err = changes.Take(t.Context())
	wantError(t, err, store.ErrTooSlow)
}

func TestGrowthStopsBeforeTheQuota(t *testing.T) {
	t.Parallel()
	const quota = 8 << 20
	engine := storetest.EmbeddedWithQuota(t, quota)
	db := storetest.Open(t, engine, store.Options{})
	grow := func(key store.Key) error {
		_, err := db.Update(t.Context(), func(tx *store.Tx) error {
			tx.Grows()
			tx.Put(key, make([]byte, 64<<10))
			return nil
		})
		return err
	}
	written := 0
	for ; ; written++ {
		if err := grow(store.Indexes.Key(strconv.Itoa(written))); err != nil {
			wantError(t, err, store.ErrFull)
			kit.Contains(t, err.Error(), "80% of etcd's quota of 8 MiB")
			break
		}
	}
	if stored := written << 16; stored < quota/2 || stored > quota*85/100 {
		t.Fatalf("growth stopped after %d bytes of %d", stored, quota)
	}
	storetest.Put(t, db, store.Meta.Key("deletion mark"), "still possible")
	for i := range written {
		_, err := db.Update(t.Context(), func(tx *store.Tx) error {
			tx.Delete(store.Indexes.Key(strconv.Itoa(i)))
			return nil
		})
		kit.Must(t, err)
	}
	kit.Eventually(t, func() error { return grow(store.Indexes.Key("again")) })
}

func TestPausedLeaderCannotWrite(t *testing.T) {
	t.Parallel()
	engine := storetest.External(t)
	first, second := storetest.Open(t, engine, store.Options{}), storetest.Open(t, engine, store.Options{})
	campaign := func(db *store.DB) (terms chan store.Term, resign func()) {
		ctx, cancel := context.WithCancel(t.Context())
		terms, done := make(chan store.Term, 1), make(chan struct{})
		go func() {
			defer close(done)
			db.Lead(ctx, func(ctx context.Context, term store.Term) {
				terms <- term
				<-ctx.Done()
			})
		}()
		return terms, func() { cancel(); <-done }
	}
	write := func(db *store.DB, term store.Term) error {
		_, err := db.Update(t.Context(), func(tx *store.Tx) error {
			tx.Put(store.Meta.Key("work"), fmt.Append(nil, term))
			return term.Guard(tx)
		})
		return err
	}
	terms, resign := campaign(first)
	old := <-terms
	kit.Must(t, write(first, old))

	terms, resignSecond := campaign(second)
	defer resignSecond()
	resign()
	successor := <-terms
	if err := write(first, old); !errors.Is(err, store.ErrDeposed) {
		t.Errorf("the old leader's write gave %v", err)
	}
	kit.Must(t, write(second, successor))
}
