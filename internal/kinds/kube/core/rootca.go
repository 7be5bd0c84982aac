package core

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const rootCAName = "kube-root-ca.crt"

// rootCACodec stores kube-root-ca.crt without its data, and supplies the
// server's present CA on each read. A rotation so rewrites no namespace.
type rootCACodec struct {
	object.Codec
	rootCA func() []byte
}

func (c rootCACodec) Encode(obj runtime.Object) (object.Value, error) {
	if cm := obj.(*corev1.ConfigMap); cm.Name == rootCAName {
		obj = &corev1.ConfigMap{ObjectMeta: cm.ObjectMeta}
	}
	return c.Codec.Encode(obj)
}

func (c rootCACodec) Decode(stored *object.Stored, into runtime.Object) error {
	err := c.Codec.Decode(stored, into)
	if stored.Name == rootCAName {
		into.(*corev1.ConfigMap).Data = map[string]string{corev1.ServiceAccountRootCAKey: string(c.rootCA())}
	}
	return err
}

func (k *Kinds) publishRootCA() {
	k.Keep(k.ConfigMaps.Resource, rootCAName, func(tx *kv.Tx, cluster logicalcluster.ID, namespace string) error {
		return k.ConfigMaps.Ensure(tx, cluster, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: rootCAName, Namespace: namespace}})
	})
}

// Keep has ensure create the named object in each new namespace, and again whenever it is deleted.
func (k *Kinds) Keep(resource object.Resource, name string, ensure Furnisher) {
	k.Furnish(ensure)
	restoring := k.env.Jobs.Register("restore-"+resource.Name, func(job *jobs.Job) error {
		cluster, namespace := logicalcluster.ID(job.Args[0]), job.Args[1]
		return job.Update(func(tx *kv.Tx) error {
			if open, err := k.Accepts(&tx.Reader, cluster, namespace); err != nil || !open {
				return err
			}
			return ensure(tx, cluster, namespace)
		})
	})
	k.env.Objects.AddObserver(func(tx *kv.Tx, ref object.Ref, _, next *object.Stored) error {
		if next != nil || ref.Resource != resource || ref.Name != name {
			return nil
		}
		open, err := k.Accepts(&tx.Reader, ref.Cluster, ref.Namespace)
		if open {
			restoring.Add(tx, string(ref.Cluster), ref.Namespace)
		}
		return err
	})
}
