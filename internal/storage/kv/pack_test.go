package kv_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// The second id sorts before the first in a key, but after it on its own.
var packClusters = []string{"a", "a-b", "c"}

// packKeys are keys that a pack can hold, mixed with neighbours that it cannot.
func packKeys(cluster string) (keys []kv.Key) {
	for _, pattern := range []string{
		"i/binding/root/tenancy.kcp.io/0123abcd/%s/tenancy.kcp.io-aaaaa", "i/binding/root/tenancy.kcp.io/0123abcd/%s/other",
		"o/apis.kcp.io/apibindings/-/%s/tenancy.kcp.io-aaaaa", "o/apis.kcp.io/apibindings/-/%s/tenancy.kcp.io-b",
		"o/apis.kcp.io/apibindings/-/%s/topology.kcp.io-aaaaa",
		"o/core/configmaps/-/%s/default/a", "o/core/configmaps/-/%s/default/kube-root-ca.crt", "o/core/configmaps/-/%s/default/z",
		"o/core/configmaps/-/%s/kube-system/kube-root-ca.crt",
		"o/core/namespaces/-/%s/default", "o/core/namespaces/-/%s/default2", "o/core/namespaces/-/%s/kube-system",
		"o/core/secrets/-/%s/default/a",
	} {
		keys = append(keys, kv.Key(fmt.Sprintf(pattern, cluster)))
	}
	return keys
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// pickPrefix returns one that covers the key.
func pickPrefix(random *rand.Rand, key kv.Key) kv.Prefix {
	segments := strings.Split(string(key), "/")
	return kv.Prefix(strings.Join(segments[:1+random.IntN(len(segments)-1)], "/") + "/")
}

// play makes random writes, and returns all that reads and a subscription show of them.
func play(t *testing.T, db *kv.DB, seed uint64) (seen []string) {
	random, first := rand.New(rand.NewPCG(seed, 0)), db.Revision()
	describe := func(entry *kv.Entry) string {
		if entry == nil {
			return "none"
		}
		return fmt.Sprintf("%s=%s@%d", entry.Key, entry.Value, entry.Revision-first)
	}
	live, err := db.Subscribe(first, kv.Objects, kv.Indexes)
	testkit.Must(t, err)
	defer live.Close()
	for step := range 120 {
		cluster, packs, deletes := pick(random, packClusters), random.IntN(3) > 0, random.IntN(3) == 0
		keys := []kv.Key{pick(random, packKeys(cluster)), pick(random, packKeys(cluster)), pick(random, packKeys(cluster))}
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			if packs {
				tx.Pack(cluster)
			}
			tx.Put(kv.Meta.Key("step"), nil)
			for _, key := range keys {
				switch _, err := tx.Get(key); {
				case err != nil:
					return err
				case !tx.Admits(key):
				case deletes:
					tx.Delete(key)
				default:
					tx.Put(key, fmt.Append(nil, step))
				}
			}
			return nil
		})
		testkit.Must(t, err)

		r, key := db.Read(t.Context()), pick(random, packKeys(pick(random, packClusters)))
		entry, errGet := r.Get(key)
		prefix, at := pickPrefix(random, key), first+1+random.Int64N(db.Revision()-first)
		count, errCount := r.Count(prefix, kv.PageOptions{Revision: at})
		occupied, errOccupied := r.Occupied([]kv.Prefix{prefix, pickPrefix(random, keys[0])}, 0)
		testkit.Must(t, errors.Join(errGet, errCount, errOccupied))
		seen = append(seen, fmt.Sprint(describe(entry), prefix, count, occupied))
		for options := (kv.PageOptions{Limit: random.Int64N(4), Revision: at}); ; {
			page, err := r.Page(prefix, options)
			testkit.Must(t, err)
			for i := range page.Entries {
				seen = append(seen, describe(&page.Entries[i]))
			}
			seen, options.From = append(seen, fmt.Sprint("more: ", page.More)), page.Next()
			if !page.More {
				break
			}
		}
	}
	replayed, err := db.Subscribe(first, kv.Objects, kv.Indexes)
	testkit.Must(t, err)
	defer replayed.Close()
	for _, subscription := range []*kv.Subscription{live, replayed} {
		var all []string
		for through := first; through < db.Revision(); {
			var events []*kv.Event
			events, through, err = subscription.Take(t.Context())
			testkit.Must(t, err)
			for _, event := range events {
				all = append(all, fmt.Sprintf("%03d %s %s %s", event.Revision-first, event.Key, describe(event.Old), describe(event.New)))
			}
		}
		if !slices.IsSortedFunc(all, func(a, b string) int { return strings.Compare(a[:3], b[:3]) }) {
			t.Errorf("the events are out of order: %q", all)
		}
		seen = append(seen, slices.Sorted(slices.Values(all))...)
	}
	return seen
}

func storedPacks(t *testing.T, db *kv.DB) (packs []*kv.Entry) {
	testkit.Must(t, db.Dump(t.Context(), func(dump kv.Dump) error {
		for entry, err := range dump.Entries {
			if err != nil {
				return err
			}
			if kv.Packs.Contains(entry.Key) {
				packs = append(packs, entry)
			}
		}
		return nil
	}))
	return packs
}

