package events

import (
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/storage/object"
)

// toCore returns an event that shares memory with e.
func toCore(e *eventsv1.Event) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Series: (*corev1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Action: e.Action, Reason: e.Reason, Type: e.Type, Message: e.Note, InvolvedObject: e.Regarding, Related: e.Related,
		Source: e.DeprecatedSource, Count: e.DeprecatedCount, FirstTimestamp: e.DeprecatedFirstTimestamp,
		LastTimestamp: e.DeprecatedLastTimestamp,
	}
}

// fromCore is the inverse of toCore.
func fromCore(e *corev1.Event) *eventsv1.Event {
	return &eventsv1.Event{
		ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Series: (*eventsv1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Action: e.Action, Reason: e.Reason, Type: e.Type, Note: e.Message, Regarding: e.InvolvedObject, Related: e.Related,
		DeprecatedSource: e.Source, DeprecatedCount: e.Count, DeprecatedFirstTimestamp: e.FirstTimestamp,
		DeprecatedLastTimestamp: e.LastTimestamp,
	}
}

// coreCodec shows a stored event without the time of its last change.
type coreCodec struct{ object.Codec }

func (c coreCodec) Decode(stored *object.Stored, into runtime.Object) error {
	err := c.Codec.Decode(stored, into)
	delete(into.(*corev1.Event).Annotations, changedAnnotation)
	return err
}

// eventsGroupCodec is coreCodec for the type of events.k8s.io.
type eventsGroupCodec struct{}

func (eventsGroupCodec) Encode(obj runtime.Object) (object.Value, error) {
	return storedCodec.Encode(toCore(obj.(*eventsv1.Event)))
}

func (eventsGroupCodec) Decode(stored *object.Stored, into runtime.Object) error {
	var event corev1.Event
	err := coreCodec{storedCodec}.Decode(stored, &event)
	*into.(*eventsv1.Event) = *fromCore(&event)
	return err
}
