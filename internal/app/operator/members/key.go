package members

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/authority"
	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
)

const keyVolume = "encryption-key"

func (m *server) keySecret() string { return m.name + "-encryption-key" }

// ensureKey makes a shard's key file, unless there is one: that may be the user's, from a restore.
// It has no owner, so it outlasts the shard as its data does. workload may be nil.
func ensureKey(ctx context.Context, c client.Client, m *server, workload client.Object) error {
	err := c.Get(ctx, client.ObjectKey{Namespace: m.obj.GetNamespace(), Name: m.keySecret()}, &corev1.Secret{})
	if !apierrors.IsNotFound(err) {
		return err
	}
	if mountsKey(workload) {
		return fault.Problemf(host.InvalidReference, "the Secret %s is gone, and no new key could read the shard's Secrets: "+
			"put it back, or take the key from a backup", m.keySecret())
	}
	ring, err := encryption.NewKeyring()
	if err != nil {
		return err
	}
	key := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: m.keySecret(), Labels: map[string]string{authority.RootShardLabel: m.rootShard}},
		Data:       map[string][]byte{encryption.FileName: []byte(ring.Text())},
	}
	if err := host.SetOwnerAnnotation(c, m.obj, key); err != nil {
		return err
	}
	return c.Create(ctx, key, client.FieldOwner(host.FieldManager)) // unlike an apply, this can never replace a key
}

func mountsKey(workload client.Object) bool {
	var volumes []corev1.Volume
	switch w := workload.(type) {
	case *appsv1.Deployment:
		volumes = w.Spec.Template.Spec.Volumes
	case *appsv1.StatefulSet:
		volumes = w.Spec.Template.Spec.Volumes
	}
	return slices.ContainsFunc(volumes, func(volume corev1.Volume) bool { return volume.Name == keyVolume })
}

// strategyOf stops all of a shard's replicas at once when they first get the key. Those of
// storage format 1 could not read what a new one writes, which therefore does not start beside them.
func strategyOf(m *server, existing client.Object) appsv1.DeploymentStrategy {
	all := intstr.FromString("100%")
	old, exists := existing.(*appsv1.Deployment)
	if !exists || m.shard == nil {
		return appsv1.DeploymentStrategy{}
	}
	rolling := old.Spec.Strategy.RollingUpdate
	underWay := rolling != nil && rolling.MaxUnavailable != nil && *rolling.MaxUnavailable == all && !rolloutOf(old).current
	if mountsKey(old) && !underWay {
		return appsv1.DeploymentStrategy{}
	}
	return appsv1.DeploymentStrategy{
		Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxUnavailable: &all, MaxSurge: new(intstr.FromInt32(0)),
		},
	}
}
