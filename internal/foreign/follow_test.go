package foreign

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/member"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/store/storetest"
	"github.com/coppice-dev/coppice/internal/work"
)

func TestAChangeSendsOneBatchAgain(t *testing.T) {
	const units = 10 * batchUnits
	calls, sent := map[*batch]context.Context{}, 0
	all := newBatches(func(b *batch) { calls[b] = nil })
	set := func(i int, version string) {
		all.set(fmt.Sprint("shard", i%2), Unit{Name: fmt.Sprint(i)}, version)
		for b, call := range calls {
			if call == nil || call.Err() != nil {
				have, changed, stop := b.hold(t.Context())
				t.Cleanup(stop)
				calls[b], sent = changed, sent+len(have)
			}
		}
	}
	for i := range units {
		set(i, "1")
	}
	for _, step := range []struct {
		version string
		sent    int
	}{{"1", 0}, {"2", batchUnits}, {"", batchUnits - 1}, {"", 0}, {"3", batchUnits}} {
		sent = 0
		if set(7, step.version); sent != step.sent || len(calls) != units/batchUnits {
			t.Errorf("the version %q sent %d units again, and there are %d calls", step.version, sent, len(calls))
		}
	}
}

func TestABadUnitHidesNoOthersChange(t *testing.T) {
	db := storetest.Open(t, storetest.Embedded(t), store.Options{})
	root := &member.Identity{File: &member.File{ID: member.Root}}
	c := New(peer.New(func() *member.Identity { return root }), &object.Store{DB: db}, work.NewQueue(db), nil)
	c.Kind("secrets", object.BuiltIn("", "secrets"))
	bad, good := Unit{Kind: "unheard-of", Cluster: logical.Root}, Unit{Kind: "secrets", Cluster: logical.Root}
	changed, err := c.answerAwait(t.Context(), member.ID{Role: member.Shard, Name: "alpha"}, []held{{bad, "1"}, {good, "former"}})
	if err != nil || !slices.Contains(changed, good) {
		t.Errorf("the answer is %v, %v", changed, err)
	}
}
