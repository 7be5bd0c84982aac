package kv_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func numbered(i int) kv.Key { return kv.Indexes.Key(fmt.Sprintf("%07d", i)) }

// dumpOf returns a dump of that many keys and the format. It ends with failure, unless that is nil.
func dumpOf(keys int, failure error) kv.Dump {
	return kv.Dump{Revision: 5, Entries: func(yield func(*kv.Entry, error) bool) {
		for i := range keys {
			if !yield(&kv.Entry{Key: numbered(i), Value: []byte("before")}, nil) {
				return
			}
		}
		if yield(&kv.Entry{Key: kv.FormatKey, Value: []byte("1")}, nil) && failure != nil {
			yield(nil, failure)
		}
	}}
}

// awaitCompactions returns when a whole round has run that would compact up to the present revision.
// Each round drops from the cache what has not been used since the one before, which tells that it has begun.
func awaitCompactions(t *testing.T, db *kv.DB) {
	t.Helper()
	for range 2 {
		_, err := new(kv.Memo[bool]).Get(db.Read(t.Context()), "probe", func(*kv.Reader) (bool, int, error) { return true, 1, nil })
		kit.Must(t, err)
		kit.Eventually(t, func() error {
			if db.Stats().Cache.Entries > 0 {
				return errors.New("no round has come")
			}
			return nil
		})
	}
}

func TestADumpOutlastsCompaction(t *testing.T) {
	t.Parallel()
	kvtest.EachEngine(t, func(t *testing.T, start kvtest.Engine) {
		const keys = 10_500 // more than one window
		engine := start(t)
		kit.Must(t, kv.Restore(t.Context(), engine, "", dumpOf(keys, nil)))
		eager := kv.Options{CompactEvery: 5 * time.Millisecond}
		db := kvtest.Open(t, engine, eager)
		replica := db
		if _, embedded := engine.(kv.LocalEngine); !embedded {
			replica = kvtest.Open(t, engine, eager)
		}
		var changed int64
		kit.Must(t, db.Dump(t.Context(), func(dump kv.Dump) error {
			read := 0
			for entry, err := range dump.Entries {
				kit.Must(t, err)
				if read < keys && (entry.Key != numbered(read) || string(entry.Value) != "before") {
					t.Fatalf("entry %d is %s = %s", read, entry.Key, entry.Value)
				}
				read++
				if read%1000 == 1 {
					changed = kvtest.Put(t, replica, numbered(keys-1), fmt.Sprint(read))
					awaitCompactions(t, replica)
				}
			}
			if read != keys+1 || dump.Keys < keys || dump.Keys > keys+10 {
				t.Errorf("the dump has %d keys, and has announced %d", read, dump.Keys)
			}
			return nil
		}))
		kit.Eventually(t, func() error {
			if replica.Compacted() < changed {
				return errors.New("compaction has not resumed")
			}
			return nil
		})
	})
}

func TestAnUnfinishedRestoreIsRefusedAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	kvtest.EachEngine(t, func(t *testing.T, start kvtest.Engine) {
		engine, interrupted := start(t), errors.New("interrupted")
		wantError(t, kv.Restore(t.Context(), engine, "", dumpOf(300, interrupted)), interrupted)
		_, err := kv.Open(t.Context(), engine, kv.Options{})
		wantError(t, err, kv.ErrUnfinished)

		kit.Must(t, kv.Restore(t.Context(), engine, "", dumpOf(2, nil)))
		kit.Contains(t, fmt.Sprint(kv.Restore(t.Context(), engine, "", dumpOf(1, nil))), "holds data")
		db := kvtest.Open(t, engine, kv.Options{})
		page, err := db.Read(t.Context()).Page(kv.Indexes, kv.PageOptions{})
		kit.Must(t, err)
		if len(page.Entries) != 2 {
			t.Fatalf("%d keys have been restored", len(page.Entries))
		}
		// Neither the dump's revision nor a restored key's is a place to resume from.
		for _, revision := range []int64{5, page.Entries[0].Revision} {
			_, err = db.Subscribe(revision, kv.Indexes)
			wantError(t, err, kv.ErrCompacted)
		}
		_, err = db.Read(t.Context()).Page(kv.Indexes, kv.PageOptions{Revision: 5})
		wantError(t, err, kv.ErrCompacted)
	})
}

func TestOfTwoRestoresTheLaterWins(t *testing.T) {
	t.Parallel()
	engine := kvtest.External(t)
	err := kv.Restore(t.Context(), engine, "", kv.Dump{Entries: func(yield func(*kv.Entry, error) bool) {
		kit.Must(t, kv.Restore(t.Context(), engine, "", dumpOf(1, nil)))
		dumpOf(2, nil).Entries(yield)
	}})
	kit.Contains(t, fmt.Sprint(err), "another restore")
}
