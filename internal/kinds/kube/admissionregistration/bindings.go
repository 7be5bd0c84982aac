package admissionregistration

import (
	"context"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

var bindingColumns = []metav1.TableColumnDefinition{
	column("PolicyName", "string", "PolicyName indicates the policy definition which the policy binding binded to"),
	//nolint:misspell // Kubernetes' own words.
	column("ParamRef", "string", "ParamRef indicates the param resource which sets the configration param"),
}

func (k *Kinds) serveValidatingBindings() error {
	type binding = v1.ValidatingAdmissionPolicyBinding
	return serve(k.deps, "validatingadmissionpolicybinding",
		func(b *binding) v1.ValidatingAdmissionPolicyBindingSpec { return b.Spec }, builtin.Kind[binding]{
			List:    &v1.ValidatingAdmissionPolicyBindingList{},
			Store:   k.ValidatingBindings,
			Default: func(b *binding) { defaultMatchResources(b.Spec.MatchResources) },
			Behaviour: builtin.Behaviour[binding]{Validate: func(ctx context.Context, next, old *binding) field.ErrorList {
				spec := &next.Spec
				errs := append(validateBinding(spec.PolicyName, spec.ParamRef, spec.MatchResources),
					validateActions(spec.ValidationActions)...)
				if len(errs) > 0 || (old != nil && old.Spec.PolicyName == spec.PolicyName && same(old.Spec.ParamRef, spec.ParamRef)) {
					return errs
				}
				return authorizeParamRef(ctx, k, k.ValidatingPolicies, spec.PolicyName, spec.ParamRef,
					func(p *validatingPolicy) *v1.ParamKind { return p.Spec.ParamKind })
			}},
			Columns: slices.Clone(bindingColumns),
			Cells:   func(b *binding) []any { return []any{b.Spec.PolicyName, paramRefCell(b.Spec.ParamRef)} },
		})
}

func (k *Kinds) serveMutatingBindings() error {
	type binding = v1.MutatingAdmissionPolicyBinding
	return serve(k.deps, "mutatingadmissionpolicybinding",
		func(b *binding) v1.MutatingAdmissionPolicyBindingSpec { return b.Spec }, builtin.Kind[binding]{
			List:    &v1.MutatingAdmissionPolicyBindingList{},
			Store:   k.MutatingBindings,
			Default: func(b *binding) { defaultMatchResources(b.Spec.MatchResources) },
			Behaviour: builtin.Behaviour[binding]{Validate: func(ctx context.Context, next, old *binding) field.ErrorList {
				spec := &next.Spec
				errs := append(validateBinding(spec.PolicyName, spec.ParamRef, spec.MatchResources),
					validateNoDeletes(specPath.Child("matchResources"), spec.MatchResources)...)
				if len(errs) > 0 || (old != nil && old.Spec.PolicyName == spec.PolicyName && same(old.Spec.ParamRef, spec.ParamRef)) {
					return errs
				}
				return authorizeParamRef(ctx, k, k.MutatingPolicies, spec.PolicyName, spec.ParamRef,
					func(p *mutatingPolicy) *v1.ParamKind { return p.Spec.ParamKind })
			}},
			Columns: slices.Clone(bindingColumns),
			Cells:   func(b *binding) []any { return []any{b.Spec.PolicyName, paramRefCell(b.Spec.ParamRef)} },
		})
}

func validateBinding(policy string, ref *v1.ParamRef, match *v1.MatchResources) field.ErrorList {
	path := specPath.Child("policyName")
	errs := required(path, "")
	if policy != "" {
		errs = invalid(path, policy, apivalidation.NameIsDNSSubdomain(policy, false))
	}
	return slices.Concat(errs, validateParamRef(ref), validateMatchResources(specPath.Child("matchResources"), match))
}

func validateActions(actions []v1.ValidationAction) (errs field.ErrorList) {
	path, seen := specPath.Child("validationActions"), unique{}
	if len(actions) == 0 {
		return required(path, "at least one validation action is required")
	}
	for i, action := range actions {
		errs = slices.Concat(errs, oneOf(path.Index(i), &action, v1.Audit, v1.Deny, v1.Warn), seen.add(path.Index(i), string(action)))
	}
	if seen[string(v1.Deny)] && seen[string(v1.Warn)] {
		errs = append(errs, field.Invalid(path, actions,
			"must not contain both Deny and Warn (repeating the same validation failure "+
				"information in the API response and headers serves no purpose)"))
	}
	return errs
}
