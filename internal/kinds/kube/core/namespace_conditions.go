package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/resources/gc"
)

// reportRemains sets the five conditions that Kubernetes gives a terminating namespace. Remains is nil if it is empty.
func reportRemains(ns *corev1.Namespace, remains *gc.Remaining) {
	var all []metav1.Condition
	for _, c := range ns.Status.Conditions {
		all = append(all, metav1.Condition{
			Type: string(c.Type), Status: metav1.ConditionStatus(c.Status),
			LastTransitionTime: c.LastTransitionTime, Reason: c.Reason, Message: c.Message,
		})
	}
	set := func(kind corev1.NamespaceConditionType, status metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(&all, metav1.Condition{Type: string(kind), Status: status, Reason: reason, Message: message})
	}
	const yes, no = metav1.ConditionTrue, metav1.ConditionFalse
	set(corev1.NamespaceDeletionDiscoveryFailure, no, "ResourcesDiscovered", "All resources successfully discovered")
	set(corev1.NamespaceDeletionGVParsingFailure, no, "ParsedGroupVersions", "All legacy kube types successfully parsed")
	if remains != nil && remains.Unreadable != "" {
		set(corev1.NamespaceDeletionContentFailure, yes, "ContentDeletionFailed", remains.Unreadable)
	} else {
		set(corev1.NamespaceDeletionContentFailure, no, "ContentDeleted",
			"All content successfully deleted, may be waiting on finalization")
	}
	if remains == nil {
		set(corev1.NamespaceContentRemaining, no, "ContentRemoved", "All content successfully removed")
		set(corev1.NamespaceFinalizersRemaining, no, "ContentHasNoFinalizers", "All content-preserving finalizers finished")
	} else {
		set(corev1.NamespaceContentRemaining, yes, "SomeResourcesRemain", remains.ResourcesMessage())
		set(corev1.NamespaceFinalizersRemaining, yes, "SomeFinalizersRemain", remains.FinalizersMessage("namespace"))
	}
	ns.Status.Conditions = nil
	for _, c := range all {
		ns.Status.Conditions = append(ns.Status.Conditions, corev1.NamespaceCondition{
			Type: corev1.NamespaceConditionType(c.Type), Status: corev1.ConditionStatus(c.Status),
			LastTransitionTime: c.LastTransitionTime, Reason: c.Reason, Message: c.Message,
		})
	}
}
