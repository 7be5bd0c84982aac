// Package coordination serves Leases.
//
// Start with Install.
package coordination

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type lease = coordinationv1.Lease

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
	Objects  *object.Store
}

// Install serves the kind. Leases outlast a workspace's content, whose finalizers need their controllers to lead.
func Install(deps Deps) error {
	return kinds.Serve(deps.Registry, catalog.Support, builtin.Kind[lease]{
		GroupVersion: coordinationv1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: "leases", Singular: "lease"},
		Namespaced:   true,
		List:         &coordinationv1.LeaseList{},
		Store: object.NewTypedStore[lease](deps.Objects, object.BuiltIn(coordinationv1.GroupName, "leases"),
			object.ProtobufCodec{Version: "v1"}),
		Behaviour: builtin.Behaviour[lease]{Prepare: prepare, Validate: validate},
		Columns: []metav1.TableColumnDefinition{
			{Name: "Holder", Type: "string", Description: coordinationv1.LeaseSpec{}.SwaggerDoc()["holderIdentity"]}, builtin.AgeColumn,
		},
		Cells: func(l *lease) []any {
			holder := ""
			if l.Spec.HolderIdentity != nil {
				holder = *l.Spec.HolderIdentity
			}
			return []any{holder, builtin.Age(l)}
		},

		CreateOnUpdate:         true,
		RequireResourceVersion: true,
	})
}

// prepare drops the fields of coordinated leader election, which Kubernetes has off by default.
func prepare(_ context.Context, next, _ *lease) {
	next.Spec.Strategy, next.Spec.PreferredHolder = nil, nil
}

func validate(_ context.Context, next, old *lease) (errs field.ErrorList) {
	if old == nil {
		errs = apivalidation.ValidateObjectMetaAccessor(next, true, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
	}
	spec := field.NewPath("spec")
	if seconds := next.Spec.LeaseDurationSeconds; seconds != nil && *seconds <= 0 {
		errs = append(errs, field.Invalid(spec.Child("leaseDurationSeconds"), *seconds, "must be greater than 0"))
	}
	if transitions := next.Spec.LeaseTransitions; transitions != nil && *transitions < 0 {
		errs = append(errs, field.Invalid(spec.Child("leaseTransitions"), *transitions, "must be greater than or equal to 0"))
	}
	return errs
}
