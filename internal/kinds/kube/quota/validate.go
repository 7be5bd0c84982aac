package quota

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

// Manifests written for clusters with pods must stay valid, so these are Kubernetes' names in full.
var (
	countNames = sets.New[corev1.ResourceName]("pods", "services", "services.nodeports", "services.loadbalancers",
		"replicationcontrollers", "persistentvolumeclaims", "resourcequotas", "secrets", "configmaps")
	podNames     = sets.New[corev1.ResourceName]("pods", "cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
	storageNames = sets.New[corev1.ResourceName]("requests.storage", "ephemeral-storage",
		"requests.ephemeral-storage", "limits.ephemeral-storage")
)

func sortedNames(list corev1.ResourceList) []corev1.ResourceName {
	return slices.Sorted(maps.Keys(list))
}

func isStandard(name corev1.ResourceName) bool {
	return countNames.Has(name) || podNames.Has(name) || storageNames.Has(name) ||
		strings.HasPrefix(strings.TrimPrefix(string(name), "requests."), corev1.ResourceHugePagesPrefix)
}

func isWhole(name corev1.ResourceName) bool {
	text := string(name)
	return countNames.Has(name) || (strings.Contains(text, "/") && !strings.Contains(text, corev1.ResourceDefaultNamespacePrefix) &&
		!strings.HasPrefix(text, "requests.") && len(content.IsLabelKey("requests."+text)) == 0)
}

func validate(_ context.Context, next, old *corev1.ResourceQuota) field.ErrorList {
	spec := field.NewPath("spec")
	errs := slices.Concat(
		builtin.ValidateMeta(next, true, apivalidation.NameIsDNSSubdomain), ValidateList(spec.Child("hard"), next.Spec.Hard),
		validateScopes(spec.Child("scopes"), &next.Spec),
		validateScopeSelector(spec.Child("scopeSelector", "matchExpressions"), &next.Spec),
	)
	if value, set := next.Annotations[ClusterScopedAnnotation]; set && (old == nil || old.Annotations[ClusterScopedAnnotation] != value) {
		errs = append(errs, validateClusterScoped(next.Namespace, value)...)
	}
	if old != nil && !sets.New(old.Spec.Scopes...).Equal(sets.New(next.Spec.Scopes...)) {
		errs = append(errs, field.Invalid(spec.Child("scopes"), next.Spec.Scopes, apivalidation.FieldImmutableErrorMsg))
	}
	return errs
}

func validateClusterScoped(namespace, value string) field.ErrorList {
	switch at := field.NewPath("metadata", "annotations").Key(ClusterScopedAnnotation); {
	case value != "true" && value != "false":
		return field.ErrorList{field.NotSupported(at, value, []string{"true", "false"})}
	case value == "true" && namespace != AdminNamespace:
		return field.ErrorList{field.Invalid(at, value, "counts only in the namespace "+AdminNamespace)}
	}
	return nil
}

func validateStatus(_ context.Context, next, _ *corev1.ResourceQuota) field.ErrorList {
	return append(ValidateList(field.NewPath("status", "hard"), next.Status.Hard),
		ValidateList(field.NewPath("status", "used"), next.Status.Used)...)
}

// ValidateList checks the names and amounts in a quota.
func ValidateList(path *field.Path, list corev1.ResourceList) (errs field.ErrorList) {
	for _, name := range sortedNames(list) {
		at, quantity := path.Key(string(name)), list[name]
		problems := content.IsLabelKey(string(name))
		if !strings.Contains(string(name), "/") && !isStandard(name) {
			if len(problems) == 0 && name != corev1.ResourceStorage {
				problems = append(problems, "must be a standard resource type or fully qualified")
			}
			problems = append(problems, "must be a standard resource for quota")
		}
		for _, problem := range problems {
			errs = append(errs, field.Invalid(at, name, problem))
		}
		if quantity.Sign() < 0 {
			errs = append(errs, field.Invalid(at, quantity.String(), apivalidation.IsNegativeErrorMsg))
		}
		if isWhole(name) && quantity.MilliValue()%1000 != 0 {
			errs = append(errs, field.Invalid(at, quantity, "must be an integer"))
		}
	}
	return errs
}
