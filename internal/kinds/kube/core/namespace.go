package core

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type namespaceBehaviour = builtin.Behaviour[corev1.Namespace]

func (k *Kinds) serveNamespaces() error {
	k.installLifeCycle()
	return kinds.Serve(k.deps.Registry, catalog.Containers, builtin.Kind[corev1.Namespace]{
		GroupVersion: corev1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: "namespaces", Singular: "namespace", ShortNames: []string{"ns"}},
		List:         &corev1.NamespaceList{},
		Store:        k.Namespaces,
		Default:      defaultNamespace,
		Behaviour:    namespaceBehaviour{Prepare: prepareNamespace, Validate: validateNamespace, Resets: []string{"status"}},
		Fields: func(ns *corev1.Namespace) fields.Set {
			return fields.Set{"status.phase": string(ns.Status.Phase)}
		},
		Columns: []metav1.TableColumnDefinition{
			{Name: "Status", Type: "string", Description: "The status of the namespace"}, builtin.AgeColumn,
		},
		Cells: func(ns *corev1.Namespace) []any { return []any{string(ns.Status.Phase), builtin.Age(ns)} },

		PreviewTerminate:   func(ns *corev1.Namespace) { ns.Status.Phase = corev1.NamespaceTerminating },
		NoDeleteCollection: true,
		Subresources: map[string]builtin.Subresource[corev1.Namespace]{
			"status": {Behaviour: namespaceBehaviour{
				Prepare:  func(_ context.Context, next, old *corev1.Namespace) { next.Spec = old.Spec },
				Validate: validateNamespaceStatus, Resets: []string{"spec"},
			}},
			"finalize": {UpdateOnly: true, Behaviour: namespaceBehaviour{
				Prepare:  func(_ context.Context, next, old *corev1.Namespace) { next.Status = old.Status },
				Validate: validateNamespace, Resets: []string{"status"},
			}},
		},
	})
}

// NewNamespace returns a namespace as a client's create would store it.
func NewNamespace(name string) *corev1.Namespace {
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	prepareNamespace(context.Background(), ns, nil)
	return ns
}

func defaultNamespace(ns *corev1.Namespace) {
	if ns.Name != "" {
		object.Label(ns, corev1.LabelMetadataName, ns.Name)
	}
	if ns.Status.Phase == "" {
		ns.Status.Phase = corev1.NamespaceActive
	}
}

func prepareNamespace(_ context.Context, next, old *corev1.Namespace) {
	if old != nil {
		next.Spec.Finalizers, next.Status = old.Spec.Finalizers, old.Status
	} else {
		next.Status = corev1.NamespaceStatus{}
		hold(next)
	}
	defaultNamespace(next) // a generated name is only known now
}

func validateNamespace(_ context.Context, next, old *corev1.Namespace) field.ErrorList {
	errs := builtin.ValidateMeta(next, false, apivalidation.ValidateNamespaceName)
	for i, finalizer := range next.Spec.Finalizers {
		path := field.NewPath("spec", "finalizers")
		if old != nil { // Kubernetes gives the index only then
			path = path.Index(i)
		}
		errs = append(errs, apivalidation.ValidateFinalizerName(string(finalizer), path)...)
		errs = append(errs, builtin.ValidateFinalizerDomain(string(finalizer), path)...)
	}
	return errs
}

func validateNamespaceStatus(_ context.Context, next, _ *corev1.Namespace) field.ErrorList {
	path := field.NewPath("status", "Phase")
	switch terminating := object.Terminating(next); {
	case !terminating && next.Status.Phase != corev1.NamespaceActive:
		return field.ErrorList{field.Invalid(path, next.Status.Phase, "may only be 'Active' if `deletionTimestamp` is empty")}
	case terminating && next.Status.Phase != corev1.NamespaceTerminating:
		return field.ErrorList{field.Invalid(path, next.Status.Phase, "may only be 'Terminating' if `deletionTimestamp` is not empty")}
	}
	return nil
}
