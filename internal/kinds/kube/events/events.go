package events

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Resource is where the events of both groups are stored.
var Resource = object.BuiltIn("", "events")

var (
	storedCodec = object.ProtobufCodec{Version: "v1"}
	names       = descriptor.Names{Plural: "events", Singular: "event", ShortNames: []string{"ev"}}
)

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
	Objects  *object.Store
	Jobs     *jobs.Queue
}

// Install serves both groups. An event is deleted when it has not changed for ttl.
func Install(deps Deps, ttl time.Duration) error {
	installExpiry(deps, ttl)
	err := builtin.Alias(deps.Registry.Go, eventsv1.Resource(names.Plural), Resource.GroupResource(), toCore, fromCore)
	return errors.Join(err, serveCore(deps), serveEventsGroup(deps))
}

func serveCore(deps Deps) error {
	return kinds.Serve(deps.Registry, catalog.Content, builtin.Kind[corev1.Event]{
		GroupVersion: corev1.SchemeGroupVersion,
		Names:        names,
		Namespaced:   true,
		List:         &corev1.EventList{},
		Store:        object.NewTypedStore[corev1.Event](deps.Objects, Resource, coreCodec{storedCodec}),
		Behaviour: builtin.Behaviour[corev1.Event]{Validate: func(_ context.Context, next, _ *corev1.Event) field.ErrorList {
			return validateLeniently(next, field.NewPath("reportingComponent"))
		}},
		Fields: func(e *corev1.Event) fields.Set {
			set := referenceFields("involvedObject", &e.InvolvedObject)
			set["reason"], set["type"], set["reportingComponent"] = e.Reason, e.Type, e.ReportingController
			set["source"] = cmp.Or(e.Source.Component, e.ReportingController)
			return set
		},
		Columns: columns,
		Cells:   cells,

		CreateOnUpdate: true,
		Wrap:           ignorePropagation,
	})
}

func serveEventsGroup(deps Deps) error {
	// The deletion of a namespace finds the objects through the core group.
	return kinds.Serve(deps.Registry, catalog.Never, builtin.Kind[eventsv1.Event]{
		GroupVersion: eventsv1.SchemeGroupVersion,
		StoredAs:     corev1.SchemeGroupVersion.WithKind("Event"),
		Names:        names,
		Namespaced:   true,
		List:         &eventsv1.EventList{},
		Store:        object.NewTypedStore[eventsv1.Event](deps.Objects, Resource, eventsGroupCodec{}),
		Behaviour: builtin.Behaviour[eventsv1.Event]{Validate: func(_ context.Context, next, old *eventsv1.Event) field.ErrorList {
			if old == nil {
				return validateNew(toCore(next))
			}
			return validateChange(toCore(next), toCore(old))
		}},
		Fields: func(e *eventsv1.Event) fields.Set {
			set := referenceFields("regarding", &e.Regarding)
			set["reason"], set["type"], set["reportingController"] = e.Reason, e.Type, e.ReportingController
			return set
		},
		Columns: columns,
		Cells:   func(e *eventsv1.Event) []any { return cells(toCore(e)) },

		CreateOnUpdate: true,
		Wrap:           ignorePropagation,
	})
}

// ignorePropagation has a DELETE take effect at once, whatever its policy.
func ignorePropagation(store *registry.Store, _ map[string]rest.Storage) {
	store.EnableGarbageCollection = false
}

func referenceFields(name string, to *corev1.ObjectReference) fields.Set {
	return fields.Set{
		name + ".apiVersion": to.APIVersion, name + ".kind": to.Kind, name + ".namespace": to.Namespace, name + ".name": to.Name,
		name + ".uid": string(to.UID), name + ".resourceVersion": to.ResourceVersion, name + ".fieldPath": to.FieldPath,
	}
}
