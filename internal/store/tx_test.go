package store_test

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/store/storetest"
	kit "github.com/coppice-dev/coppice/internal/testkit"
)

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func valueAt(t *testing.T, db *store.DB, key store.Key) string {
	t.Helper()
	entry, err := db.Read(t.Context()).Get(key)
	kit.Must(t, err)
	if entry == nil {
		return "absent"
	}
	return string(entry.Value)
}

func TestConcurrentTransactionsLoseNothing(t *testing.T) {
	t.Parallel()
	storetest.EachStore(t, func(t *testing.T, engine storetest.Engine) {
		db, counter := storetest.Open(t, engine(t), store.Options{}), store.Meta.Key("counter")
		storetest.Put(t, db, counter, "0")
		var writers sync.WaitGroup
		for range 40 {
			writers.Go(func() {
				_, err := db.Update(t.Context(), func(tx *store.Tx) error {
					text, err := textView.Get(&tx.Reader, counter)
					n, _ := strconv.Atoi(text)
					tx.Put(counter, []byte(strconv.Itoa(n+1)))
					return err
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		if got := valueAt(t, db, counter); got != "40" {
			t.Errorf("40 increments gave %s", got)
		}
	})
}

func TestLastDeleteNoticesALateCreate(t *testing.T) {
	t.Parallel()
	storetest.EachStore(t, func(t *testing.T, engine storetest.Engine) {
		db := storetest.Open(t, engine(t), store.Options{})
		container, content := store.Meta.Key("container"), store.Indexes.In("content")
		storetest.Put(t, db, container, "here")
		var closed []store.Prefix
		for i := range 200 {
			closed = append(closed, store.Indexes.In(strconv.Itoa(i)))
		}
		errOccupied, attempts := errors.New("occupied"), 0
		_, err := db.Update(t.Context(), func(tx *store.Tx) error {
			// Very many ranges must not crowd out the guard of the next one.
			if _, err := tx.Empty(closed...); err != nil {
				return err
			}
			if empty, err := tx.Empty(content); err != nil || !empty {
				return errors.Join(err, errOccupied)
			}
			if attempts++; attempts == 1 {
				storetest.Put(t, db, content.Key("late"), "")
			}
			tx.Delete(container)
			return nil
		})
		wantError(t, err, errOccupied)
		if got := valueAt(t, db, container); got != "here" {
			t.Errorf("the container is %s", got)
		}
	})
}

func TestTransactionsThatBreakARuleWriteNothing(t *testing.T) {
	t.Parallel()
	db, witness := storetest.Open(t, storetest.Embedded(t), store.Options{}), store.Meta.Key("witness")
	for name, test := range map[string]struct {
		write func(*store.Tx)
		want  error
	}{
		"two objects of a resource, in two workspaces": {func(tx *store.Tx) {
			tx.Put(store.Objects.Key("core", "secrets", "-", "a", "x"), nil)
			tx.Delete(store.Objects.Key("core", "secrets", "-", "b", "x"))
		}, store.ErrSharedRevision},
		"two objects of a resource, of two origins": {func(tx *store.Tx) {
			tx.Put(store.Objects.Key("g", "things", "crd", "a", "x"), nil)
			tx.Put(store.Objects.Key("g", "things", "0123", "b", "x"), nil)
		}, store.ErrSharedRevision},
		"a long key":    {func(tx *store.Tx) { tx.Put(store.Indexes.Key(strings.Repeat("k", store.MaxKeyBytes)), nil) }, store.ErrTooLarge},
		"a large value": {func(tx *store.Tx) { tx.Put(store.Indexes.Key("k"), make([]byte, 2<<20)) }, store.ErrTooLarge},
		"many keys": {func(tx *store.Tx) {
			for i := range 200 {
				tx.Put(store.Indexes.Key(strconv.Itoa(i)), nil)
			}
		}, store.ErrTooLarge},
	} {
		_, err := db.Update(t.Context(), func(tx *store.Tx) error {
			tx.Put(witness, []byte(name))
			test.write(tx)
			return nil
		})
		if got := valueAt(t, db, witness); !errors.Is(err, test.want) || got != "absent" {
			t.Errorf("%s: got the error %v, want %v; the witness is %s", name, err, test.want, got)
		}
	}
}

func TestOtherFormatsAreRefused(t *testing.T) {
	t.Parallel()
	storetest.EachStore(t, func(t *testing.T, start storetest.Engine) {
		engine := start(t)
		for prefix, test := range map[string]struct{ key, value, want string }{
			"/newer":   {"/m/format", strconv.Itoa(store.Format + 1), "run a newer release"},
			"/damaged": {"/m/format", "one", "damaged"},
			"/foreign": {"/pods/x", "", "did not write"},
		} {
			_, err := engine.Client.Put(t.Context(), prefix+test.key, test.value)
			kit.Must(t, err)
			if _, err := store.Open(t.Context(), engine, store.Options{Prefix: prefix}); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("%s: got %v, want %q", prefix, err, test.want)
			}
		}
	})
}
