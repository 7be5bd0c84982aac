package events

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

var columns = func() []metav1.TableColumnDefinition {
	const wide = 1
	docs := corev1.Event{}.SwaggerDoc()
	name := builtin.NameColumn
	name.Priority = wide
	return []metav1.TableColumnDefinition{
		{Name: "Last Seen", Type: "string", Description: docs["lastTimestamp"]},
		{Name: "Type", Type: "string", Description: docs["type"]},
		{Name: "Reason", Type: "string", Description: docs["reason"]},
		{Name: "Object", Type: "string", Description: docs["involvedObject"]},
		{Name: "Subobject", Type: "string", Priority: wide, Description: corev1.ObjectReference{}.SwaggerDoc()["fieldPath"]},
		{Name: "Source", Type: "string", Priority: wide, Description: docs["source"]},
		{Name: "Message", Type: "string", Description: docs["message"]},
		{Name: "First Seen", Type: "string", Priority: wide, Description: docs["firstTimestamp"]},
		{Name: "Count", Type: "string", Priority: wide, Description: docs["count"]},
		name,
	}
}()

func cells(e *corev1.Event) []any {
	first, last, count := e.FirstTimestamp, e.LastTimestamp, cmp.Or(e.Count, 1)
	if first.IsZero() {
		first = metav1.Time(e.EventTime)
	}
	if e.Series != nil {
		last, count = metav1.Time(e.Series.LastObservedTime), e.Series.Count
	} else if last.IsZero() {
		last = first
	}
	subject := strings.ToLower(e.InvolvedObject.Kind)
	if e.InvolvedObject.Name != "" {
		subject += "/" + e.InvolvedObject.Name
	}
	source := cmp.Or(e.Source.Component, e.ReportingController)
	if instance := cmp.Or(e.Source.Host, e.ReportingInstance); instance != "" {
		source += ", " + instance
	}
	return []any{
		metatable.ConvertToHumanReadableDateType(last), e.Type, e.Reason, subject, e.InvolvedObject.FieldPath, source,
		strings.TrimSpace(e.Message), metatable.ConvertToHumanReadableDateType(first), int64(count), e.Name,
	}
}
