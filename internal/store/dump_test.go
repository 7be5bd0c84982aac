package store_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/store/storetest"
	kit "github.com/coppice-dev/coppice/internal/testkit"
)

func numbered(i int) store.Key { return store.Indexes.Key(fmt.Sprintf("%07d", i)) }

// dumpOf returns a dump of that many keys and the format. It ends with failure, unless that is nil.
func dumpOf(keys int, failure error) store.Dump {
	return store.Dump{Revision: 5, Entries: func(yield func(*store.Entry, error) bool) {
		for i := range keys {
			if !yield(&store.Entry{Key: numbered(i), Value: []byte("before")}, nil) {
				return
			}
		}
		if yield(&store.Entry{Key: store.FormatKey, Value: []byte("1")}, nil) && failure != nil {
			yield(nil, failure)
		}
	}}
}

// awaitCompactions returns when a whole round has run that would compact up to the present revision.
// Each round drops from the cache what has not been used since the one before, which tells that it has begun.
func awaitCompactions(t *testing.T, db *store.DB) {
	t.Helper()
	for range 2 {
		_, err := new(store.Memo[bool]).Get(db.Read(t.Context()), "probe", func(*store.Reader) (bool, int, error) { return true, 1, nil })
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
	storetest.EachEngine(t, func(t *testing.T, start storetest.Engine) {
		const keys = 10_500 // more than one window
		engine := start(t)
		kit.Must(t, store.Restore(t.Context(), engine, "", dumpOf(keys, nil)))
		eager := store.Options{CompactEvery: 5 * time.Millisecond}
		db := storetest.Open(t, engine, eager)
		replica := db
		if engine.LocalRevision == nil {
			replica = storetest.Open(t, engine, eager)
		}
		var changed int64
		kit.Must(t, db.Dump(t.Context(), func(dump store.Dump) error {
			read := 0
			for entry, err := range dump.Entries {
				kit.Must(t, err)
				if read < keys && (entry.Key != numbered(read) || string(entry.Value) != "before") {
					t.Fatalf("entry %d is %s = %s", read, entry.Key, entry.Value)
				}
				if read++; read%1000 == 1 {
					changed = storetest.Put(t, replica, numbered(keys-1), fmt.Sprint(read))
					awaitCompactions(t, replica)
				}
			}
			if read != keys+1 {
				t.Errorf("the dump has %d keys", read)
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
	storetest.EachEngine(t, func(t *testing.T, start storetest.Engine) {
		engine, interrupted := start(t), errors.New("interrupted")
		wantError(t, store.Restore(t.Context(), engine, "", dumpOf(300, interrupted)), interrupted)
		_, err := store.Open(t.Context(), engine, store.Options{})
		wantError(t, err, store.ErrUnfinished)

		kit.Must(t, store.Restore(t.Context(), engine, "", dumpOf(2, nil)))
		kit.Contains(t, fmt.Sprint(store.Restore(t.Context(), engine, "", dumpOf(1, nil))), "holds data")
		db := storetest.Open(t, engine, store.Options{})
		page, err := db.Read(t.Context()).Page(store.Indexes, store.PageOptions{})
		kit.Must(t, err)
		if len(page.Entries) != 2 {
			t.Fatalf("%d keys have been restored", len(page.Entries))
		}
		// Neither the dump's revision nor a restored key's is a place to resume from.
		for _, revision := range []int64{5, page.Entries[0].Revision} {
			_, err = db.Subscribe(revision, store.Indexes)
			wantError(t, err, store.ErrCompacted)
		}
		_, err = db.Read(t.Context()).Page(store.Indexes, store.PageOptions{Revision: 5})
		wantError(t, err, store.ErrCompacted)
	})
}

func TestOfTwoRestoresTheLaterWins(t *testing.T) {
	t.Parallel()
	engine := storetest.External(t)
	err := store.Restore(t.Context(), engine, "", store.Dump{Entries: func(yield func(*store.Entry, error) bool) {
		kit.Must(t, store.Restore(t.Context(), engine, "", dumpOf(1, nil)))
		dumpOf(2, nil).Entries(yield)
	}})
	kit.Contains(t, fmt.Sprint(err), "another restore")
}
