package store_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/store/storetest"
	kit "github.com/coppice-dev/coppice/internal/testkit"
)

func text(_ context.Context, entry *store.Entry) (string, int, error) {
	if entry == nil {
		return "absent", 0, nil
	}
	return string(entry.Value), len(entry.Value), nil
}

var textView = store.NewKeyView(text)

func wantView(t *testing.T, db *store.DB, view *store.KeyView[string], key store.Key, want string) {
	t.Helper()
	if got, err := view.Get(db.Read(t.Context()), key); err != nil || got != want {
		t.Fatalf("the view of %s is %q, %v; want %q", key, got, err, want)
	}
}

func TestFillThatWasOvertakenIsDropped(t *testing.T) {
	t.Parallel()
	db := storetest.Open(t, storetest.Embedded(t), store.Options{})
	for _, before := range []string{"granted", "absent"} {
		key := store.Meta.Key(before)
		if before != "absent" {
			storetest.Put(t, db, key, before)
		}
		var fills atomic.Int32
		view := store.NewKeyView(func(ctx context.Context, entry *store.Entry) (string, int, error) {
			if fills.Add(1) == 1 {
				storetest.Put(t, db, key, "revoked") // after the read, and before the result is kept
			}
			return text(ctx, entry)
		})
		wantView(t, db, view, key, before)
		wantView(t, db, view, key, "revoked")
		wantView(t, db, view, key, "revoked")
		if fills.Load() != 2 {
			t.Errorf("three reads around one change took %d fills, want 2", fills.Load())
		}
	}
}

func TestCacheStaysInItsBound(t *testing.T) {
	t.Parallel()
	const bound = 16 << 10
	db := storetest.Open(t, storetest.Embedded(t), store.Options{CacheBytes: bound})
	for i := range 1000 {
		wantView(t, db, textView, store.Meta.Key(strconv.Itoa(i)), "absent")
	}
	if stats := db.Stats().Cache; stats.Bytes > bound || stats.Entries == 0 || stats.Entries > 100 || stats.Evictions == 0 {
		t.Errorf("after 1,000 misses the cache has %+v", stats)
	}
}

func TestReplicaSeesEachWriteAfterSync(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]storetest.Engine{"external": storetest.External, "program": storetest.Program} {
		t.Run(name, func(t *testing.T) {
			engine := start(t)
			writer, reader := storetest.Open(t, engine, store.Options{}), storetest.Open(t, engine, store.Options{})
			neighbour := storetest.Open(t, engine, store.Options{Prefix: "/coppice2"})
			key := store.Meta.Key("right")
			for i := range 100 {
				storetest.Put(t, writer, key, strconv.Itoa(i))
				storetest.Put(t, neighbour, key, "another store's") // a revision that the reader's hub never sees
				kit.Must(t, reader.Sync(t.Context()))
				wantView(t, reader, textView, key, strconv.Itoa(i))
			}
		})
	}
}

func TestOutageIsAnErrorAndNotAbsence(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	relay := kit.NewRelay(t, address, nil)
	direct, cutOff := storetest.Open(t, storetest.Connect(t, address), store.Options{}), storetest.Open(t, storetest.Connect(t, relay.URL), store.Options{})
	key := store.Meta.Key("right")
	wantView(t, cutOff, textView, key, "absent")

	thaw := relay.Freeze()
	defer thaw()
	storetest.Put(t, direct, key, "granted")
	wantError(t, cutOff.Sync(t.Context()), store.ErrUnavailable)
	thaw()
	kit.Eventually(t, func() error { return cutOff.Sync(t.Context()) })
	wantView(t, cutOff, textView, key, "granted")
}

func TestFailedFillIsNotKept(t *testing.T) {
	t.Parallel()
	db, key := storetest.Open(t, storetest.Embedded(t), store.Options{}), store.Meta.Key("k")
	storetest.Put(t, db, key, "there")
	failure := errors.New("cannot decrypt")
	view := store.NewKeyView(func(ctx context.Context, entry *store.Entry) (string, int, error) {
		if err := failure; err != nil {
			failure = nil
			return "", 0, err
		}
		return text(ctx, entry)
	})
	if got, err := view.Get(db.Read(t.Context()), key); err == nil {
		t.Fatalf("a failed fill gave %q", got)
	}
	wantView(t, db, view, key, "there")
}
