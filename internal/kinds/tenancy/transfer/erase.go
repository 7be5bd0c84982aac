package transfer

import (
	"cmp"
	"errors"

	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Discard has a job erase a workspace that is, or that tx leaves, hidden. No watch hears of that.
func (t *Transfers) Discard(tx *kv.Tx, id logicalcluster.ID, path logicalcluster.Path) {
	Seal{ID: id, Path: path, Purpose: erasing}.Put(tx)
	t.erasing.Add(tx, string(id))
}

// Erase is Discard that returns when the workspace has gone, unless that has another seal by now.
func (t *Transfers) Erase(r *kv.Reader, seal Seal) error {
	if seal.Purpose != erasing {
		_, err := kv.Update(r, func(tx *kv.Tx) error {
			err := seal.Require(tx)
			t.Discard(tx, seal.ID, seal.Path)
			return err
		})
		if err != nil {
			return ignoreBrokenSeal(err)
		}
	}
	return t.erase(r, Seal{ID: seal.ID, Path: seal.Path, Purpose: erasing})
}

// ignoreBrokenSeal is for whoever erases what another has finished erasing.
func ignoreBrokenSeal(err error) error {
	if errors.Is(err, ErrSealBroken) {
		return nil
	}
	return err
}

func (t *Transfers) eraseInJob(job *jobs.Job) error {
	job.LiftTimeout()
	seal, err := SealOf(job.Reader, logicalcluster.ID(job.Args[0]))
	if err != nil || seal == nil || seal.Purpose != erasing {
		return err
	}
	return t.erase(job.Reader, *seal)
}

func (t *Transfers) erase(r *kv.Reader, seal Seal) error {
	if err := t.EraseContent(r, seal); err != nil {
		return ignoreBrokenSeal(err)
	}
	_, err := kv.Update(r.WithoutRemote(), func(tx *kv.Tx) error {
		stored, err := t.deps.Objects.GetAsStored(&tx.Reader, directory.Resource.Ref(seal.ID, "", core.LogicalClusterName))
		if err = cmp.Or(err, seal.Require(tx)); err != nil {
			return err
		}
		if stored != nil {
			lc, err := t.deps.Clusters.Store.Open(stored)
			if err != nil {
				return err
			}
			if err := cmp.Or(t.place(tx, seal, stored, nil), t.deps.Links.RelinkCluster(tx, seal.ID, lc)); err != nil {
				return err
			}
		}
		tx.Delete(t.erasing.Key(string(seal.ID)))
		tx.Delete(kv.Hidden.Key(string(seal.ID)))
		return nil
	})
	return ignoreBrokenSeal(err)
}

// EraseContent removes all of a hidden workspace but its LogicalCluster. Finalizers do not count, since no controller can see the objects.
func (t *Transfers) EraseContent(r *kv.Reader, seal Seal) error {
	view, err := t.View(r, seal.ID, 0)
	if err != nil {
		return err
	}
	return InPages(func(page []*kv.Entry) error {
		return inBatches(r, seal, page, func(*kv.Entry) int { return 0 }, func(tx *kv.Tx, entry *kv.Entry) error {
			return t.eraseKey(tx, seal, entry)
		})
	}, view.Content(), view.reader.Scan(stagedIn(seal.ID)))
}

func (t *Transfers) eraseKey(tx *kv.Tx, seal Seal, entry *kv.Entry) error {
	if !kv.Objects.Contains(entry.Key) {
		tx.Delete(entry.Key)
		return nil
	}
	old, err := t.deps.Objects.GetAsStored(&tx.Reader, object.RefOf(entry.Key))
	if kv.IsDamage(err) {
		tx.Delete(entry.Key) // coppice check finds the index keys that it leaves
		return nil
	} else if old == nil {
		return err
	}
	return t.place(tx, seal, old, nil)
}

// Forget drops the keys that outlast the objects of a workspace which tx deletes.
func (t *Transfers) Forget(tx *kv.Tx, id logicalcluster.ID) {
	if hidden, _ := tx.DB().IsHidden(string(id)); hidden {
		tx.Delete(kv.Hidden.Key(string(id)))
	}
	if t.deps.Placement.Relocation(id).Generation > 0 {
		tx.Delete(serviceaccount.FormerIssuersKey(id))
	}
}
