package kv_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func putAll(t *testing.T, db *kv.DB, keys []kv.Key) {
	t.Helper()
	for batch := range slices.Chunk(keys, 100) {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			for _, key := range batch {
				tx.Put(key, nil)
			}
			return nil
		})
		kit.Must(t, err)
	}
}

func TestPageAmongAgreesWithAPlainFilter(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	// The last size needs more than one page of the index.
	for seed, size := range []int{0, 1, 7, 60, 400, 5000} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		within, index := kv.Indexes.In("data", fmt.Sprint(seed)), kv.Indexes.In("index", fmt.Sprint(seed))
		var keys, want []kv.Key
		for i := range size {
			// Some segments start others, sort on either side of the slash, or are escaped.
			segment := fmt.Sprint(i/4) + []string{"", "-a", "/", "z"}[i%4]
			listings := random.IntN(3)
			for j := range listings {
				keys = append(keys, index.Key(segment, fmt.Sprint(j)))
			}
			for j := range random.IntN(4) * random.IntN(2) {
				keys = append(keys, within.Key(segment, fmt.Sprint(j)))
				if listings > 0 {
					want = append(want, keys[len(keys)-1])
				}
			}
		}
		putAll(t, db, keys)
		slices.Sort(want)

		revision := db.Revision()
		putAll(t, db, []kv.Key{index.Key("later", "0"), within.Key("later", "0")})
		for _, limit := range []int{1 + size/20, 2 + size/3, max(1, len(want)), len(want) + 1} {
			var got []kv.Key
			for options := (kv.PageOptions{Limit: int64(limit), Revision: revision}); ; {
				page, err := db.Read(t.Context()).PageAmong(within, index, options)
				kit.Must(t, err)
				if len(page.Entries) != min(limit, len(want)-len(got)) {
					t.Fatalf("seed %d, limit %d: a page after %d of %d keys has %d", seed, limit, len(got), len(want), len(page.Entries))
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
				t.Fatalf("seed %d, limit %d: got %.500q, want %.500q", seed, limit, fmt.Sprint(got), fmt.Sprint(want))
			}
		}
	}
}
