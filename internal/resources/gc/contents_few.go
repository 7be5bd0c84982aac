package gc

import (
	"errors"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// few is the most keys of a workspace that DeleteFew takes on.
const few = 24

var errHeld = errors.New("an object does not go at once")

// DeleteFew removes the objects of a small workspace, which is closed to new ones, stage after stage as calls of DeleteContents would.
// But it looks only once, and one transaction spans as many stages as it can. It calls finish in the one that leaves the workspace empty.
// If there are many objects, or one does not go at once, it reports false and leaves the rest to DeleteContents.
func DeleteFew(
	job *jobs.Job, objects *object.Store, id logicalcluster.ID, stages [][]kv.Prefix, finish func(*kv.Tx) error,
) (finished bool, _ error) {
	// A dependent that gets its owner after this is going anyway.
	owners := ownerIndex.In(string(id))
	closed, err := job.ReadClosed(append(slices.Concat(stages...), owners), few)
	if err != nil || closed == nil || slices.ContainsFunc(closed.Keys, owners.Contains) {
		return false, err
	}
	for !finished {
		var left []kv.Key
		err := job.Update(func(tx *kv.Tx) (err error) {
			tx.Know(closed)
			if left, err = removeStages(tx, objects, closed.Keys, stages); err != nil || len(left) > 0 {
				return err
			}
			return finish(tx)
		})
		// DeleteContents knows what to do about each of these.
		if errors.Is(err, errHeld) || errors.Is(err, kv.ErrSharedRevision) ||
			errors.Is(err, kv.ErrTooLarge) || errors.Is(err, kv.ErrRunaway) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		closed.Keys, finished = left, len(left) == 0
	}
	return true, nil
}

// removeStages deletes what the transaction has room for, and returns the keys that are left.
func removeStages(tx *kv.Tx, objects *object.Store, keys []kv.Key, stages [][]kv.Prefix) ([]kv.Key, error) {
	left := slices.Clone(keys)
	for _, prefixes := range stages {
		inStage := func(key kv.Key) bool {
			return slices.ContainsFunc(prefixes, func(prefix kv.Prefix) bool { return prefix.Contains(key) })
		}
		for _, key := range left {
			if inStage(key) && tx.Admits(key) {
				if err := removeAtOnce(tx, objects, key); err != nil {
					return nil, err
				}
			}
		}
		left = slices.DeleteFunc(left, tx.Deletes)
		if slices.ContainsFunc(left, inStage) {
			break
		}
	}
	return left, nil
}

func removeAtOnce(tx *kv.Tx, objects *object.Store, key kv.Key) error {
	stored, err := objects.Get(&tx.Reader, object.RefOf(key))
	if err != nil || stored == nil || len(stored.Data) > kv.PageBytes/few {
		return errors.Join(errHeld, err)
	}
	if err := objects.Remove(tx, stored); err != nil || !tx.Deletes(key) {
		return errors.Join(errHeld, err)
	}
	return nil
}
