package gc

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// examine deletes an object that no owner keeps. One that is kept loses its
// references to the others. gone, unless empty, is the hash of a UID that has
// been deleted, which still counts after the owner's CRD or binding has followed it.
func (c *Collector) examine(tx *kv.Tx, ref object.Ref, gone string) error {
	stored, meta, err := c.load(&tx.Reader, ref)
	if err != nil || stored == nil || object.Terminating(meta) {
		return err
	}
	var keepers []metav1.OwnerReference
	awaited := false
	for _, reference := range meta.OwnerReferences {
		standing, _, err := c.findOwner(&tx.Reader, ref, reference)
		if err != nil {
			return err
		}
		if standing == unserved && hashOf(reference.UID) == gone {
			standing = absent
		}
		if standing.keeps() {
			keepers = append(keepers, reference)
		}
		awaited = awaited || standing == waiting
	}
	switch {
	case len(keepers) == len(meta.OwnerReferences):
		return nil
	case len(keepers) > 0 || ref.Resource == c.clusters.Store.Resource || c.spared(ref):
		return c.edit(tx, stored, func(meta *metav1.ObjectMeta) { meta.OwnerReferences = keepers })
	case !awaited:
		return c.objects.Remove(tx, stored)
	}

	// An owner that waits for this object waits for its dependents too.
	switch none, err := tx.Empty(dependentsOf(ref.Cluster, meta.UID)); {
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
