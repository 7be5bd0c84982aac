package core

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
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
	k.RootCA = k.NewDefault(k.ConfigMaps.Resource, rootCAName, func(tx *kv.Tx, cluster logicalcluster.ID, namespace string) error {
		return k.ConfigMaps.Ensure(tx, cluster, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: rootCAName, Namespace: namespace}})
	})
}
