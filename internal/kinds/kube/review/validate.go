package review

import (
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var (
	resourcePath = field.NewPath("spec", "resourceAttributes")
	urlPath      = field.NewPath("spec", "nonResourceAttributes")
)

// invalid returns nil if there are no errors. Like kube-apiserver's, its Status names no kind.
func invalid(lists ...field.ErrorList) error {
	if errs := slices.Concat(lists...); len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: authorizationv1.GroupName}, "", errs)
	}
	return nil
}

func validateSpec(spec *authorizationv1.SubjectAccessReviewSpec) field.ErrorList {
	q := questionOf(spec)
	errs := q.validateChoice()
	if spec.User == "" && len(spec.Groups) == 0 {
		errs = append(errs, field.Invalid(field.NewPath("spec", "user"), spec.User, "at least one of user or group must be specified"))
	}
	return append(errs, q.validateSelectors()...)
}

func (q question) validateChoice() field.ErrorList {
	switch {
	case q.resource != nil && q.url != nil:
		return field.ErrorList{field.Invalid(urlPath, q.url, "cannot be specified in combination with resourceAttributes")}
	case q.resource == nil && q.url == nil:
		return field.ErrorList{
			field.Invalid(resourcePath, nil, "exactly one of nonResourceAttributes or resourceAttributes must be specified"),
		}
	}
	return nil
}

func (q question) validateSelectors() (errs field.ErrorList) {
	if q.resource == nil {
		return nil
	}
	if selector := q.resource.FieldSelector; selector != nil {
		errs = validateSelector(resourcePath.Child("fieldSelector"), selector.RawSelector, selector.Requirements,
			metavalidation.ValidateFieldSelectorRequirement,
			metavalidation.FieldSelectorValidationOptions{AllowUnknownOperatorInRequirement: true})
	}
	if selector := q.resource.LabelSelector; selector != nil {
		errs = append(errs, validateSelector(resourcePath.Child("labelSelector"), selector.RawSelector, selector.Requirements,
			metavalidation.ValidateLabelSelectorRequirement,
			metavalidation.LabelSelectorValidationOptions{AllowUnknownOperatorInRequirement: true})...)
	}
	return errs
}

func validateSelector[R, O any](
	path *field.Path, raw string, requirements []R, validate func(R, O, *field.Path) field.ErrorList, options O,
) (errs field.ErrorList) {
	switch {
	case raw != "" && len(requirements) > 0:
		errs = append(errs, field.Invalid(path.Child("rawSelector"), raw, "may not specified at the same time as requirements"))
	case raw == "" && len(requirements) == 0:
		errs = append(errs,
			field.Required(path.Child("requirements"), "when "+path.String()+" is specified, requirements or rawSelector is required"))
	}
	for i, requirement := range requirements {
		errs = append(errs, validate(requirement, options, path.Child("requirements").Index(i))...)
	}
	return errs
}

// validateLocal keeps the question inside the namespace for which the asker was authorized.
func validateLocal(review *authorizationv1.LocalSubjectAccessReview) field.ErrorList {
	errs := requireEmpty(review.ObjectMeta, "must be empty except for namespace")
	if asked := review.Spec.ResourceAttributes; asked != nil && asked.Namespace != review.Namespace {
		errs = append(errs, field.Invalid(resourcePath.Child("namespace"), asked.Namespace, "must match metadata.namespace"))
	}
	if asked := review.Spec.NonResourceAttributes; asked != nil {
		errs = append(errs, field.Invalid(urlPath, asked, "disallowed on this kind of request"))
	}
	return errs
}

// requireEmpty overlooks what the upstream handler has put there.
func requireEmpty(meta metav1.ObjectMeta, message string) field.ErrorList {
	meta.ManagedFields = nil
	if equality.Semantic.DeepEqual(meta, metav1.ObjectMeta{Namespace: meta.Namespace}) {
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath("metadata"), meta, message)}
}