func TestPackedKeysAreLikeStoredOnes(t *testing.T) {
	t.Parallel()
	kvtest.EachEngine(t, func(t *testing.T, newEngine kvtest.Engine) {
		engine := newEngine(t)
		for seed := range uint64(3) {
			packing := kvtest.Open(t, engine, kv.Options{Prefix: fmt.Sprint("/packing", seed)})
			got := play(t, packing, seed)
			plain := kvtest.Open(t, engine, kv.Options{Prefix: fmt.Sprint("/plain", seed), NeverPack: true})
			want := play(t, plain, seed)
			for i := range max(len(got), len(want)) {
				if i >= min(len(got), len(want)) || got[i] != want[i] {
					t.Fatalf("seed %d: got %q, want %q", seed, got[max(0, i-3):min(i+2, len(got))], want[max(0, i-3):min(i+2, len(want))])
				}
			}
			if len(storedPacks(t, packing)) == 0 || len(storedPacks(t, plain)) > 0 {
				t.Fatalf("seed %d does not compare packed keys with stored ones", seed)
			}
		}
	})
}

func putPacked(t *testing.T, db *kv.DB, keys ...kv.Key) {
	t.Helper()
	_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
		tx.Pack("a")
		for _, key := range keys {
			if _, err := tx.Get(key); err != nil {
				return err
			}
			tx.Put(key, []byte("initial"))
		}
		return nil
	})
	testkit.Must(t, err)
}

const packedNamespace, packedAccount = kv.Key("o/core/namespaces/-/a/default"), kv.Key("o/core/serviceaccounts/-/a/default/default")

func TestPackedKeysArePreconditions(t *testing.T) {
	t.Parallel()
	get := func(tx *kv.Tx) error {
		_, err := tx.Get(packedNamespace)
		return err
	}
	empty := func(prefix kv.Prefix) func(*kv.Tx) error {
		return func(tx *kv.Tx) error {
			_, err := tx.Empty(prefix)
			return err
		}
	}
	create := func(t *testing.T, db *kv.DB) { putPacked(t, db, packedNamespace) }
	change := func(t *testing.T, db *kv.DB) { kvtest.Put(t, db, packedNamespace, "changed") }
	remove := func(t *testing.T, db *kv.DB) {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			tx.Delete(packedNamespace)
			return nil
		})
		testkit.Must(t, err)
	}
	kvtest.EachEngine(t, func(t *testing.T, newEngine kvtest.Engine) {
		engine := newEngine(t)
		for name, test := range map[string]struct {
			exists    bool
			read      func(*kv.Tx) error
			meanwhile func(*testing.T, *kv.DB)
			attempts  int
		}{
			"created":              {false, get, create, 2},
			"changed":              {true, get, change, 2},
			"deleted":              {true, get, remove, 2},
			"created-in-workspace": {false, empty("o/core/namespaces/-/a/"), create, 2},
			"created-anywhere":     {false, empty("o/core/namespaces/"), create, 2},
			"neighbour-changed":    {true, get, func(t *testing.T, db *kv.DB) { kvtest.Put(t, db, packedAccount, "changed") }, 1},
			"nothing-anywhere":     {false, empty("o/core/namespaces/"), func(*testing.T, *kv.DB) {}, 1},
		} {
			db, attempts := kvtest.Open(t, engine, kv.Options{Prefix: "/" + name}), 0
			putPacked(t, db, packedAccount)
			if test.exists {
				create(t, db)
			}
			_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
				attempts++
				err := test.read(tx)
				if attempts == 1 {
					test.meanwhile(t, db)
				}
				tx.Put(kv.Meta.Key("result"), nil)
				return err
			})
			if err != nil || attempts != test.attempts {
				t.Errorf("%s: %d attempts, %v; want %d", name, attempts, err, test.attempts)
			}
		}
	})
}

func TestTheKeysOfADamagedPackAreDamagedUntilDeleted(t *testing.T) {
	t.Parallel()
	engine := kvtest.Embedded(t)
	db := kvtest.Open(t, engine, kv.Options{})
	putPacked(t, db, packedNamespace, packedAccount)
	kvtest.Put(t, db, packedAccount, "changed")
	pack := storedPacks(t, db)[0]
	damaged := bytes.Clone(pack.Stored())
	damaged[len(damaged)-1]++
	kvtest.PutRaw(t, engine, kv.Root("")+string(pack.Key), string(damaged))

	r := db.Read(t.Context())
	if _, err := r.Get(packedNamespace); !kv.IsDamage(err) {
		t.Fatalf("a key of the pack is read with the error %v", err)
	}
	_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
		tx.Delete(packedNamespace)
		_, err := tx.Get(packedAccount)
		return err
	})
	testkit.Must(t, err)
	if entry, err := r.Get(packedNamespace); entry != nil || err != nil {
		t.Errorf("the deleted key is read as %v, %v", entry, err)
	}
	if entry, err := r.Get(packedAccount); err != nil || string(entry.Value) != "changed" {
		t.Errorf("the key that had left the pack is read as %v, %v", entry, err)
	}
	if _, err := r.Get("o/core/namespaces/-/a/kube-system"); !kv.IsDamage(err) {
		t.Errorf("another key that the pack may have held is read with the error %v", err)
	}
}
