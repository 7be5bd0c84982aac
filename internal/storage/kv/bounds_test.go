package kv_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestWritesThatSetOffWritesEnd(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	key := kv.Meta.Key("a")
	var deep, wide func(tx *kv.Tx) error
	deep = func(tx *kv.Tx) error {
		tx.Put(key, nil)
		return tx.Nest(key, func() error { return deep(tx) })
	}
	wide = func(tx *kv.Tx) error {
		for {
			if err := tx.Nest(key, func() error { return nil }); err != nil {
				return err
			}
		}
	}
	for _, attempt := range []func(*kv.Tx) error{deep, wide} {
		_, err := db.Update(t.Context(), attempt)
		wantError(t, err, kv.ErrRunaway)
	}
	if entry, err := db.Read(t.Context()).Get(key); entry != nil || err != nil {
		t.Errorf("the refused transaction has left %v, %v", entry, err)
	}
}

func TestAPageIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	kvtest.EachEngine(t, func(t *testing.T, start kvtest.Engine) {
		db := kvtest.Open(t, start(t), kv.Options{})
		// Small values come first, so that they are no guide to the rest.
		var want, got []kv.Key
		for i := range 80 {
			want = append(want, numbered(i))
			kvtest.Put(t, db, numbered(i), strings.Repeat("x", i/40*500_000))
		}
		for options := (kv.PageOptions{Limit: 1000}); ; {
			page, err := db.Read(t.Context()).Page(kv.Indexes, options)
			kit.Must(t, err)
			if page.Bytes() > 3*kv.PageBytes {
				t.Errorf("a page has %d bytes", page.Bytes())
			}
			for _, entry := range page.Entries {
				got = append(got, entry.Key)
			}
			options.From = page.Next()
			if options.From == "" {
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
	db, key := kvtest.Open(t, kvtest.Embedded(t), kv.Options{}), kv.Meta.Key("counter")
	kvtest.Put(t, db, key, "")
	var group errgroup.Group
	for range writers {
		group.Go(func() error {
			_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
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
