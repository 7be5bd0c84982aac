package sessions

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestRecords(t *testing.T) {
	db, ctx := kvtest.Open(t, kvtest.Embedded(t), kv.Options{}), t.Context()
	keeper := &Keeper{db: db}
	store := NewStore(nil, keeper)
	add := func(kind Kind, name string, life time.Duration) Secret {
		secret, err := store.Add(ctx, kind, &user.DefaultInfo{Name: name}, []byte("token of "+name), life)
		kit.Must(t, err)
		return secret
	}
	holds := func(kind Kind, secret Secret, want string) {
		t.Helper()
		if got, err := store.Read(ctx, kind, secret); string(got) != want || (want == "") != errors.Is(err, ErrGone) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}

	link := add(Link, "ann", time.Hour)
	holds(Session, link, "")
	holds(Link, "../"+link, "")
	var takers sync.WaitGroup
	var taken atomic.Int32
	for range 8 {
		takers.Go(func() {
			if _, err := store.Take(ctx, Link, link); err == nil {
				taken.Add(1)
			}
		})
	}
	takers.Wait()
	if err := store.Replace(ctx, Link, link, []byte("again")); taken.Load() != 1 || !errors.Is(err, ErrGone) {
		t.Errorf("the link was taken %d times, and replacing it gave %v", taken.Load(), err)
	}

	bobs, first, second := add(Session, "bob", time.Hour), add(Session, "ann", time.Hour), add(Session, "ann", time.Hour)
	kit.Must(t, store.Replace(ctx, Session, second, []byte("renewed")))
	for range perUser - 1 {
		add(Session, "ann", time.Hour)
	}
	holds(Session, first, "")
	holds(Session, second, "renewed")
	holds(Session, add(Session, "eve", -time.Second), "")

	kit.Must(t, keeper.sweep(ctx))
	holds(Session, bobs, "token of bob")
	page, err := db.Read(ctx).Page(records, kv.PageOptions{})
	kit.Must(t, err)
	if len(page.Entries) != perUser+1 {
		t.Errorf("%d records are left", len(page.Entries))
	}
	for _, entry := range page.Entries {
		var stored record
		kit.Must(t, json.Unmarshal(entry.Value, &stored))
		if bytes.Contains(stored.Sealed, []byte("token")) || strings.Contains(string(entry.Key), string(bobs[len(bobs)-26:])) {
			t.Errorf("%s gives a secret away", entry.Key)
		}
	}
}
