package syncer

import (
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// desiredCopy returns all of a source that travels, with the agent's own labels and annotations.
// Of the source's metadata it takes only those two, so that no mutation can change whose copy it is, or where.
func desiredCopy(
	source *unstructured.Unstructured, kind publish.Endpoint, place types.NamespacedName, ownLabels, ownAnnotations map[string]string,
) (*unstructured.Unstructured, error) {
	desired := &unstructured.Unstructured{Object: maps.Clone(source.Object)}
	delete(desired.Object, "metadata")
	delete(desired.Object, "status")
	desired.SetGroupVersionKind(kind.Resource.GroupVersion().WithKind(kind.Kind))
	desired.SetNamespace(place.Namespace)
	desired.SetName(place.Name)
	for field, own := range map[string]map[string]string{"labels": ownLabels, "annotations": ownAnnotations} {
		theirs, _, err := unstructured.NestedNullCoercingStringMap(source.Object, "metadata", field)
		if err == nil {
			maps.DeleteFunc(theirs, func(key, _ string) bool { return staysBehind(key) })
			err = unstructured.SetNestedStringMap(desired.Object, labels.Merge(theirs, own), "metadata", field)
		}
		if err != nil {
			return nil, fault.Problemf(rules.Failed, "a rule of the provider's has spoilt the object's %s: %v", field, err)
		}
	}
	// The other side would fill such a Secret with a token of its own.
	if kind.Resource == secrets && desired.Object["type"] == string(corev1.SecretTypeServiceAccountToken) {
		desired.Object["type"] = string(corev1.SecretTypeOpaque)
	}
	return desired, nil
}

// staysBehind reports the labels and annotations that describe an object's place on one side. They include all the agent's own.
func staysBehind(key string) bool {
	prefix, _, hasPrefix := strings.Cut(key, "/")
	return key == corev1.LastAppliedConfigAnnotation || hasPrefix && strings.HasSuffix("."+prefix, ".kcp.io")
}

// apply makes existing, which may be nil, have the desired fields. It sends no request if it has them already.
func apply(
	ctx context.Context, objects dynamic.ResourceInterface, desired, existing *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	encoded, err := desired.MarshalJSON()
	if err != nil {
		return nil, err
	}
	hash := rules.Hash(string(encoded))
	desired.SetAnnotations(labels.Merge(desired.GetAnnotations(), labels.Set{v1alpha1.AppliedAnnotation: hash}))
	switch {
	case existing == nil:
		// An apply ignores this version if it creates, and no object has it. One that has just appeared is therefore not adopted.
		desired.SetResourceVersion("1")
	case existing.GetAnnotations()[v1alpha1.AppliedAnnotation] == hash && !hasDrifted(desired, existing):
		return existing, nil
	case len(usersOf(existing)) > 0:
		desired.SetResourceVersion(existing.GetResourceVersion()) // another agent may be changing its users
	default:
		desired.SetUID(existing.GetUID())
	}
	return objects.Apply(ctx, desired.GetName(), desired, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
}
