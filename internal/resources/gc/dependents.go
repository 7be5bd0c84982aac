package gc

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/types"

	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// visitDependents takes a cluster, then perhaps the hash of an owner's UID, then perhaps ownerGone.
func (c *Collector) visitDependents(job *jobs.Job) error {
	within, gone := job.Args, ""
	if len(within) > 2 {
		within, gone = within[:2], within[1]
	}
	return job.Walk(ownerIndex.In(within...), func(entry *kv.Entry) error {
		return job.Update(func(tx *kv.Tx) error { return c.examine(tx, dependentAt(entry.Key), gone) })
	})
}

// examine acts on the verdict on one object. gone, unless empty, is the hash of an owner's UID that has been deleted.
func (c *Collector) examine(tx *kv.Tx, ref object.Ref, gone string) error {
	stored, meta, err := c.load(&tx.Reader, ref)
	if err != nil || stored == nil || object.Terminating(meta) {
		return err
	}
	states := make([]ownerState, len(meta.OwnerReferences))
	for i, reference := range meta.OwnerReferences {
		if states[i], _, err = c.findOwner(&tx.Reader, ref, reference); err != nil {
			return err
		}
	}
	spared := ref.Resource == c.clusters.Store.Resource || c.spared(ref)
	decided, kept := judge(meta.OwnerReferences, states, gone, spared)
	switch decided {
	case dropReferences:
		return c.edit(tx, stored, func(meta *metav1.ObjectMeta) { meta.OwnerReferences = kept })
	case deleteInBackground:
		return c.objects.Remove(tx, stored)
	case deleteInForeground:
		return c.deleteAfterDependents(tx, stored, meta.UID)
	default:
		return nil
	}
}

func (c *Collector) deleteAfterDependents(tx *kv.Tx, stored *object.Stored, uid types.UID) error {
	switch none, err := tx.Empty(dependentsOf(stored.Cluster, uid)); {
	case err != nil:
		return err
	case none:
		return c.objects.Remove(tx, stored)
	}
	return c.edit(tx, stored, func(meta *metav1.ObjectMeta) {
		object.RemoveFinalizer(meta, metav1.FinalizerOrphanDependents)
		object.AddFinalizer(meta, metav1.FinalizerDeleteDependents)
		object.SetDeletionTimestamp(meta)
	})
}
