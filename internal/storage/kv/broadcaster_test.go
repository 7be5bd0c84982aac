package kv_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestSubscriptionResumesExactlyOrRefuses(t *testing.T) {
	t.Parallel()
	kvtest.EachStore(t, func(t *testing.T, engine kvtest.Engine) {
		db, mine := kvtest.Open(t, engine(t), kv.Options{}), kv.Indexes.In("a")
		var revisions []int64
		for i := range 30 {
			revisions = append(revisions, kvtest.Put(t, db, mine.Key(strconv.Itoa(i)), ""))
			kvtest.Put(t, db, kv.Indexes.Key("a1", "neighbour"), "")
		}
		kit.Must(t, db.Compact(t.Context(), revisions[10]))
		_, err := db.Subscribe(revisions[9], mine)
		wantError(t, err, kv.ErrCompacted)

		changes, err := db.Subscribe(revisions[26], mine)
		kit.Must(t, err)
		defer changes.Close()
		var keys []string
		for _, event := range takeThrough(t, changes, kvtest.Put(t, db, mine.Key("live"), "")) {
			keys = append(keys, mine.Split(event.Key)[0])
		}
		if got := strings.Join(keys, " "); got != "27 28 29 live" {
			t.Errorf("resuming after 26 gave %s", got)
		}
	})
}

func takeThrough(t *testing.T, changes *kv.Subscription, revision int64) (all []*kv.Event) {
	t.Helper()
	for through := int64(0); through < revision; {
		<-changes.Ready()
		var events []*kv.Event
		var err error
		events, through, err = changes.Take(t.Context())
		kit.Must(t, err)
		all = append(all, events...)
		if len(all) > 0 && all[len(all)-1].Revision > through {
			t.Fatalf("an event of revision %d came in a batch through %d", all[len(all)-1].Revision, through)
		}
	}
	return all
}

// laggingEngine widens etcd's gap between an event and its write: a revision is readable only at the third time of asking.
type laggingEngine struct {
	kv.LocalEngine
	asked, readable atomic.Int64
}

func (e *laggingEngine) Revision() int64 {
	if e.asked.Add(1)%3 == 0 {
		e.readable.Store(e.LocalEngine.Revision())
	}
	return e.readable.Load()
}

func TestNoEventComesBeforeItsWriteCanBeRead(t *testing.T) {
	t.Parallel()
	engine := &laggingEngine{LocalEngine: kvtest.Embedded(t).(kv.LocalEngine)}
	db := kvtest.Open(t, engine, kv.Options{})
	var seen atomic.Int32
	cancel, err := db.OnChange(db.Revision(), []kv.Range{kv.Indexes}, func(event *kv.Event) {
		seen.Add(1)
		if event.Revision > engine.readable.Load() {
			t.Errorf("the event of revision %d came while reads were at %d", event.Revision, engine.readable.Load())
		}
	})
	kit.Must(t, err)
	defer cancel()
	for range 10 {
		kvtest.Put(t, db, kv.Indexes.Key("k"), "")
	}
	if seen.Load() != 10 {
		t.Errorf("10 writes gave %d events", seen.Load())
	}
}

func TestSlowSubscriberIsDroppedAndBlocksNobody(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	changes, err := db.Subscribe(db.Revision(), kv.Indexes)
	kit.Must(t, err)
	defer changes.Close()
	for range 20 {
		kvtest.Put(t, db, kv.Indexes.Key("large"), strings.Repeat("x", 1<<20))
	}
	_, _, err = changes.Take(t.Context())
	wantError(t, err, kv.ErrTooSlow)
}

func TestGrowthStopsBeforeTheQuota(t *testing.T) {
	t.Parallel()
	const quota = 8 << 20
	engine := kvtest.EmbeddedWithQuota(t, quota)
	db := kvtest.Open(t, engine, kv.Options{})
	grow := func(key kv.Key) error {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			tx.Grows()
			tx.Put(key, make([]byte, 64<<10))
			return nil
		})
		return err
	}
	written := 0
	for ; ; written++ {
		if err := grow(kv.Indexes.Key(strconv.Itoa(written))); err != nil {
			wantError(t, err, kv.ErrFull)
			kit.Contains(t, err.Error(), "80% of etcd's quota of 8 MiB")
			break
		}
	}
	if stored := written << 16; stored < quota/2 || stored > quota*85/100 {
		t.Fatalf("growth stopped after %d bytes of %d", stored, quota)
	}
	kvtest.Put(t, db, kv.Meta.Key("deletion mark"), "still possible")
	for i := range written {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			tx.Delete(kv.Indexes.Key(strconv.Itoa(i)))
			return nil
		})
		kit.Must(t, err)
	}
	kit.Eventually(t, func() error { return grow(kv.Indexes.Key("again")) })
}

func TestPausedLeaderCannotWrite(t *testing.T) {
	t.Parallel()
	engine := kvtest.External(t)
	first, second := kvtest.Open(t, engine, kv.Options{}), kvtest.Open(t, engine, kv.Options{})
	campaign := func(db *kv.DB) (terms chan kv.Term, resign func()) {
		ctx, cancel := context.WithCancel(t.Context())
		terms, done := make(chan kv.Term, 1), make(chan struct{})
		go func() {
			defer close(done)
			db.Lead(ctx, func(ctx context.Context, term kv.Term) {
				terms <- term
				<-ctx.Done()
			})
		}()
		return terms, func() { cancel(); <-done }
	}
	write := func(db *kv.DB, term kv.Term) error {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			tx.Put(kv.Meta.Key("work"), fmt.Append(nil, term))
			return term.Require(tx)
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
	if err := write(first, old); !errors.Is(err, kv.ErrDeposed) {
		t.Errorf("the old leader's write gave %v", err)
	}
	kit.Must(t, write(second, successor))
}
