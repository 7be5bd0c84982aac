package syncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/coppice-dev/coppice/internal/app/agent/confine"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
)

var pods = stock.Pods.WithVersion("v1")

// mostExamined bounds the pods and the events that one pass reads.
const mostExamined = 300

// failuresOf returns what the cluster says is wrong with a copy or its pods, with one Problem for each reason. A tenant sees no pods.
func (p *pass) failuresOf(ctx context.Context, copied *unstructured.Unstructured) (problems, _ error) {
	namespace, owner := copied.GetNamespace(), copied.GetAnnotations()[v1alpha1.UIDAnnotation]
	hasPods := stock.PodTemplatePath(p.kind.Source.Resource.GroupResource()) != nil
	p.follow(v1alpha1.Service, events, namespace, "")
	if hasPods {
		p.follow(v1alpha1.Service, pods, namespace, owner)
	}
	found := failures{}
	if condition := trueCondition(copied, string(appsv1.DeploymentReplicaFailure)); condition != nil {
		found.add(fmt.Sprint(condition["reason"]), "%v", condition["message"])
	}
	unavailable, _, _ := unstructured.NestedInt64(copied.Object, "status", "unavailableReplicas")
	if _, all := availability(copied); all && unavailable == 0 && hasReplicas(copied) {
		return found.problems(), nil
	}

	concerned := sets.New(copied.GetUID())
	if hasPods {
		list, err := listAs[corev1.PodList](ctx, p.objects(v1alpha1.Service, pods, namespace),
			metav1.ListOptions{LabelSelector: confine.OwnerLabel + "=" + owner, Limit: mostExamined})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			if pod := &list.Items[i]; pod.DeletionTimestamp == nil {
				concerned.Insert(pod.UID)
				found.inPod(pod)
			}
		}
	}
	list, err := listAs[corev1.EventList](ctx, p.objects(v1alpha1.Service, events, namespace),
		metav1.ListOptions{FieldSelector: onlyWarnings, Limit: mostExamined})
	if err != nil {
		return nil, err
	}
	for _, event := range slices.Backward(list.Items) {
		about := event.InvolvedObject
		isItsJob := copied.GetKind() == "CronJob" && about.Kind == "Job" &&
			strings.TrimRight(about.Name, "0123456789") == copied.GetName()+"-"
		if concerned.Has(about.UID) || isItsJob {
			found.add(event.Reason, "%s %s: %s", about.Kind, about.Name, event.Message)
		}
	}
	return found.problems(), nil
}

const onlyWarnings = "type=" + corev1.EventTypeWarning

func listAs[List any](ctx context.Context, objects dynamic.ResourceInterface, options metav1.ListOptions) (*List, error) {
	list, err := objects.List(ctx, options)
	if err != nil {
		return nil, err
	}
	typed := new(List)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(list.UnstructuredContent(), typed)
}

// failures has the first message for each reason.
type failures map[string]string

func (f failures) add(reason, format string, args ...any) {
	reason = cmp.Or(reason, "Failed")
	f[reason] = cmp.Or(f[reason], strings.TrimSuffix(fmt.Sprintf(format, args...), ": "))
}

func (f failures) inPod(pod *corev1.Pod) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			f.add("FailedScheduling", "Pod %s: %s", pod.Name, condition.Message)
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, ended := container.State.Waiting, cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
		if waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing" {
			f.add(waiting.Reason, "Pod %s, container %s: %s", pod.Name, container.Name, cmp.Or(waiting.Message, waiting.Reason))
		}
		if ended != nil && ended.ExitCode != 0 && !container.Ready {
			f.add(ended.Reason, "Pod %s, container %s has exited with the code %d: %s", pod.Name, container.Name, ended.ExitCode,
				ended.Message)
		}
	}
}

func (f failures) problems() (all error) {
	for _, reason := range slices.Sorted(maps.Keys(f)) {
		all = errors.Join(all, &fault.Problem{Reason: reason, Message: f[reason]})
	}
	return all
}
