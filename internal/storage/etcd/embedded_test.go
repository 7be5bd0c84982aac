package etcd

import (
	"bytes"
	"fmt"
	"runtime"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// An election in the middle of the replay would end the process with a panic of raft's. One core makes that likely.
func TestALongLogIsReplayedOnEachStart(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const writes, starts = 6000, 20
	dir := t.TempDir()
	with := func(use func(kv.Engine) error) {
		engine, err := Embed(t.Context(), dir, DefaultEmbeddedQuota)
		if err != nil {
			t.Fatal(err)
		}
		if err := use(engine); err != nil {
			t.Error(err)
		}
		if err := engine.Close(); err != nil {
			t.Fatal(err)
		}
	}
	with(func(engine kv.Engine) error {
		var group errgroup.Group
		group.SetLimit(64)
		for i := range writes {
			group.Go(func() error {
				write := kv.Write{Span: kv.Span{Key: fmt.Sprint("k/", i)}, Value: bytes.Repeat([]byte("x"), 4000)}
				_, _, err := engine.Commit(t.Context(), nil, []kv.Write{write})
				return err
			})
		}
		return group.Wait()
	})
	for range starts {
		with(func(engine kv.Engine) error {
			found, err := engine.Range(t.Context(), kv.Query{Span: kv.Below("k/"), CountOnly: true})
			if err == nil && found.Count != writes {
				err = fmt.Errorf("%d of %d keys are left", found.Count, writes)
			}
			return err
		})
	}
}
