package quota

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// observe runs in the transaction of every write.
func (q *quotas) observe(tx *kv.Tx, ref object.Ref, old, next *object.Stored) error {
	switch {
	case ref.Resource == q.env.Clusters.Store.Resource:
		return q.followAPIs(tx, ref.Cluster, old, next)
	case old != nil && next != nil:
		return nil
	}
	limits, err := q.limitsOn(&tx.Reader, ref)
	if err != nil || len(limits) == 0 {
		return err
	}
	for _, l := range limits {
		q.recounting.Add(tx, string(ref.Cluster), l.namespace)
	}
	// What the server creates, such as kube-root-ca.crt, counts but is never refused.
	target := object.TargetFrom(tx.Context())
	if next == nil || target == nil || target.Resource != ref.Resource || target.Cluster != ref.Cluster {
		return nil
	}
	// Creates that share any limit have the same first one. Its turn must be read before the objects are counted.
	turn := turnKey(ref.Cluster, limits[0].namespace, limits[0].quota)
	if _, err := tx.Get(turn); err != nil {
		return err
	}
	tx.Put(turn, nil)
	return requireRoom(&tx.Reader, ref, limits)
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

// dryRuns is the admission plugin for creates that reach no transaction.
type dryRuns struct{ *quotas }

func (dryRuns) Handles(operation admission.Operation) bool { return operation == admission.Create }

func (d dryRuns) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	target := object.TargetFrom(ctx)
	if !a.IsDryRun() || a.GetSubresource() != "" || target.Resource == (object.Resource{}) {
		return nil
	}
	obj, err := meta.Accessor(a.GetObject())
	if err != nil {
		return err
	}
	r, ref := d.env.Objects.DB.Read(ctx), target.Resource.Ref(target.Cluster, obj.GetNamespace(), obj.GetName())
	limits, err := d.limitsOn(r, ref)
	if err != nil {
		return err
	}
	return requireRoom(r, ref, limits)
}
