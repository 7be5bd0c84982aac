package workloads

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// kcp's metadata, which shows the assignment to people and decides nothing. Each is followed by a target's key.
const (
	stateLabel         = "state.workload.kcp.io/"
	deletionAnnotation = "deletion.internal.workload.kcp.io/"
)

// show writes an assignment into a Namespace. The reason is that of a choice.
func show(ns *corev1.Namespace, a assignment.Assignment, reason string) {
	since := maps.Clone(ns.Annotations)
	maps.DeleteFunc(ns.Labels, func(key, _ string) bool { return strings.HasPrefix(key, stateLabel) })
	maps.DeleteFunc(ns.Annotations, func(key, _ string) bool {
		return key == assignment.Annotation || strings.HasPrefix(key, deletionAnnotation)
	})
	for _, target := range a.Targets() {
		object.Annotate(ns, assignment.Annotation, a.String())
		object.Label(ns, stateLabel+assignment.Key(a.Provider, target), "Sync")
	}
	for _, target := range a.Leaving {
		key := deletionAnnotation + assignment.Key(a.Provider, target)
		object.Annotate(ns, key, cmp.Or(since[key], time.Now().UTC().Format(time.RFC3339)))
	}
	if a.Target == "" {
		delete(ns.Annotations, assignment.VolumesAnnotation)
	}

	all := &ns.Status.Conditions
	next := conditionOf(a, reason)
	i := slices.IndexFunc(*all, func(c corev1.NamespaceCondition) bool { return c.Type == next.Type })
	if i >= 0 {
		if (*all)[i].Status == next.Status {
			next.LastTransitionTime = (*all)[i].LastTransitionTime
		}
		*all = slices.Delete(*all, i, i+1)
	} else {
		i = len(*all)
	}
	if next.Reason != "" {
		*all = slices.Insert(*all, i, next)
	}
}

// conditionOf has no reason for a namespace that nobody wants placed.
func conditionOf(a assignment.Assignment, reason string) corev1.NamespaceCondition {
	c := corev1.NamespaceCondition{
		Type: schedulingv1alpha1.NamespaceScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now().Rfc3339Copy(),
		Reason: reason,
	}
	if a.Target == "" {
		c.Status = corev1.ConditionFalse
	}
	switch {
	case reason == assignment.HasVolumes:
		c.Message = fmt.Sprintf("It stays on %s, since its volumes would be lost. To accept that, annotate it with %s=true",
			a.Target, apis.AllowDataLossAnnotation)
	case reason == assignment.NoValidTarget:
		c.Message = fmt.Sprintf("It stays on %s, since no other target in its Location can take it", a.Target)
	case reason == assignment.Unschedulable:
		c.Message = "No target in its Location can take it"
	case a.Previous != "":
		c.Reason, c.Message = assignment.Moving, fmt.Sprintf(
			"It runs on %s until its workloads are available on %s. If that takes long, their events say why", a.Previous, a.Target)
	case len(a.Leaving) > 0:
		c.Reason, c.Message = assignment.Removing, fmt.Sprintf("Its copies are being removed from %s. A hold keeps one until it is lifted",
			strings.Join(a.Leaving, " and "))
	case a.Target != "":
		c.Reason, c.Message = assignment.Scheduled, "It runs on "+a.Target
	}
	return c
}
