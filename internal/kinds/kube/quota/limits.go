package quota

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// countKey holds the number of a workspace's quotas, and is absent while it
// has none. It is written whenever a limit changes, and every create and delete
// reads it in its transaction, so none commits under limits that it has not seen.
func countKey(cluster logicalcluster.ID) kv.Key { return kv.Indexes.In("quotas").Key(string(cluster)) }

// lockKey is read and written by each create that a quota limits, so that of two that counted the same objects only one commits.
func lockKey(cluster logicalcluster.ID, namespace, quota string) kv.Key {
	return kv.Indexes.In("quota-turn").Key(string(cluster), namespace, quota)
}

// KeysOf returns the keys that the quotas of a workspace keep beside their objects.
func KeysOf(cluster logicalcluster.ID) []kv.Range {
	return []kv.Range{countKey(cluster), kv.Indexes.In("quota-turn", string(cluster))}
}

// limit is one entry of a quota's spec.hard.
type limit struct {
	namespace, quota string
	clusterScoped    bool
	name             corev1.ResourceName
	hard             resource.Quantity
}

// limitsByResource keeps each resource's limits in the order of their quotas, and then of their names.
type limitsByResource map[schema.GroupResource][]limit

func isClusterScoped(quota *corev1.ResourceQuota) bool {
	return quota.Namespace == AdminNamespace && quota.Annotations[ClusterScopedAnnotation] == "true"
}

// counted returns the resource whose objects a name in spec.hard counts, if any.
func counted(quota *corev1.ResourceQuota, name corev1.ResourceName) (schema.GroupResource, bool) {
	if len(quota.Spec.Scopes) > 0 || (quota.Spec.ScopeSelector != nil && len(quota.Spec.ScopeSelector.MatchExpressions) > 0) {
		return schema.GroupResource{}, false // scopes select pods and claims
	}
	switch name {
	case corev1.ResourceConfigMaps, corev1.ResourceSecrets, corev1.ResourceQuotas:
		return schema.GroupResource{Resource: string(name)}, true
	}
	rest, isCount := strings.CutPrefix(string(name), "count/")
	return schema.ParseGroupResource(rest), isCount
}

func (q *Quotas) installLimits() {
	q.counter = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (*kv.Entry, int, error) { return entry, 0, nil })
	q.limits = object.ListProjection(q.table, func(all []*corev1.ResourceQuota) (limitsByResource, error) {
		limits := limitsByResource{}
		for _, quota := range all {
			for _, name := range sortedNames(quota.Spec.Hard) {
				if what, ok := counted(quota, name); ok {
					limits[what] = append(limits[what], limit{
						quota.Namespace, quota.Name, isClusterScoped(quota), name, quota.Spec.Hard[name],
					})
				}
			}
		}
		return limits, nil
	})
	kinds.SetStorageHooks(q.deps.Registry, q.table, object.Hooks[corev1.ResourceQuota]{OnWrite: q.onWrite, OnDelete: onDelete})
}

// inUse reports whether the workspace has quotas. If so, the cached limits are no older than the count that the transaction has read.
func (q *Quotas) inUse(r *kv.Reader, cluster logicalcluster.ID) (bool, error) {
	counter, err := q.counter.Get(r, countKey(cluster))
	if db := q.deps.Objects.DB; err == nil && counter != nil && counter.Revision > db.Revision() {
		err = db.Sync(r.Context())
	}
	return counter != nil, err
}

// limitsOn returns the limits that count an object, the cluster-scoped ones first.
func (q *Quotas) limitsOn(r *kv.Reader, ref object.Ref) ([]limit, error) {
	if inUse, err := q.inUse(r, ref.Cluster); err != nil || !inUse {
		return nil, err
	}
	var wide, narrow []limit
	for _, namespace := range slices.Compact([]string{AdminNamespace, ref.Namespace}) {
		if namespace == "" {
			continue
		}
		limits, err := q.limits.Get(r, q.table.Resource.In(ref.Cluster, namespace))
		if err != nil {
			return nil, err
		}
		for _, l := range limits[ref.Resource.GroupResource()] {
			if l.clusterScoped {
				wide = append(wide, l)
			} else if namespace == ref.Namespace {
				narrow = append(narrow, l)
			}
		}
	}
	return append(wide, narrow...), nil
}

func (q *Quotas) onWrite(tx *kv.Tx, cluster logicalcluster.ID, old, next *corev1.ResourceQuota) error {
	switch {
	case old == nil:
		q.recounting.AddAndRun(tx, string(cluster), next.Namespace)
		return updateCount(tx, cluster, +1)
	case isClusterScoped(old) != isClusterScoped(next) || !equality.Semantic.DeepEqual(old.Spec, next.Spec):
		q.recounting.AddAndRun(tx, string(cluster), next.Namespace)
		return updateCount(tx, cluster, 0)
	}
	return nil
}

func onDelete(tx *kv.Tx, cluster logicalcluster.ID, old *corev1.ResourceQuota) error {
	tx.Delete(lockKey(cluster, old.Namespace, old.Name))
	return updateCount(tx, cluster, -1)
}

func updateCount(tx *kv.Tx, cluster logicalcluster.ID, change int) error {
	key, count := countKey(cluster), 0
	counter, err := tx.Get(key)
	if err != nil {
		return err
	}
	if counter != nil {
		if count, err = strconv.Atoi(string(counter.Value)); err != nil {
			return fmt.Errorf("the workspace's number of quotas is damaged: %w", err)
		}
	}
	count += change
	if count > 0 {
		tx.Put(key, []byte(strconv.Itoa(count)))
	} else {
		tx.Delete(key)
	}
	return nil
}
