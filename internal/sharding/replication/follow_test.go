package replication

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func TestAChangeSendsOneBatchAgain(t *testing.T) {
	const sets = 10 * batchSets
	calls, sent := map[*batch]context.Context{}, 0
	all := newBatches(func(b *batch) { calls[b] = nil })
	track := func(i int, version string) {
		all.track(fmt.Sprint("shard", i%2), Set{Name: fmt.Sprint(i)}, version)
		for b, call := range calls {
			if call == nil || call.Err() != nil {
				have, changed, stop := b.hold(t.Context())
				t.Cleanup(stop)
				calls[b], sent = changed, sent+len(have)
			}
		}
	}
	for i := range sets {
		track(i, "1")
	}
	for _, step := range []struct {
		version string
		sent    int
	}{{"1", 0}, {"2", batchSets}, {"", batchSets - 1}, {"", 0}, {"3", batchSets}} {
		sent = 0
		track(7, step.version)
		if sent != step.sent || len(calls) != sets/batchSets {
			t.Errorf("the version %q sent %d sets again, and there are %d calls", step.version, sent, len(calls))
		}
	}
}

func TestABadSetHidesNoOthersChange(t *testing.T) {
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	root := &joinfile.Identity{File: &joinfile.File{ID: joinfile.Root}}
	peers := rpc.New(func() *joinfile.Identity { return root }, rpc.NoRefresh)
	c := New(peers, placement.NewTable(peers), &object.Store{DB: db}, jobs.NewQueue(), nil)
	kinds := map[string]Kind{"secrets": {Resources: []object.Resource{object.BuiltIn("", "secrets")}}}
	if err := c.Freeze(Config{Kinds: kinds}); err != nil {
		t.Fatal(err)
	}
	bad, good := Set{Kind: "unheard-of", Cluster: logicalcluster.Root}, Set{Kind: "secrets", Cluster: logicalcluster.Root}
	changed, err := c.answerAwait(t.Context(), joinfile.ID{Role: joinfile.Shard, Name: "alpha"}, []held{{bad, "1"}, {good, "former"}})
	if err != nil || !slices.Contains(changed, good) {
		t.Errorf("the answer is %v, %v", changed, err)
	}
}
