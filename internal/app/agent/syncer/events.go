package syncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/app/agent/rights"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// The reasons of the events that tenants get, besides rules.Failed. Other errors are the provider's business.
const (
	refused           = "Refused"
	nameTaken         = "NameTaken"
	claimNotAccepted  = "ClaimNotAccepted"
	invalidAnnotation = "InvalidAnnotation"
)

// isRefusal tells a server's verdict on an object from a failure to get one.
func isRefusal(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || rights.IsPolicyRefusal(err) ||
		strings.Contains(err.Error(), "status unknown for quota") { // as it is for a moment in a new namespace
		return false
	}
	// A webhook may refuse with any code, and an apply that does not fit the schema gets 500.
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsRequestEntityTooLargeError(err) ||
		strings.Contains(err.Error(), "denied the request") || strings.Contains(err.Error(), "failed to create typed patch object")
}

// refusal turns the refusal of a write into a Problem, and returns any other error as it is.
func refusal(what string, err error) error {
	if isRefusal(err) {
		return fault.Problemf(refused, "%s: %v", what, err)
	}
	return err
}

func problemsIn(err error) (problems []*fault.Problem) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			problems = append(problems, problemsIn(part)...)
		}
	} else if problem, ok := errors.AsType[*fault.Problem](err); ok {
		problems = append(problems, problem)
	}
	return problems
}

// eventError is a failure to tell the tenant, most often because it has not accepted the claim on events.
type eventError struct{ cause error }

func (e eventError) Error() string {
	return "the tenant cannot be told by an event: " + e.cause.Error()
}
func (e eventError) Unwrap() error { return e.cause }

// tellTenant makes a Warning event of each Problem. An event's name follows from its content, so a retry or a restart adds none.
func (p *pass) tellTenant(ctx context.Context, original *unstructured.Unstructured, err error) error {
	const mostEvents = 5
	problems := problemsIn(err)
	for _, problem := range problems[:min(len(problems), mostEvents)] {
		event := p.warning(original, problem)
		objects := p.objects(v1alpha1.Workspace, events, event.Namespace)
		existing, err := find(ctx, objects, event.Name)
		if err == nil && existing == nil {
			var content map[string]any
			if content, err = runtime.DefaultUnstructuredConverter.ToUnstructured(event); err == nil {
				_, err = objects.Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{FieldManager: fieldManager})
			}
		}
		if err != nil {
			return eventError{err}
		}
	}
	return nil
}

func (p *pass) warning(original *unstructured.Unstructured, problem *fault.Problem) *corev1.Event {
	const longestMessage = 4000
	now := metav1.Now()
	return &corev1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta: metav1.ObjectMeta{
			// The finalizer tells apart two agents or targets, which cannot read each other's events.
			Name: "agent." + rules.Hash(fmt.Sprintln(p.kind.finalizer(p.agent), original.GetUID(), original.GetGeneration(),
				problem.Message)),
			Namespace: cmp.Or(p.Namespace, metav1.NamespaceDefault), Labels: map[string]string{v1alpha1.AgentLabel: p.agent},
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: original.GetAPIVersion(), Kind: original.GetKind(), Namespace: p.Namespace, Name: p.Name, UID: original.GetUID(),
		},
		Type: corev1.EventTypeWarning, Reason: problem.Reason,
		Message: strings.ToValidUTF8(problem.Message[:min(len(problem.Message), longestMessage)], ""),
		Source:  corev1.EventSource{Component: p.agent}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
}
