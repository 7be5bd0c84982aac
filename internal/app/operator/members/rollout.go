package members

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

// writeBudget has a drain take a Deployment's pods one at a time. It never blocks one for good.
func writeBudget(ctx context.Context, c client.Client, m *server) error {
	selector := &metav1.LabelSelector{MatchLabels: m.labels()}
	var all policyv1.PodDisruptionBudgetList
	if err := c.List(ctx, &all, client.InNamespace(m.obj.GetNamespace())); err != nil {
		return err
	}
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: host.Meta(m.name, v1alpha1.Metadata{}, m.labels()),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: selector, MaxUnavailable: new(intstr.FromInt32(1)), UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
		},
	}
	// A pod with two budgets cannot be evicted at all, so the user's own takes the place of this one.
	var own *policyv1.PodDisruptionBudget
	wanted := true
	for i := range all.Items {
		existing := &all.Items[i]
		covers, err := metav1.LabelSelectorAsSelector(existing.Spec.Selector)
		if metav1.IsControlledBy(existing, m.obj) {
			own = existing
		} else if existing.Name == m.name || (err == nil && covers.Matches(labels.Set(m.podLabels()))) {
			wanted = false
		}
	}
	switch {
	case wanted:
		return host.Apply(ctx, c, m.obj, budget)
	case own != nil:
		return client.IgnoreNotFound(c.Delete(ctx, own))
	}
	return nil
}

// replaceStuckPod deletes a pod that is outdated and not ready. Some releases of Kubernetes wait for ever for it to become ready first.
func replaceStuckPod(ctx context.Context, c client.Client, set *appsv1.StatefulSet) error {
	if set.Status.ObservedGeneration < set.Generation || set.Status.ReadyReplicas > 0 {
		return nil
	}
	var pod corev1.Pod
	if err := c.Get(ctx, client.ObjectKey{Namespace: set.Namespace, Name: set.Name + "-0"}, &pod); err != nil {
		return client.IgnoreNotFound(err)
	}
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	if ready || pod.DeletionTimestamp != nil || !metav1.IsControlledBy(&pod, set) ||
		pod.Labels[appsv1.StatefulSetRevisionLabel] == set.Status.UpdateRevision {
		return nil
	}
	return client.IgnoreNotFound(c.Delete(ctx, &pod, client.Preconditions{UID: &pod.UID}))
}

// rollout is the state of a workload's pods.
type rollout struct {
	exists        bool
	wanted, ready int32
	// current says that all pods run the present template.
	current bool
}

func rolloutOf(workload client.Object) rollout {
	switch w := workload.(type) {
	case *appsv1.Deployment:
		wanted := ptr.Deref(w.Spec.Replicas, 1)
		return rollout{
			true, wanted, w.Status.ReadyReplicas, w.Status.ObservedGeneration >= w.Generation &&
				w.Status.UpdatedReplicas == wanted && w.Status.Replicas == wanted,
		}
	case *appsv1.StatefulSet:
		wanted := ptr.Deref(w.Spec.Replicas, 1)
		return rollout{
			true, wanted, w.Status.ReadyReplicas, w.Status.ObservedGeneration >= w.Generation && w.Status.UpdatedReplicas == wanted,
		}
	}
	return rollout{}
}

func (r rollout) available() bool { return r.wanted > 0 && r.ready >= r.wanted }

func (r rollout) reason() string {
	switch {
	case !r.exists:
		return "DeploymentUnavailable"
	case r.available():
		return "RollingOut"
	}
	return "ReplicasUnavailable"
}

func (r rollout) String() string {
	switch {
	case !r.exists:
		return "There is no workload yet"
	case r.available():
		return "Pods are being replaced"
	}
	return fmt.Sprintf("%d of %d replicas are ready", r.ready, r.wanted)
}
