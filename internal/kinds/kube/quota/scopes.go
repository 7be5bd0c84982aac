package quota

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const scopeMisapplied = "unsupported scope applied to resource"

var (
	// scopeNames are the standard names that a quota of each scope may limit.
	scopeNames = map[corev1.ResourceQuotaScope]sets.Set[corev1.ResourceName]{
		corev1.ResourceQuotaScopeTerminating:               podNames,
		corev1.ResourceQuotaScopeNotTerminating:            podNames,
		corev1.ResourceQuotaScopeBestEffort:                sets.New(corev1.ResourcePods),
		corev1.ResourceQuotaScopeNotBestEffort:             podNames,
		corev1.ResourceQuotaScopePriorityClass:             podNames,
		corev1.ResourceQuotaScopeCrossNamespacePodAffinity: podNames,
		corev1.ResourceQuotaScopeVolumeAttributesClass:     sets.New(corev1.ResourcePersistentVolumeClaims, corev1.ResourceRequestsStorage),
	}
	oppositeScopes = [][2]corev1.ResourceQuotaScope{
		{corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort},
		{corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating},
	}
)

// misapplied counts the names that a known scope cannot limit.
func misapplied(scope corev1.ResourceQuotaScope, hard corev1.ResourceList) (count int) {
	for name := range hard {
		if names := scopeNames[scope]; names != nil && isStandard(name) && !names.Has(name) {
			count++
		}
	}
	return count
}

func validateScopes(path *field.Path, spec *corev1.ResourceQuotaSpec) (errs field.ErrorList) {
	for _, scope := range spec.Scopes {
		if scopeNames[scope] == nil {
			errs = append(errs, field.Invalid(path, spec.Scopes, "unsupported scope"))
		}
		for range misapplied(scope, spec.Hard) {
			errs = append(errs, field.Invalid(path, spec.Scopes, scopeMisapplied))
		}
	}
	return append(errs, validateNoOpposites(path, spec, spec.Scopes)...)
}

func validateNoOpposites(path *field.Path, spec *corev1.ResourceQuotaSpec, scopes []corev1.ResourceQuotaScope) (errs field.ErrorList) {
	for _, pair := range oppositeScopes {
		if slices.Contains(scopes, pair[0]) && slices.Contains(scopes, pair[1]) {
			errs = append(errs, field.Invalid(path, spec.Scopes, "conflicting scopes"))
		}
	}
	return errs
}

func validateScopeSelector(path *field.Path, spec *corev1.ResourceQuotaSpec) (errs field.ErrorList) {
	if spec.ScopeSelector == nil {
		return nil
	}
	var scopes []corev1.ResourceQuotaScope
	for _, requirement := range spec.ScopeSelector.MatchExpressions {
		scope := requirement.ScopeName
		scopes = append(scopes, scope)
		if scopeNames[scope] == nil {
			errs = append(errs, field.Invalid(path.Child("scopeName"), scope, "unsupported scope"))
		}
		for range misapplied(scope, spec.Hard) {
			errs = append(errs, field.Invalid(path, spec.ScopeSelector, scopeMisapplied))
		}
		errs = append(errs, validateOperator(path, requirement)...)
	}
	return append(errs, validateNoOpposites(path, spec, scopes)...)
}

func validateOperator(path *field.Path, requirement corev1.ScopedResourceSelectorRequirement) (errs field.ErrorList) {
	scope, operator := requirement.ScopeName, requirement.Operator
	hasValues := scope == corev1.ResourceQuotaScopePriorityClass || scope == corev1.ResourceQuotaScopeVolumeAttributesClass
	if scopeNames[scope] != nil && !hasValues && operator != corev1.ScopeSelectorOpExists {
		errs = append(errs, field.Invalid(path.Child("operator"), operator,
			"must be 'Exists' when scope is any of ResourceQuotaScopeTerminating, "+
				"ResourceQuotaScopeNotTerminating, ResourceQuotaScopeBestEffort, "+
				"ResourceQuotaScopeNotBestEffort or ResourceQuotaScopeCrossNamespacePodAffinity"))
	}
	switch operator {
	case corev1.ScopeSelectorOpIn, corev1.ScopeSelectorOpNotIn:
		if len(requirement.Values) == 0 {
			errs = append(errs,
				field.Required(path.Child("values"), "must be at least one value when `operator` is 'In' or 'NotIn' for scope selector"))
		}
	case corev1.ScopeSelectorOpExists, corev1.ScopeSelectorOpDoesNotExist:
		if len(requirement.Values) > 0 {
			errs = append(errs, field.Invalid(path.Child("values"), requirement.Values,
				"must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector"))
		}
	default:
		errs = append(errs, field.Invalid(path.Child("operator"), operator, "not a valid selector operator"))
	}
	return errs
}
