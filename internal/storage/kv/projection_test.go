package kv_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func text(_ context.Context, entry *kv.Entry) (string, int, error) {
	if entry == nil {
		return "absent", 0, nil
	}
	return string(entry.Value), len(entry.Value), nil
}

var textView = kv.NewKeyProjection(text)

func wantView(t *testing.T, db *kv.DB, projection *kv.KeyProjection[string], key kv.Key, want string) {
	t.Helper()
	if got, err := projection.Get(db.Read(t.Context()), key); err != nil || got != want {
		t.Fatalf("the view of %s is %q, %v; want %q", key, got, err, want)
	}
}

func TestFillThatWasOvertakenIsDropped(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	for _, before := range []string{"granted", "absent"} {
		key := kv.Meta.Key(before)
		if before != "absent" {
			kvtest.Put(t, db, key, before)
		}
		var fills atomic.Int32
		projection := kv.NewKeyProjection(func(ctx context.Context, entry *kv.Entry) (string, int, error) {
			if fills.Add(1) == 1 {
				kvtest.Put(t, db, key, "revoked") // after the read, and before the result is kept
			}
			return text(ctx, entry)
		})
		wantView(t, db, projection, key, before)
		wantView(t, db, projection, key, "revoked")
		wantView(t, db, projection, key, "revoked")
		if fills.Load() != 2 {
			t.Errorf("three reads around one change took %d fills, want 2", fills.Load())
		}
	}
}

func TestCacheStaysInItsBound(t *testing.T) {
	t.Parallel()
	const bound = 16 << 10
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{CacheBytes: bound})
	for i := range 1000 {
		wantView(t, db, textView, kv.Meta.Key(strconv.Itoa(i)), "absent")
	}
	if stats := db.Stats().Cache; stats.Bytes > bound || stats.Entries == 0 || stats.Entries > 100 || stats.Evictions == 0 {
		t.Errorf("after 1,000 misses the cache has %+v", stats)
	}
}

func TestReplicaSeesEachWriteAfterSync(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]kvtest.Engine{"external": kvtest.External, "program": kvtest.Program} {
		t.Run(name, func(t *testing.T) {
			engine := start(t)
			writer, reader := kvtest.Open(t, engine, kv.Options{}), kvtest.Open(t, engine, kv.Options{})
			neighbour := kvtest.Open(t, engine, kv.Options{Prefix: "/coppice2"})
			key := kv.Meta.Key("right")
			for i := range 100 {
				kvtest.Put(t, writer, key, strconv.Itoa(i))
				kvtest.Put(t, neighbour, key, "another store's") // a revision that the reader's broadcaster never sees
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
	direct, cutOff := kvtest.Open(t, kvtest.Connect(t, address), kv.Options{}), kvtest.Open(t, kvtest.Connect(t, relay.URL), kv.Options{})
	key := kv.Meta.Key("right")
	wantView(t, cutOff, textView, key, "absent")

	thaw := relay.Freeze()
	defer thaw()
	kvtest.Put(t, direct, key, "granted")
	wantError(t, cutOff.Sync(t.Context()), kv.ErrUnavailable)
	thaw()
	kit.Eventually(t, func() error { return cutOff.Sync(t.Context()) })
	wantView(t, cutOff, textView, key, "granted")
}

func TestFailedFillIsNotKept(t *testing.T) {
	t.Parallel()
	db, key := kvtest.Open(t, kvtest.Embedded(t), kv.Options{}), kv.Meta.Key("k")
	kvtest.Put(t, db, key, "there")
	failure := errors.New("cannot decrypt")
	projection := kv.NewKeyProjection(func(ctx context.Context, entry *kv.Entry) (string, int, error) {
		if err := failure; err != nil {
			failure = nil
			return "", 0, err
		}
		return text(ctx, entry)
	})
	if got, err := projection.Get(db.Read(t.Context()), key); err == nil {
		t.Fatalf("a failed fill gave %q", got)
	}
	wantView(t, db, projection, key, "there")
}
