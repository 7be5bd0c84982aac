package store_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/store/storetest"
	kit "github.com/coppice-dev/coppice/internal/testkit"
)

func TestWritesThatSetOffWritesEnd(t *testing.T) {
	t.Parallel()
	db := storetest.Open(t, storetest.Embedded(t), store.Options{})
	key := store.Meta.Key("a")
	var deep, wide func(tx *store.Tx) error
	deep = func(tx *store.Tx) error {
		tx.Put(key, nil)
		return tx.Nest(key, func() error { return deep(tx) })
	}
	wide = func(tx *store.Tx) error {
		for {
			if err := tx.Nest(key, func() error { return nil }); err != nil {
				return err
			}
		}
	}
	for _, attempt := range []func(*store.Tx) error{deep, wide} {
		_, err := db.Update(t.Context(), attempt)
		wantError(t, err, store.ErrRunaway)
	}
	if entry, err := db.Read(t.Context()).Get(key); entry != nil || err != nil {
		t.Errorf("the refused transaction has left %v, %v", entry, err)
	}
}

func TestAPageIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	storetest.EachEngine(t, func(t *testing.T, start storetest.Engine) {
		db := storetest.Open(t, start(t), store.Options{})
		// Small values come first, so that they are no guide to the rest.
		var want, got []store.Key
		for i := range 80 {
			want = append(want, numbered(i))
			storetest.Put(t, db, numbered(i), strings.Repeat("x", i/40*500_000))
		}
		for options := (store.PageOptions{Limit: 1000}); ; {
			page, err := db.Read(t.Context()).Page(store.Indexes, options)
			kit.Must(t, err)
			if page.Bytes() > 3*store.PageBytes {
				t.Errorf("a page has %d bytes", page.Bytes())
			}
			for _, entry := range page.Entries {
				got = append(got, entry.Key)
			}
			if options.From = page.Next(); options.From == "" {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("the pages have the keys %v", got)
		}
	})
}

func TestWritersOfOneKeyTakeTurns(t *testing.T) {
	t.Parallel()
	const writers = 100
	db, key := storetest.Open(t, storetest.Embedded(t), store.Options{}), store.Meta.Key("counter")
	storetest.Put(t, db, key, "")
	var group errgroup.Group
	for range writers {
		group.Go(func() error {
			_, err := db.Update(t.Context(), func(tx *store.Tx) error {
				entry, err := tx.Get(key)
				if err == nil {
					tx.Put(key, fmt.Appendf(nil, "%sx", entry.Value))
				}
				return err
			})
			return err
		})
	}
	kit.Must(t, group.Wait())
	entry, err := db.Read(t.Context()).Get(key)
	kit.Must(t, err)
	// If all started over at once, there would be some 5,000 conflicts.
	if conflicts := db.Stats().Conflicts; len(entry.Value) != writers || conflicts > 5*writers {
		t.Errorf("%d writes have taken effect, after %d conflicts", len(entry.Value), conflicts)
	}
}
