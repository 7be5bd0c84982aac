package quota

import (
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Enforce observes every write. It counts creates and deletes, and refuses a create for which a quota has no room.
func (q *Quotas) Enforce(tx *kv.Tx, change object.Change) error {
	switch {
	case change.Resource == q.deps.Clusters.Store.Resource:
		return q.followAPIs(tx, change.Cluster, change.Old, change.New)
	case change.Old != nil && change.New != nil:
		// A client may write a quota's status, but only the truth lasts.
		if change.Resource == q.table.Resource && change.Origin.Subresource == "status" {
			q.recounting.Add(tx, string(change.Cluster), change.Namespace)
		}
		return nil
	}
	limits, err := q.limitsOn(&tx.Reader, change.Ref)
	if err != nil || len(limits) == 0 {
		return err
	}
	for _, l := range limits {
		q.recounting.Add(tx, string(change.Cluster), l.namespace)
	}
	// What the server creates, such as kube-root-ca.crt, counts but is never refused.
	if change.New == nil || !change.Origin.Client {
		return nil
	}
	// Creates that share any limit have the same first one. Its lock must be read before the objects are counted.
	lock := lockKey(change.Cluster, limits[0].namespace, limits[0].quota)
	if _, err := tx.Get(lock); err != nil {
		return err
	}
	tx.Put(lock, nil)
	return requireRoom(&tx.Reader, change.Ref, limits)
}

// requireRoom refuses one more object in the words of Kubernetes, naming the first quota that is full.
func requireRoom(r *kv.Reader, ref object.Ref, limits []limit) error {
	counts := counter{r, ref.Cluster, map[kv.Prefix]int64{}}
	var full *limit
	var requested, used, limited []string
	for _, l := range limits {
		if full != nil && (l.namespace != full.namespace || l.quota != full.quota) {
			break
		}
		count, err := counts.of(ref.Resource, l.namespace, l.clusterScoped)
		if err != nil {
			return err
		}
		if l.hard.CmpInt64(count+1) < 0 {
			full = &l
			requested = append(requested, fmt.Sprintf("%s=1", l.name))
			used = append(used, fmt.Sprintf("%s=%s", l.name, resource.NewQuantity(count, resource.DecimalSI)))
			limited = append(limited, fmt.Sprintf("%s=%s", l.name, &l.hard))
		}
	}
	if full == nil {
		return nil
	}
	return apierrors.NewForbidden(ref.Resource.GroupResource(), ref.Name,
		fmt.Errorf("exceeded quota: %s, requested: %s, used: %s, limited: %s",
			full.quota, strings.Join(requested, ","), strings.Join(used, ","), strings.Join(limited, ",")))
}

// counter counts committed objects in etcd's index, each range once.
type counter struct {
	reader  *kv.Reader
	cluster logicalcluster.ID
	known   map[kv.Prefix]int64
}

func (c counter) of(what object.Resource, namespace string, clusterScoped bool) (int64, error) {
	if clusterScoped {
		namespace = ""
	}
	prefix := what.In(c.cluster, namespace)
	if _, ok := c.known[prefix]; !ok {
		count, err := c.reader.Count(prefix, kv.PageOptions{})
		if err != nil {
			return 0, err
		}
		c.known[prefix] = count
	}
	return c.known[prefix], nil
}

// EnforceOnDryRun is the admission plugin for the creates that reach no transaction.
func (q *Quotas) EnforceOnDryRun(a *admissionchain.Write) error {
	target := a.Target
	if a.GetOperation() != admission.Create || !a.IsDryRun() || a.GetSubresource() != "" || target.Resource == (object.Resource{}) {
		return nil
	}
	obj, err := meta.Accessor(a.GetObject())
	if err != nil {
		return err
	}
	r, ref := a.Reader, target.Resource.Ref(target.Cluster, obj.GetNamespace(), obj.GetName())
	limits, err := q.limitsOn(r, ref)
	if err != nil {
		return err
	}
	return requireRoom(r, ref, limits)
}
