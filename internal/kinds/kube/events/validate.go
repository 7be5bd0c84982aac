package events

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

// As in Kubernetes, the errors of both groups name the fields of the stored form.

const (
	maxWordLength    = 128
	maxMessageLength = 1024
)

var controllerPath = field.NewPath("reportingController")

// validateLeniently is all that the core group asks. An event without an eventTime is of the older sort, and needs next to nothing.
func validateLeniently(e *corev1.Event, controller *field.Path) (errs field.ErrorList) {
	if !inRightNamespace(e) {
		errs = append(errs, field.Invalid(field.NewPath("involvedObject", "namespace"),
			e.InvolvedObject.Namespace, "does not match event.namespace"))
	}
	if e.EventTime.IsZero() {
		return errs
	}
	if e.ReportingController == "" {
		errs = append(errs, field.Required(controller, ""))
	}
	for _, problem := range validation.IsQualifiedName(e.ReportingController) {
		errs = append(errs, field.Invalid(controller, e.ReportingController, problem))
	}
	limit := func(name, value string, most int) {
		if len(value) > most {
			errs = append(errs, field.Invalid(field.NewPath(name), "", fmt.Sprintf("can have at most %d characters", most)))
		}
	}
	for _, word := range []struct{ name, value string }{
		{"reportingInstance", e.ReportingInstance}, {"action", e.Action}, {"reason", e.Reason},
	} {
		if word.value == "" {
			errs = append(errs, field.Required(field.NewPath(word.name), ""))
		}
		limit(word.name, word.value, maxWordLength)
	}
	limit("message", e.Message, maxMessageLength)
	return errs
}

func inRightNamespace(e *corev1.Event) bool {
	older := e.EventTime.IsZero()
	if e.InvolvedObject.Namespace != "" {
		return !older || e.Namespace == e.InvolvedObject.Namespace
	}
	return e.Namespace == metav1.NamespaceDefault || (!older && e.Namespace == metav1.NamespaceSystem)
}

// validateNew checks a create in events.k8s.io.
func validateNew(e *corev1.Event) field.ErrorList {
	errs := validateLeniently(e, controllerPath)
	errs = append(errs, builtin.ValidateMeta(e, true, apivalidation.NameIsDNSSubdomain)...)
	errs = append(errs, validateSeries(e.Series)...)
	if e.EventTime.IsZero() {
		errs = append(errs, field.Required(field.NewPath("eventTime"), ""))
	}
	if e.Type != corev1.EventTypeNormal && e.Type != corev1.EventTypeWarning {
		errs = append(errs, field.Invalid(field.NewPath("type"), "", "has invalid value: "+e.Type))
	}
	deprecated := func(name string, isSet bool) {
		if isSet {
			errs = append(errs, field.Invalid(field.NewPath(name), "", "needs to be unset"))
		}
	}
	deprecated("firstTimestamp", !e.FirstTimestamp.IsZero())
	deprecated("lastTimestamp", !e.LastTimestamp.IsZero())
	deprecated("count", e.Count != 0)
	deprecated("source", e.Source != corev1.EventSource{})
	return errs
}

// validateChange checks an update in events.k8s.io, which may change only the series and the metadata.
func validateChange(next, old *corev1.Event) field.ErrorList {
	errs := validateLeniently(next, controllerPath)
	errs = append(errs, builtin.ValidateMeta(next, true, builtin.AnyName)...)
	if !equality.Semantic.DeepEqual(next.Series, old.Series) {
		errs = append(errs, validateSeries(next.Series)...)
	}
	frozen := func(name string, is, was any) {
		errs = append(errs, apivalidation.ValidateImmutableField(is, was, field.NewPath(name))...)
	}
	frozen("involvedObject", next.InvolvedObject, old.InvolvedObject)
	frozen("reason", next.Reason, old.Reason)
	frozen("message", next.Message, old.Message)
	frozen("source", next.Source, old.Source)
	frozen("firstTimestamp", next.FirstTimestamp, old.FirstTimestamp)
	frozen("lastTimestamp", next.LastTimestamp, old.LastTimestamp)
	frozen("count", next.Count, old.Count)
	frozen("type", next.Type, old.Type)
	// Protobuf carries nanoseconds, and JSON does not.
	if !next.EventTime.Truncate(time.Microsecond).Equal(old.EventTime.Truncate(time.Microsecond)) {
		frozen("eventTime", next.EventTime, old.EventTime)
	}
	frozen("action", next.Action, old.Action)
	frozen("related", next.Related, old.Related)
	frozen("reportingController", next.ReportingController, old.ReportingController)
	frozen("reportingInstance", next.ReportingInstance, old.ReportingInstance)
	return errs
}

func validateSeries(series *corev1.EventSeries) (errs field.ErrorList) {
	if series == nil {
		return nil
	}
	path := field.NewPath("series")
	if series.Count < 2 {
		errs = append(errs, field.Invalid(path.Child("count"), "", "should be at least 2"))
	}
	if series.LastObservedTime.IsZero() {
		errs = append(errs, field.Required(path.Child("lastObservedTime"), ""))
	}
	return errs
}
