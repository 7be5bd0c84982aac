package gc

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// settle takes the segments of an object's key.
func (c *Collector) settle(job *jobs.Job) error {
	ref := object.RefOf(kv.Objects.Key(job.Args...))
	switch stored, meta, err := c.load(job.Reader, ref); {
	case err != nil || stored == nil:
		return err
	case finalizing(meta, metav1.FinalizerOrphanDependents):
		return c.orphanDependents(job, ref, meta.UID)
	case finalizing(meta, metav1.FinalizerDeleteDependents):
		if err := c.breakCycles(job, stored, meta); err != nil {
			return err
		}
		return c.release(job, ref, meta.UID, metav1.FinalizerDeleteDependents, blockersOf(ref.Cluster, meta.UID))
	default:
		c.reportMisplaced(job, ref, meta)
	}
	return job.Update(func(tx *kv.Tx) error { return c.examine(tx, ref, "") })
}

func (c *Collector) orphanDependents(job *jobs.Job, owner object.Ref, uid types.UID) error {
	dependents := dependentsOf(owner.Cluster, uid)
	err := job.Walk(dependents, func(entry *kv.Entry) error {
		return job.Update(func(tx *kv.Tx) error {
			dependent, err := c.objects.Get(&tx.Reader, dependentAt(entry.Key))
			if err != nil || dependent == nil {
				return err
			}
			return c.edit(tx, dependent, func(meta *metav1.ObjectMeta) {
				meta.OwnerReferences = slices.DeleteFunc(meta.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == uid })
			})
		})
	})
	if err != nil || job.Waiting() {
		return err
	}
	if err := c.release(job, owner, uid, metav1.FinalizerOrphanDependents, dependents); err != nil || !job.Waiting() {
		return err
	}
	return job.ContinueFrom("") // more have come meanwhile
}

// release removes a finalizer if nothing is left below awaited, and otherwise keeps the job open.
func (c *Collector) release(job *jobs.Job, ref object.Ref, uid types.UID, finalizer string, awaited kv.Prefix) error {
	var held bool
	err := job.Update(func(tx *kv.Tx) error {
		held = false
		stored, meta, err := c.load(&tx.Reader, ref)
		if err != nil || stored == nil || meta.UID != uid {
			return err
		}
		none, err := tx.Empty(awaited)
		held = !none
		if err != nil || held {
			return err
		}
		return c.edit(tx, stored, func(meta *metav1.ObjectMeta) { object.RemoveFinalizer(meta, finalizer) })
	})
	if held {
		job.WaitFor(awaited, ref.Key())
	}
	return err
}

// breakCycles stops an object from blocking an owner that it is itself waiting
// for. The last member of a cycle to get its deletionTimestamp sees all the others waiting.
func (c *Collector) breakCycles(job *jobs.Job, stored *object.Stored, meta *metav1.ObjectMeta) error {
	waitingOwner := func(dependent object.Ref, reference metav1.OwnerReference) (object.Ref, []metav1.OwnerReference, error) {
		state, owner, err := c.findOwner(job.Reader, dependent, reference)
		if err != nil || state != waiting {
			return object.Ref{}, nil, err
		}
		further, err := ownerReferences(owner)
		return owner.Ref, further, err
	}
	circular := sets.New[types.UID]()
	for _, reference := range meta.OwnerReferences {
		closes, err := closesCycle(meta.UID, stored.Ref, reference, waitingOwner)
		if err != nil {
			return err
		}
		if closes {
			circular.Insert(reference.UID)
		}
	}
	if len(circular) == 0 {
		return nil
	}
	return job.Update(func(tx *kv.Tx) error {
		current, now, err := c.load(&tx.Reader, stored.Ref)
		if err != nil || current == nil || now.UID != meta.UID {
			return err
		}
		return c.edit(tx, current, func(meta *metav1.ObjectMeta) {
			for i, reference := range meta.OwnerReferences {
				if circular.Has(reference.UID) {
					meta.OwnerReferences[i].BlockOwnerDeletion = new(false)
				}
			}
		})
	})
}
