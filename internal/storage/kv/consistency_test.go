package kv_test

import (
	"context"
	"slices"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// notingRemote owns every path key, and notes the readers that ask for one.
type notingRemote struct {
	consistencies []kv.Consistency
	comparisons   int
}

func (*notingRemote) Locate(within kv.Range) (kv.Prefix, bool) {
	key, isKey := within.(kv.Key)
	return "", isKey && kv.Paths.Contains(key)
}

func (n *notingRemote) Read(r *kv.Reader, _ kv.Range) ([]*kv.Entry, bool, error) {
	n.consistencies = append(n.consistencies, r.Consistency())
	if r.MustCompare(kv.Copies) {
		n.comparisons++
	}
	return nil, false, nil
}

func TestConsistencyPassesToAllThatComesFromAReader(t *testing.T) {
	t.Parallel()
	local := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	exists := kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (bool, int, error) { return entry != nil, 0, nil })
	read := func(r *kv.Reader) {
		_, err := exists.Get(r, kv.Paths.Key("elsewhere"))
		kit.Must(t, err)
	}
	for consistency, comparisons := range map[kv.Consistency]int{kv.Replicated: 0, kv.Fresh: 1, kv.CopiesOnly: 0} {
		remote := &notingRemote{}
		r := local.WithRemote(remote).Read(t.Context()).WithConsistency(consistency)
		read(r)
		_, err := kv.Update(r, func(tx *kv.Tx) error {
			read(&tx.Reader)
			read(tx.WithoutPreconditions())
			read(tx.FollowUp())
			_, err := new(kv.Memo[bool]).Get(&tx.Reader, "memo", func(r *kv.Reader) (bool, int, error) {
				read(r)
				return true, 0, nil
			})
			return err
		})
		kit.Must(t, err)
		read(local.Read(r.Context())) // the first handle has no remote
		if !slices.Equal(remote.consistencies, slices.Repeat([]kv.Consistency{consistency}, 5)) || remote.comparisons != comparisons {
			t.Errorf("a reader of consistency %d has led to %+v", consistency, remote)
		}
	}
}

func (*notingRemote) Fence(string) (key kv.Key, revision int64, frozen bool) { return "", 0, false }
