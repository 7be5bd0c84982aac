package host

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

// Report writes the conditions of one object, and an event for each that turns false.
type Report struct {
	object   client.Object
	progress *v1alpha1.Progress
	events   events.EventRecorder
}

// True sets a condition.
func (r Report) True(condition, reason string) { r.TrueWith(condition, reason, "") }

// TrueWith is True with a message.
func (r Report) TrueWith(condition, reason, message string) {
	r.set(condition, metav1.ConditionTrue, reason, message)
}

// False sets a condition.
func (r Report) False(condition, reason, message string) {
	r.set(condition, metav1.ConditionFalse, reason, message)
}

// Warn is False with an event, unless the condition already has that reason for this generation.
func (r Report) Warn(condition, reason, message string) {
	if old := meta.FindStatusCondition(r.progress.Conditions, condition); old == nil ||
		old.Reason != reason || old.ObservedGeneration != r.object.GetGeneration() {
		r.Event(reason, message)
	}
	r.False(condition, reason, message)
}

// Event records a warning.
func (r Report) Event(reason, message string) {
	const longestNote = 1000
	r.events.Eventf(r.object, nil, corev1.EventTypeWarning, reason, "Reconcile", "%s", shorten(message, longestNote))
}

// Fields is a list of fields' names.
type Fields []string

// Add lists the field if it is given.
func (f *Fields) Add(name string, given bool) {
	if given {
		*f = append(*f, name)
	}
}

// Ignored names the fields that the operator does not act on.
func (r Report) Ignored(fields Fields) {
	const condition = "FieldsHonored"
	if len(fields) == 0 {
		r.True(condition, "AllFieldsHonored")
		return
	}
	r.Warn(condition, "FieldsIgnored", "These fields have no effect: "+strings.Join(fields, ", "))
}

func (r Report) set(condition string, status metav1.ConditionStatus, reason, message string) {
	const longestMessage = 4000
	r.progress.ObservedGeneration = r.object.GetGeneration()
	meta.SetStatusCondition(&r.progress.Conditions, metav1.Condition{
		Type: condition, Status: status, Reason: reason, Message: shorten(message, longestMessage),
		ObservedGeneration: r.object.GetGeneration(),
	})
}

func shorten(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}

// SetFinalizer adds or removes a finalizer. It fails with a conflict if the object has changed since it was read.
func SetFinalizer(ctx context.Context, c client.Client, obj client.Object, finalizer string, wanted bool) error {
	if controllerutil.ContainsFinalizer(obj, finalizer) == wanted {
		return nil
	}
	patch := client.MergeFromWithOptions(obj.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
	if wanted {
		controllerutil.AddFinalizer(obj, finalizer)
	} else {
		controllerutil.RemoveFinalizer(obj, finalizer)
	}
	return c.Patch(ctx, obj, patch)
}
