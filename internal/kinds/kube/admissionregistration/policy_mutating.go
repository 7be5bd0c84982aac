package admissionregistration

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

type mutatingPolicy = v1.MutatingAdmissionPolicy

func (k *Kinds) serveMutatingPolicies() error {
	return serve(k.deps, "mutatingadmissionpolicy", func(p *mutatingPolicy) v1.MutatingAdmissionPolicySpec { return p.Spec },
		builtin.Kind[mutatingPolicy]{
			List:  &v1.MutatingAdmissionPolicyList{},
			Store: k.MutatingPolicies,
			Default: func(p *mutatingPolicy) {
				setDefault(&p.Spec.FailurePolicy, v1.Fail)
				defaultMatchResources(p.Spec.MatchConstraints)
			},
			Behaviour: builtin.Behaviour[mutatingPolicy]{Validate: k.validateMutatingPolicy},
			Columns: []metav1.TableColumnDefinition{
				column("Mutations", "integer", "Mutation indicates the number of mutations rules defined in this configuration"),
				paramKindColumn,
			},
			Cells: func(p *mutatingPolicy) []any {
				return []any{int64(len(p.Spec.Mutations)), paramKindCell(p.Spec.ParamKind)}
			},
		})
}

func (k *Kinds) validateMutatingPolicy(ctx context.Context, next, old *mutatingPolicy) field.ErrorList {
	spec, compiler := &next.Spec, newExpressions(next.Spec.ParamKind)
	errs := slices.Concat(
		validateFailurePolicy(specPath, spec.FailurePolicy), validateParamKind(spec.ParamKind),
		validateConstraints(spec.MatchConstraints), validateNoDeletes(specPath.Child("matchConstraints"), spec.MatchConstraints),
		compiler.checkMatchConditions(specPath, spec.MatchConditions), compiler.declare(specPath, spec.Variables),
	)
	if len(spec.Mutations) == 0 {
		errs = append(errs, field.Required(specPath.Child("mutations"), "mutations must contain at least one item"))
	}
	compiler.declared.HasPatchTypes = true
	for i, mutation := range spec.Mutations {
		errs = append(errs, validateMutation(specPath.Child("mutations").Index(i), compiler, mutation)...)
	}
	if spec.ReinvocationPolicy == "" {
		errs = append(errs, field.Required(specPath.Child("reinvocationPolicy"), ""))
	} else {
		errs = append(errs, validateReinvocationPolicy(specPath, &spec.ReinvocationPolicy)...)
	}
	if len(errs) > 0 || (old != nil && same(old.Spec.ParamKind, spec.ParamKind)) {
		return errs
	}
	return k.authorizeParamKind(ctx, spec.ParamKind)
}

func validateMutation(path *field.Path, compiler *expressions, mutation v1.Mutation) (errs field.ErrorList) {
	given := map[string]cel.ExpressionAccessor{}
	if p := mutation.JSONPatch; p != nil {
		given["jsonPatch"] = &patch.JSONPatchCondition{Expression: strings.TrimSpace(p.Expression)}
	}
	if p := mutation.ApplyConfiguration; p != nil {
		given["applyConfiguration"] = &patch.ApplyConfigurationCondition{Expression: strings.TrimSpace(p.Expression)}
	}
	wanted, other := "jsonPatch", "applyConfiguration"
	switch mutation.PatchType {
	case v1.PatchTypeJSONPatch:
	case v1.PatchTypeApplyConfiguration:
		wanted, other = other, wanted
	case "":
		return required(path.Child("patchType"), "")
	default:
		return oneOf(path.Child("patchType"), &mutation.PatchType, v1.PatchTypeApplyConfiguration, v1.PatchTypeJSONPatch)
	}
	when := " be specified when patchType is " + string(mutation.PatchType)
	switch expression := given[wanted]; {
	case expression == nil:
		errs = required(path.Child(wanted), "must"+when)
	case expression.GetExpression() == "":
		errs = required(path.Child(wanted, "expression"), "")
	default:
		errs = compiler.check(path.Child(wanted, "expression"), expression)
	}
	if given[other] != nil {
		errs = append(errs, field.Invalid(path.Child(other), "{"+other+"}", "must not"+when))
	}
	return errs
}
