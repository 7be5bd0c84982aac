package builtin

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// ValidateMeta checks the metadata of a built-in kind, whose rules are a little stricter than those of custom resources.
func ValidateMeta(obj metav1.Object, namespaced bool, validName apivalidation.ValidateNameFunc) field.ErrorList {
	path := field.NewPath("metadata")
	errs := apivalidation.ValidateObjectMetaAccessor(obj, namespaced, validName, path)
	for i, finalizer := range obj.GetFinalizers() {
		errs = append(errs, ValidateFinalizerDomain(finalizer, path.Child("finalizers").Index(i))...)
	}
	return errs
}

// AnyName is for a kind with no rule for names. The registry still demands that they fit in a URL.
func AnyName(string, bool) []string { return nil }

// ValidateFinalizerDomain demands a domain of every finalizer but Kubernetes' own.
func ValidateFinalizerDomain(finalizer string, path *field.Path) field.ErrorList {
	switch finalizer {
	case string(corev1.FinalizerKubernetes), metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents:
		return nil
	}
	if strings.Contains(finalizer, "/") {
		return nil
	}
	return field.ErrorList{field.Invalid(path, finalizer, "name is neither a standard finalizer name nor is it fully qualified")}
}
