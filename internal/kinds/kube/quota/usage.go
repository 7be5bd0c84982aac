package quota

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func (q *Quotas) installUsage() {
	q.recounting = q.deps.Jobs.Register("quota", q.recountNamespace)
	q.recountingAll = q.deps.Jobs.Register("quotas", q.recountWorkspace)
}

// followAPIs has usage counted again when the workspace gains or loses a resource.
func (q *Quotas) followAPIs(tx *kv.Tx, id logicalcluster.ID, old, next *object.Stored) error {
	if old == nil || next == nil {
		return nil
	}
	if inUse, err := q.inUse(&tx.Reader, id); err != nil || !inUse {
		return err
	}
	before, err := old.Meta()
	if err != nil {
		return err
	}
	after, err := next.Meta()
	if err == nil && before.Annotations[directory.OwnersAnnotation] != after.Annotations[directory.OwnersAnnotation] {
		q.recountingAll.Add(tx, string(id))
	}
	return err
}

func (q *Quotas) recountWorkspace(job *jobs.Job) error {
	return job.Walk(q.table.Resource.In(logicalcluster.ID(job.Args[0]), ""), func(quota *kv.Entry) error {
		return job.Update(func(tx *kv.Tx) error {
			q.recounting.Add(tx, job.Args[0], object.RefOf(quota.Key).Namespace)
			return nil
		})
	})
}

// recountNamespace counts inside its transactions. Those depend on the job's
// record, which every counted change writes, so no stale number is stored.
func (q *Quotas) recountNamespace(job *jobs.Job) error {
	id, namespace := logicalcluster.ID(job.Args[0]), job.Args[1]
	for entry, err := range job.Scan(q.table.Resource.In(id, namespace)) {
		if err != nil {
			return err
		}
		err := job.Update(func(tx *kv.Tx) error {
			return q.table.Edit(tx, id, namespace, object.RefOf(entry.Key).Name, func(quota *corev1.ResourceQuota) (err error) {
				quota.Status.Hard = quota.Spec.Hard
				quota.Status.Used, err = q.usage(tx.WithoutPreconditions(), id, quota)
				return err
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// usage leaves out the resources that the workspace does not store. Of all else that it cannot have, such as CPUs, it uses none.
func (q *Quotas) usage(r *kv.Reader, id logicalcluster.ID, quota *corev1.ResourceQuota) (corev1.ResourceList, error) {
	used, counts := corev1.ResourceList{}, counter{r, id, map[kv.Prefix]int64{}}
	for name := range quota.Spec.Hard {
		var count int64
		if what, ok := counted(quota, name); ok {
			entry, err := q.deps.Catalog.Lookup(r, id, what)
			if err != nil {
				return nil, err
			}
			if entry == nil || entry.Resource.GroupResource() != what {
				continue
			}
			if count, err = counts.of(entry.Resource, quota.Namespace, isClusterScoped(quota)); err != nil {
				return nil, err
			}
		}
		used[name] = *resource.NewQuantity(count, resource.DecimalSI)
	}
	return used, nil
}
