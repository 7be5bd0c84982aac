package host

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// The kinds that controllers depend on.
var (
	Secrets      = corev1.SchemeGroupVersion.WithKind("Secret")
	ConfigMaps   = corev1.SchemeGroupVersion.WithKind("ConfigMap")
	Services     = corev1.SchemeGroupVersion.WithKind("Service")
	Deployments  = appsv1.SchemeGroupVersion.WithKind("Deployment")
	StatefulSets = appsv1.SchemeGroupVersion.WithKind("StatefulSet")
	RootShards   = v1alpha1.SchemeGroupVersion.WithKind("RootShard")
	Shards       = v1alpha1.SchemeGroupVersion.WithKind("Shard")
	FrontProxies = v1alpha1.SchemeGroupVersion.WithKind("FrontProxy")

	DisruptionBudgets = policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget")

	Kubeconfigs      = v1alpha1.SchemeGroupVersion.WithKind("Kubeconfig")
	WorkspaceObjects = v1alpha1.SchemeGroupVersion.WithKind("WorkspaceObject")
)

const (
	// FieldManager is the operator's name in managedFields.
	FieldManager = "coppice-operator"
	// ManagedByLabel is on all that the operator makes in the host cluster.
	ManagedByLabel = "app.kubernetes.io/managed-by"
	// ManagedBy is its value: kcp-operator's, so that selectors carry over.
	ManagedBy = "kcp-operator"
	// InvalidReference is the reason for a Secret, ConfigMap or RootShard that is missing or unusable.
	InvalidReference = "InvalidReference"
	// NameTaken is the reason for an object that is in the way.
	NameTaken = "NameTaken"
)

// Get reads an object that a spec refers to. A missing one is a Problem.
func Get(ctx context.Context, c client.Client, namespace, name string, into client.Object) error {
	err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	if kind, kindErr := c.GroupVersionKindFor(into); apierrors.IsNotFound(err) && kindErr == nil {
		return fault.Problemf(InvalidReference, "the %s %s does not exist", kind.Kind, name)
	}
	return err
}

// SecretValues returns some keys of a Secret, in their order. A missing one is a Problem.
func SecretValues(ctx context.Context, c client.Client, namespace, name string, keys ...string) ([][]byte, error) {
	var secret corev1.Secret
	if err := Get(ctx, c, namespace, name, &secret); err != nil {
		return nil, err
	}
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = secret.Data[key]
		if len(values[i]) == 0 {
			return nil, fault.Problemf(InvalidReference, "the Secret %s has no key %s", name, key)
		}
	}
	return values, nil
}

// ReadOwned reads the object that the owner is about to write, and refuses one
// that is somebody else's. That of an earlier owner of the same kind and name is taken over.
func ReadOwned(ctx context.Context, c client.Client, owner client.Object, name string, into client.Object) (found bool, err error) {
	if err := c.Get(ctx, client.ObjectKey{Namespace: owner.GetNamespace(), Name: name}, into); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	ownedBy, err := ownerName(c, owner)
	if err == nil && into.GetAnnotations()[ownerAnnotation] != ownedBy {
		kind, _ := c.GroupVersionKindFor(into) // it has just been read by that kind
		err = fault.Problemf(NameTaken, "the %s %s exists, and was not made for the %s", kind.Kind, name, ownedBy)
	}
	return true, err
}

// ownerAnnotation outlasts an owner reference, which an orphaning delete removes.
const ownerAnnotation = "operator.kcp.io/owner"

func ownerName(c client.Client, owner client.Object) (string, error) {
	kind, err := c.GroupVersionKindFor(owner)
	return kind.Kind + " " + owner.GetName(), err
}

// SetOwnerAnnotation makes an object one that ReadOwned accepts. It does not go with its owner.
func SetOwnerAnnotation(c client.Client, owner, obj client.Object) error {
	ownedBy, err := ownerName(c, owner)
	obj.SetNamespace(owner.GetNamespace())
	obj.SetLabels(Merge(obj.GetLabels(), map[string]string{ManagedByLabel: ManagedBy}))
	obj.SetAnnotations(Merge(obj.GetAnnotations(), map[string]string{ownerAnnotation: ownedBy}))
	return err
}

// Apply writes an object that goes with its owner, and reads the result into it. ReadOwned comes first.
func Apply(ctx context.Context, c client.Client, owner, obj client.Object) error {
	if err := SetOwnerAnnotation(c, owner, obj); err != nil {
		return err
	}
	if err := controllerutil.SetControllerReference(owner, obj, c.Scheme(), controllerutil.WithBlockOwnerDeletion(false)); err != nil {
		return err
	}
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	applied := &unstructured.Unstructured{}
	if applied.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(obj); err != nil {
		return err
	}
	applied.SetGroupVersionKind(kind)
	delete(applied.Object, "status")
	if err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(applied),
		client.FieldOwner(FieldManager), client.ForceOwnership); err != nil {
		return fmt.Errorf("cannot write the %s %s: %w", kind.Kind, obj.GetName(), err)
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(applied.Object, obj)
}

// Meta returns the metadata of an object that a template adds to. The operator's own labels win.
func Meta(name string, template v1alpha1.Metadata, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: Merge(template.Labels, labels), Annotations: maps.Clone(template.Annotations)}
}

// Merge returns a new map, in which the second wins.
func Merge(first, second map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, first)
	maps.Copy(merged, second)
	return merged
}

// Digest stands for values that fmt prints in full: text, numbers, and structs, slices and maps of those.
func Digest(values ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", values))
	return hex.EncodeToString(sum[:16])
}
