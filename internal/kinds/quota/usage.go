package quota

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

func (q *quotas) installUsage() {
	q.recounting = q.env.Jobs.Register("quota", q.recountNamespace)
	q.recountingAll = q.env.Jobs.Register("quotas", q.recountWorkspace)
}

// followAPIs has usage counted again when the workspace gains or loses a resource.
func (q *quotas) followAPIs(tx *store.Tx, id logical.ID, old, next *object.Stored) error {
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
	if err == nil && before.Annotations[cluster.OwnersAnnotation] != after.Annotations[cluster.OwnersAnnotation] {
		q.recountingAll.Add(tx, string(id))
	}
	return err
}

func (q *quotas) recountWorkspace(job *work.Job) error {
	return job.Walk(q.table.Resource.In(logical.ID(job.Args[0]), ""), func(quota *store.Entry) error {
		return job.Update(func(tx *store.Tx) error {
			q.recounting.Add(tx, job.Args[0], object.RefOf(quota.Key).Namespace)
			return nil
		})
	})
}

// recountNamespace counts inside its transactions. Those guard on the job's
// record, which every counted change writes, so no stale number is stored.
func (q *quotas) recountNamespace(job *work.Job) error {
	id, namespace := logical.ID(job.Args[0]), job.Args[1]
	for entry, err := range job.Scan(q.table.Resource.In(id, namespace)) {
		if err != nil {
			return err
		}
		err := job.Update(func(tx *store.Tx) error {
			return q.table.Edit(tx, id, namespace, object.RefOf(entry.Key).Name, func(quota *corev1.ResourceQuota) (err error) {
				quota.Status.Hard = quota.Spec.Hard
				quota.Status.Used, err = q.usage(tx.Unguarded(), id, quota)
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
func (q *quotas) usage(r *store.Reader, id logical.ID, quota *corev1.ResourceQuota) (corev1.ResourceList, error) {
	used, counts := corev1.ResourceList{}, counter{r, id, map[store.Prefix]int64{}}
	for name := range quota.Spec.Hard {
		var count int64
		if what, ok := counted(quota, name); ok {
			entry, err := q.env.Catalog.Lookup(r, id, what)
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
