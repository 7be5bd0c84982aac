package admissionregistration

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

const maxAuditAnnotations, maxValueExpressionBytes = 20, 5 << 10

type validatingPolicy = v1.ValidatingAdmissionPolicy

var (
	specPath        = field.NewPath("spec")
	paramKindColumn = column("ParamKind", "string", "ParamKind specifies the kind of resources used to parameterize this policy")
)

func (k *Kinds) serveValidatingPolicies() error {
	k.keepStatus()
	return serve(k.deps, "validatingadmissionpolicy", func(p *validatingPolicy) v1.ValidatingAdmissionPolicySpec { return p.Spec },
		builtin.Kind[validatingPolicy]{
			List:  &v1.ValidatingAdmissionPolicyList{},
			Store: k.ValidatingPolicies,
			Default: func(p *validatingPolicy) {
				setDefault(&p.Spec.FailurePolicy, v1.Fail)
				defaultMatchResources(p.Spec.MatchConstraints)
			},
			Behaviour: builtin.Behaviour[validatingPolicy]{
				Prepare: func(_ context.Context, next, old *validatingPolicy) {
					next.Status = (v1.ValidatingAdmissionPolicyStatus{})
					if old != nil {
						next.Status = old.Status
					}
				},
				Validate: k.validateValidatingPolicy, Resets: []string{"status"},
			},
			Subresources: map[string]builtin.Subresource[validatingPolicy]{"status": {Behaviour: builtin.Behaviour[validatingPolicy]{
				Prepare: prepareStatus, Validate: validateStatus, Resets: []string{"spec", "metadata"},
			}}},
			Columns: []metav1.TableColumnDefinition{
				column("Validations", "integer", "Validations indicates the number of validation rules defined in this configuration"),
				paramKindColumn,
			},
			Cells: func(p *validatingPolicy) []any {
				return []any{int64(len(p.Spec.Validations)), paramKindCell(p.Spec.ParamKind)}
			},
		})
}

func (k *Kinds) validateValidatingPolicy(ctx context.Context, next, old *validatingPolicy) field.ErrorList {
	spec, cel := &next.Spec, newExpressions(next.Spec.ParamKind)
	errs := slices.Concat(
		validateFailurePolicy(specPath, spec.FailurePolicy), validateParamKind(spec.ParamKind), validateConstraints(spec.MatchConstraints),
		cel.checkMatchConditions(specPath, spec.MatchConditions), cel.declare(specPath, spec.Variables),
	)
	if len(spec.Validations)+len(spec.AuditAnnotations) == 0 {
		const detail = "validations or auditAnnotations must contain at least one item"
		errs = append(errs, field.Required(specPath.Child("validations"), detail),
			field.Required(specPath.Child("auditAnnotations"), detail))
	}
	for i, rule := range spec.Validations {
		errs = append(errs, validateValidation(specPath.Child("validations").Index(i), cel, rule)...)
	}
	errs = append(errs, validateAuditAnnotations(cel, next.Name, spec.AuditAnnotations)...)
	if len(errs) > 0 || (old != nil && same(old.Spec.ParamKind, spec.ParamKind)) {
		return errs
	}
	return k.authorizeParamKind(ctx, spec.ParamKind)
}

func validateConstraints(match *v1.MatchResources) field.ErrorList {
	path := specPath.Child("matchConstraints")
	if match == nil {
		return required(path, "")
	}
	errs := validateMatchResources(path, match)
	if len(match.ResourceRules) == 0 {
		errs = append(errs, field.Required(path.Child("resourceRules"), ""))
	}
	return errs
}

func validateValidation(path *field.Path, cel *expressions, rule v1.Validation) (errs field.ErrorList) {
	if at := path.Child("expression"); isBlank(rule.Expression) {
		errs = required(at, "expression is not specified")
	} else {
		errs = cel.check(at, &validating.ValidationCondition{Expression: rule.Expression})
	}
	if at := path.Child("messageExpression"); !isBlank(rule.MessageExpression) {
		messages := *cel
		messages.declared.HasAuthorizer = false
		errs = append(errs, messages.check(at, &validating.MessageExpressionCondition{MessageExpression: rule.MessageExpression})...)
	} else if rule.MessageExpression != "" {
		errs = append(errs, field.Invalid(at, rule.MessageExpression, "must be non-empty if specified"))
	}
	if at := path.Child("message"); rule.Message != "" && isBlank(rule.Message) {
		errs = append(errs, field.Invalid(at, rule.Message, "must be non-empty if specified"))
	} else if strings.ContainsAny(strings.TrimSpace(rule.Message), "\r\n") {
		errs = append(errs, field.Invalid(at, rule.Message, "must not contain line breaks"))
	}
	return append(errs, oneOf(path.Child("reason"), rule.Reason, metav1.StatusReasonForbidden,
		metav1.StatusReasonInvalid, metav1.StatusReasonRequestEntityTooLarge)...)
}

func validateAuditAnnotations(cel *expressions, policy string, annotations []v1.AuditAnnotation) (errs field.ErrorList) {
	path, keys := specPath.Child("auditAnnotations"), unique{}
	if len(annotations) > maxAuditAnnotations {
		errs = append(errs,
			field.Invalid(path, annotations, fmt.Sprintf("must not have more than %d auditAnnotations", maxAuditAnnotations)))
	}
	for i, annotation := range annotations {
		keyPath := path.Index(i).Child("key")
		if key := policy + "/" + annotation.Key; policy == "" {
			errs = append(errs, field.Invalid(keyPath, annotation.Key, "requires metadata.name be non-empty"))
		} else {
			errs = append(errs, invalid(keyPath, key, content.IsLabelKey(key))...)
		}
		switch at, text := path.Index(i).Child("valueExpression"), strings.TrimSpace(annotation.ValueExpression); {
		case text == "":
			errs = append(errs, field.Required(at, "valueExpression is not specified"))
		case len(text) > maxValueExpressionBytes:
			errs = append(errs, field.Required(at, fmt.Sprintf("must not exceed %d bytes in length", maxValueExpressionBytes)))
		default:
			errs = append(errs, cel.check(at, &validating.AuditAnnotationCondition{ValueExpression: annotation.ValueExpression})...)
		}
		errs = append(errs, keys.add(keyPath, annotation.Key)...)
	}
	return errs
}
