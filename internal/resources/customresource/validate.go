package customresource

import (
	"cmp"
	"context"
	"slices"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/printercolumns"
)

// dotlessGroups are those of Kubernetes whose kinds a workspace lacks, and may add.
var dotlessGroups = []string{"", "apps", "autoscaling", "batch", "extensions", "policy"}

// DefinitionName is the name that a CRD of the resource must have.
func DefinitionName(group, plural string) string { return plural + "." + cmp.Or(group, "core") }

// Validate checks a CRD as Kubernetes does, but allows the dotless groups and columns with expressions. old is nil for a new one.
func Validate(ctx context.Context, crd, old *crdtypes.CustomResourceDefinition) field.ErrorList {
	if errs := ValidateUpstream(ctx, crd, old); len(errs) > 0 {
		return errs // an expression means nothing against a faulty schema
	}
	return printercolumns.Validate(ctx, crd, old)
}

// ValidateUpstream is Validate without the checks of printercolumns.Validate.
func ValidateUpstream(ctx context.Context, crd, old *crdtypes.CustomResourceDefinition) field.ErrorList {
	if errs := validateSize(crd, old); len(errs) > 0 {
		return errs
	}
	checked, err := forValidation(crd)
	if err != nil {
		return field.ErrorList{field.Invalid(field.NewPath("spec"), field.OmitValueType{}, err.Error())}
	}
	if old == nil {
		return validation.ValidateCustomResourceDefinition(ctx, checked)
	}
	previous, err := forValidation(old)
	if err != nil {
		return field.ErrorList{field.InternalError(field.NewPath("spec"), err)}
	}
	return validation.ValidateCustomResourceDefinitionUpdate(ctx, checked, previous)
}

// forValidation gives every column a path, and moves a rightly named CRD of a
// dotless group into a group that the upstream rules accept.
func forValidation(crd *crdtypes.CustomResourceDefinition) (*apiextensions.CustomResourceDefinition, error) {
	withPaths := *crd
	withPaths.Spec.Versions = printercolumns.WithPaths(crd.Spec.Versions)
	internal, err := withPaths.Internal()
	if err != nil {
		return nil, err
	}
	group, plural := crd.Spec.Group, crd.Spec.Names.Plural
	if slices.Contains(dotlessGroups, group) && crd.Name == DefinitionName(group, plural) {
		internal.Spec.Group = cmp.Or(group, "core") + ".invalid"
		internal.Name = DefinitionName(internal.Spec.Group, plural)
	}
	return internal, nil
}
