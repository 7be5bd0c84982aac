package roles

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

// validName takes whatever can stand in a URL: names such as "system:discovery" are usual.
func validName(name string, _ bool) []string { return content.IsPathSegmentName(name) }

func validateRole(_ context.Context, next, _ *rbacv1.Role) field.ErrorList {
	return append(builtin.ValidateMeta(next, true, validName), validateRules(next.Rules, true)...)
}

func validateClusterRole(_ context.Context, next, _ *rbacv1.ClusterRole) field.ErrorList {
	errs := append(builtin.ValidateMeta(next, false, validName), validateRules(next.Rules, false)...)
	if next.AggregationRule == nil {
		return errs
	}
	path, selectors := field.NewPath("aggregationRule", "clusterRoleSelectors"), next.AggregationRule.ClusterRoleSelectors
	if len(selectors) == 0 {
		return append(errs, field.Required(path, "at least one clusterRoleSelector required if aggregationRule is non-nil"))
	}
	for i := range selectors {
		errs = append(errs, metavalidation.ValidateLabelSelector(&selectors[i],
			metavalidation.LabelSelectorValidationOptions{}, path.Index(i))...)
		if _, err := metav1.LabelSelectorAsSelector(&selectors[i]); err != nil {
			errs = append(errs, field.Invalid(path.Index(i), nil, "invalid label selector."))
		}
	}
	return errs
}

func validateRules(rules []rbacv1.PolicyRule, namespaced bool) (errs field.ErrorList) {
	for i, rule := range rules {
		path := field.NewPath("rules").Index(i)
		require := func(name string, values []string, message string) {
			if len(values) == 0 {
				errs = append(errs, field.Required(path.Child(name), message))
			}
		}
		require("verbs", rule.Verbs, "verbs must contain at least one value")
		if len(rule.NonResourceURLs) == 0 {
			require("apiGroups", rule.APIGroups, "resource rules must supply at least one api group")
			require("resources", rule.Resources, "resource rules must supply at least one resource")
			continue
		}
		urls := path.Child("nonResourceURLs")
		if namespaced {
			errs = append(errs, field.Invalid(urls, rule.NonResourceURLs, "namespaced rules cannot apply to non-resource URLs"))
		}
		if len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) > 0 {
			errs = append(errs,
				field.Invalid(urls, rule.NonResourceURLs, "rules cannot apply to both regular resources and non-resource URLs"))
		}
	}
	return errs
}

func validateRoleBinding(_ context.Context, next, old *rbacv1.RoleBinding) field.ErrorList {
	return slices.Concat(builtin.ValidateMeta(next, true, validName), validateRoleRef(next.RoleRef, rbac.RoleKind, rbac.ClusterRoleKind),
		validateSubjects(next.Subjects, true), refuseNewRole(old != nil && old.RoleRef != next.RoleRef, next.RoleRef))
}

func validateClusterRoleBinding(_ context.Context, next, old *rbacv1.ClusterRoleBinding) field.ErrorList {
	return slices.Concat(builtin.ValidateMeta(next, false, validName), validateRoleRef(next.RoleRef, rbac.ClusterRoleKind),
		validateSubjects(next.Subjects, false), refuseNewRole(old != nil && old.RoleRef != next.RoleRef, next.RoleRef))
}

func refuseNewRole(changed bool, role rbacv1.RoleRef) field.ErrorList {
	if !changed {
		return nil
	}
	// Kubernetes shows the value with the names of its Go fields.
	shown := struct{ APIGroup, Kind, Name string }(role)
	return field.ErrorList{field.Invalid(field.NewPath("roleRef"), shown, "cannot change roleRef")}
}

func validateRoleRef(role rbacv1.RoleRef, kinds ...string) field.ErrorList {
	path := field.NewPath("roleRef")
	return slices.Concat(oneOf(path.Child("apiGroup"), role.APIGroup, rbacv1.GroupName), oneOf(path.Child("kind"), role.Kind, kinds...),
		requireName(path.Child("name"), role.Name, validName))
}

func validateSubjects(subjects []rbacv1.Subject, namespaced bool) (errs field.ErrorList) {
	anyName := func(string, bool) []string { return nil }
	for i, subject := range subjects {
		path := field.NewPath("subjects").Index(i)
		if subject.Kind == rbacv1.ServiceAccountKind {
			errs = append(errs, requireName(path.Child("name"), subject.Name, apivalidation.ValidateServiceAccountName)...)
			errs = append(errs, oneOf(path.Child("apiGroup"), subject.APIGroup, "")...)
			if !namespaced {
				errs = append(errs, requireName(path.Child("namespace"), subject.Namespace, anyName)...)
			}
			continue
		}
		errs = append(errs, requireName(path.Child("name"), subject.Name, anyName)...)
		wrong := oneOf(path.Child("kind"), subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
		if wrong == nil {
			wrong = oneOf(path.Child("apiGroup"), subject.APIGroup, rbacv1.GroupName)
		}
		errs = append(errs, wrong...)
	}
	return errs
}

func oneOf(path *field.Path, value string, supported ...string) field.ErrorList {
	if slices.Contains(supported, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, value, supported)}
}

func requireName(path *field.Path, name string, valid apivalidation.ValidateNameFunc) (errs field.ErrorList) {
	if name == "" {
		return field.ErrorList{field.Required(path, "")}
	}
	for _, message := range valid(name, false) {
		errs = append(errs, field.Invalid(path, name, message))
	}
	return errs
}
