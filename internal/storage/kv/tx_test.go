package kv_test

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func valueAt(t *testing.T, db *kv.DB, key kv.Key) string {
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
	kvtest.EachStore(t, func(t *testing.T, engine kvtest.Engine) {
		db, counter := kvtest.Open(t, engine(t), kv.Options{}), kv.Meta.Key("counter")
		kvtest.Put(t, db, counter, "0")
		var writers sync.WaitGroup
		for range 40 {
			writers.Go(func() {
				_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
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
	kvtest.EachStore(t, func(t *testing.T, engine kvtest.Engine) {
		db := kvtest.Open(t, engine(t), kv.Options{})
		container, content := kv.Meta.Key("container"), kv.Indexes.In("content")
		kvtest.Put(t, db, container, "here")
		var closed []kv.Prefix
		for i := range 200 {
			closed = append(closed, kv.Indexes.In(strconv.Itoa(i)))
		}
		errOccupied, attempts := errors.New("occupied"), 0
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			// Very many ranges must not crowd out the precondition of the next one.
			if _, err := tx.Empty(closed...); err != nil {
				return err
			}
			if empty, err := tx.Empty(content); err != nil || !empty {
				return errors.Join(err, errOccupied)
			}
			attempts++
			if attempts == 1 {
				kvtest.Put(t, db, content.Key("late"), "")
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
	db, witness := kvtest.Open(t, kvtest.Embedded(t), kv.Options{}), kv.Meta.Key("witness")
	for name, test := range map[string]struct {
		write func(*kv.Tx)
		want  error
	}{
		"two objects of a resource, in two workspaces": {func(tx *kv.Tx) {
			tx.Put(kv.Objects.Key("core", "secrets", "-", "a", "x"), nil)
			tx.Delete(kv.Objects.Key("core", "secrets", "-", "b", "x"))
		}, kv.ErrSharedRevision},
		"two objects of a resource, of two origins": {func(tx *kv.Tx) {
			tx.Put(kv.Objects.Key("g", "things", "crd", "a", "x"), nil)
			tx.Put(kv.Objects.Key("g", "things", "0123", "b", "x"), nil)
		}, kv.ErrSharedRevision},
		"a long key":    {func(tx *kv.Tx) { tx.Put(kv.Indexes.Key(strings.Repeat("k", kv.MaxKeyBytes)), nil) }, kv.ErrTooLarge},
		"a large value": {func(tx *kv.Tx) { tx.Put(kv.Indexes.Key("k"), make([]byte, 2<<20)) }, kv.ErrTooLarge},
		"many keys": {func(tx *kv.Tx) {
			for i := range 200 {
				tx.Put(kv.Indexes.Key(strconv.Itoa(i)), nil)
			}
		}, kv.ErrTooLarge},
	} {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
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
	kvtest.EachStore(t, func(t *testing.T, start kvtest.Engine) {
		engine := start(t)
		for prefix, test := range map[string]struct{ key, value, want string }{
			"/newer":   {"/m/format", strconv.Itoa(kv.Format + 1), "run a newer release"},
			"/damaged": {"/m/format", "one", "damaged"},
			"/foreign": {"/pods/x", "", "did not write"},
		} {
			kvtest.PutRaw(t, engine, prefix+test.key, test.value)
			if _, err := kv.Open(t.Context(), engine, kv.Options{Prefix: prefix}); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("%s: got %v, want %q", prefix, err, test.want)
			}
		}
	})
}
