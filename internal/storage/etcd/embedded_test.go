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

func TestThePastHasEachChangeOnceAfterEtcdHasCommittedItsBuffer(t *testing.T) {
	engine, err := Embed(t.Context(), t.TempDir(), DefaultEmbeddedQuota)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = engine.Close() }()
	e := engine.(*embedded)
	from := e.Revision() + 1
	const writes = 3
	for i := range writes {
		if _, _, err := e.Commit(t.Context(), nil, []kv.Write{{Span: kv.Span{Key: fmt.Sprint("k/", i)}}}); err != nil {
			t.Fatal(err)
		}
	}
	for range 2 { // the first read has etcd copy the buffer
		if events, _, err := e.readEvents(kv.Below("k/"), from, e.Revision()+1); err != nil || len(events) != writes {
			t.Fatalf("there are %d events for %d writes: %v", len(events), writes, err)
		}
		e.server.Backend().ForceCommit()
	}
}
