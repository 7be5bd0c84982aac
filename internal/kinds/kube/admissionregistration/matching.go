package admissionregistration

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const wildcard = "*"

func setDefault[T any](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}

// defaultSelectors must run before an object is stored: to the upstream matchers, nil selects nothing.
func defaultSelectors(matchPolicy **v1.MatchPolicyType, namespaces, objects **metav1.LabelSelector) {
	setDefault(matchPolicy, v1.Equivalent)
	setDefault(namespaces, metav1.LabelSelector{})
	setDefault(objects, metav1.LabelSelector{})
}

func defaultMatchResources(match *v1.MatchResources) {
	if match == nil {
		return
	}
	defaultSelectors(&match.MatchPolicy, &match.NamespaceSelector, &match.ObjectSelector)
	for _, rules := range [][]v1.NamedRuleWithOperations{match.ResourceRules, match.ExcludeResourceRules} {
		for i := range rules {
			setDefault(&rules[i].Scope, v1.AllScopes)
		}
	}
}

// oneOf accepts nil.
func oneOf[T ~string](path *field.Path, value *T, supported ...T) field.ErrorList {
	if value == nil || slices.Contains(supported, *value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, *value, supported)}
}

// invalid makes an error of each problem.
func invalid(path *field.Path, value string, problems []string) (errs field.ErrorList) {
	for _, problem := range problems {
		errs = append(errs, field.Invalid(path, value, problem))
	}
	return errs
}

func required(path *field.Path, detail string) field.ErrorList {
	return field.ErrorList{field.Required(path, detail)}
}

func validateFailurePolicy(path *field.Path, policy *v1.FailurePolicyType) field.ErrorList {
	return oneOf(path.Child("failurePolicy"), policy, v1.Fail, v1.Ignore)
}

func validateMatchPolicy(path *field.Path, policy *v1.MatchPolicyType) field.ErrorList {
	return oneOf(path.Child("matchPolicy"), policy, v1.Equivalent, v1.Exact)
}

func validateReinvocationPolicy(path *field.Path, policy *v1.ReinvocationPolicyType) field.ErrorList {
	return oneOf(path.Child("reinvocationPolicy"), policy, v1.IfNeededReinvocationPolicy, v1.NeverReinvocationPolicy)
}

func validateSelector(path *field.Path, selector *metav1.LabelSelector) field.ErrorList {
	return metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path)
}

func validateMatchResources(path *field.Path, match *v1.MatchResources) field.ErrorList {
	if match == nil {
		return nil
	}
	return slices.Concat(
		validateMatchPolicy(path, match.MatchPolicy),
		validateSelector(path.Child("namespaceSelector"), match.NamespaceSelector),
		validateSelector(path.Child("objectSelector"), match.ObjectSelector),
		validateNamedRules(path.Child("resourceRules"), match.ResourceRules),
		validateNamedRules(path.Child("excludeResourceRules"), match.ExcludeResourceRules),
	)
}

// validateNoDeletes is for mutating policies, which have nothing to change in a delete.
func validateNoDeletes(path *field.Path, match *v1.MatchResources) (errs field.ErrorList) {
	if match == nil {
		return nil
	}
	for _, rule := range match.ResourceRules {
		for _, operation := range rule.Operations {
			errs = append(errs, oneOf(path.Child("resourceRules", "operations"), &operation,
				v1.OperationAll, v1.Connect, v1.Create, v1.Update)...)
		}
	}
	return errs
}

func validateNamedRules(path *field.Path, rules []v1.NamedRuleWithOperations) (errs field.ErrorList) {
	for i, rule := range rules {
		names := unique{}
		for j, name := range rule.ResourceNames {
			at := path.Index(i).Child("resourceNames").Index(j)
			errs = slices.Concat(errs, invalid(at, name, content.IsPathSegmentName(name)), names.add(at, name))
		}
		errs = append(errs, validateRule(path.Index(i), rule.RuleWithOperations)...)
	}
	return errs
}

// unique refuses the values that it has seen before.
type unique map[string]bool

func (seen unique) add(path *field.Path, value string) field.ErrorList {
	if seen[value] {
		return field.ErrorList{field.Duplicate(path, value)}
	}
	seen[value] = true
	return nil
}

func validateRule(path *field.Path, rule v1.RuleWithOperations) field.ErrorList {
	errs := validateChoice(path.Child("operations"), rule.Operations, "operations")
	for i := range rule.Operations {
		errs = append(errs, oneOf(path.Child("operations").Index(i), &rule.Operations[i],
			v1.OperationAll, v1.Connect, v1.Create, v1.Delete, v1.Update)...)
	}
	errs = append(errs, validateChoice(path.Child("apiGroups"), rule.APIGroups, "API groups")...)
	errs = append(errs, validateChoice(path.Child("apiVersions"), rule.APIVersions, "API versions")...)
	for i, version := range rule.APIVersions {
		if version == "" {
			errs = append(errs, field.Required(path.Child("apiVersions").Index(i), ""))
		}
	}
	errs = append(errs, validateResources(path.Child("resources"), rule.Resources)...)
	return append(errs, oneOf(path.Child("scope"), rule.Scope, v1.AllScopes, v1.ClusterScope, v1.NamespacedScope)...)
}

// validateChoice demands either the wildcard or some values.
func validateChoice[T ~string](path *field.Path, values []T, what string) field.ErrorList {
	switch {
	case len(values) == 0:
		return required(path, "")
	case len(values) > 1 && slices.Contains(values, wildcard):
		return field.ErrorList{field.Invalid(path, values, "if '*' is present, must not specify other "+what)}
	}
	return nil
}

func validateResources(path *field.Path, resources []string) (errs field.ErrorList) {
	if len(resources) == 0 {
		return required(path, "")
	}
	earlier, lastPlain := map[string]bool{}, ""
	for i, entry := range resources {
		switch resource, subresource, hasSubresource := strings.Cut(entry, "/"); {
		case entry == "":
			errs = append(errs, field.Required(path.Index(i), ""))
		case !hasSubresource:
			lastPlain = entry
		default:
			for _, wider := range []string{resource + "/*", "*/" + subresource} {
				if earlier[wider] {
					errs = append(errs,
						field.Invalid(path.Index(i), entry, fmt.Sprintf("if '%s' is present, must not specify %s", wider, entry)))
				}
			}
		}
		earlier[entry] = true
	}
	if len(resources) > 1 && earlier["*/*"] {
		errs = append(errs, field.Invalid(path, resources, "if '*/*' is present, must not specify other resources"))
	}
	// Kubernetes lets a wildcard follow other resources, and manifests rely on it.
	if earlier[wildcard] && lastPlain != wildcard {
		errs = append(errs, field.Invalid(path, resources, "if '*' is present, must not specify other resources without subresources"))
	}
	return errs
}
