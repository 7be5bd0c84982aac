package etcd

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// An election in the middle of the replay would end the process with a panic of raft's. One core makes that likely.
func TestALongLogIsReplayedOnEachStart(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const writes, starts = 6000, 20
	dir := t.TempDir()
	with := func(use func(*clientv3.Client) error) {
		connection, err := Embed(t.Context(), dir, DefaultEmbeddedQuota)
		if err != nil {
			t.Fatal(err)
		}
		if err := use(connection.Client); err != nil {
			t.Error(err)
		}
		if err := connection.Close(); err != nil {
			t.Fatal(err)
		}
	}
	with(func(client *clientv3.Client) error {
		var group errgroup.Group
		group.SetLimit(64)
		for i := range writes {
			group.Go(func() error {
				_, err := client.Put(t.Context(), fmt.Sprint("k", i), strings.Repeat("x", 4000))
				return err
			})
		}
		return group.Wait()
	})
	for range starts {
		with(func(client *clientv3.Client) error {
			found, err := client.Get(t.Context(), "k", clientv3.WithPrefix(), clientv3.WithCountOnly())
			if err == nil && found.Count != writes {
				err = fmt.Errorf("%d of %d keys are left", found.Count, writes)
			}
			return err
		})
	}
}
