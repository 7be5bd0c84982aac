package dispatch

import (
	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration"
)

// About the heap that a compiled policy takes beside its expressions. A mutating one keeps its compiler.
const validatingPolicyBytes, mutatingPolicyBytes = 128 << 10, 512 << 10

func expressionBytes(text string) int {
	const fixed, perByte = 32 << 10, 100
	return fixed + perByte*len(text)
}

// policyCompiler compiles the expressions of one policy, and adds up their size.
type policyCompiler struct {
	*cel.CompositedCompiler
	declared cel.OptionalVariableDeclarations
	size     int
}

func newPolicyCompiler(paramKind *v1.ParamKind, variables []v1.Variable) (*policyCompiler, error) {
	composited, err := cel.NewCompositedCompiler(admissionregistration.BaseEnvironment())
	if err != nil {
		return nil, err
	}
	c := &policyCompiler{
		CompositedCompiler: composited, declared: cel.OptionalVariableDeclarations{HasParams: paramKind != nil, HasAuthorizer: true},
	}
	for _, variable := range variables {
		// As with every expression, an error is kept in the result, and reported when it is evaluated.
		c.CompileAndStoreVariable(&validating.Variable{
			Name: variable.Name, Expression: variable.Expression,
		}, c.declared, environment.StoredExpressions)
		c.size += expressionBytes(variable.Expression)
	}
	return c, nil
}

// conditions compiles what access makes of each item. That may be nil.
func conditions[T any](c *policyCompiler, items []T, access func(T) cel.ExpressionAccessor) cel.ConditionEvaluator {
	expressions := make([]cel.ExpressionAccessor, len(items))
	for i, item := range items {
		expressions[i] = access(item)
		if expressions[i] != nil {
			c.size += expressionBytes(expressions[i].GetExpression())
		}
	}
	return c.CompileCondition(expressions, c.declared, environment.StoredExpressions)
}

func (c *policyCompiler) matcher(all []v1.MatchCondition, failurePolicy *v1.FailurePolicyType, phase string) matchconditions.Matcher {
	if len(all) == 0 {
		return nil
	}
	compiled := conditions(c, all, func(condition v1.MatchCondition) cel.ExpressionAccessor {
		return (*matchconditions.MatchCondition)(&condition)
	})
	// The name is only a metric's label, and the result is shared among policies of any name.
	return matchconditions.NewMatcher(compiled, failurePolicy, "policy", phase, "")
}

func (c *policyCompiler) mutation(expression cel.ExpressionAccessor) cel.MutatingEvaluator {
	c.size += expressionBytes(expression.GetExpression())
	return c.CompileMutatingEvaluator(expression, c.declared, environment.StoredExpressions)
}

func compileValidating(policy *validating.Policy) (validating.Validator, int, error) {
	spec := &policy.Spec
	c, err := newPolicyCompiler(spec.ParamKind, spec.Variables)
	if err != nil {
		return nil, 0, err
	}
	matcher := c.matcher(spec.MatchConditions, spec.FailurePolicy, "validate")
	rules := conditions(c, spec.Validations, func(rule v1.Validation) cel.ExpressionAccessor {
		return &validating.ValidationCondition{Expression: rule.Expression, Message: rule.Message, Reason: rule.Reason}
	})
	annotations := conditions(c, spec.AuditAnnotations, func(annotation v1.AuditAnnotation) cel.ExpressionAccessor {
		return &validating.AuditAnnotationCondition{Key: annotation.Key, ValueExpression: annotation.ValueExpression}
	})
	c.declared.HasAuthorizer = false
	messages := conditions(c, spec.Validations, func(rule v1.Validation) cel.ExpressionAccessor {
		c.size += len(rule.Message)
		if rule.MessageExpression == "" {
			return nil
		}
		return &validating.MessageExpressionCondition{MessageExpression: rule.MessageExpression}
	})
	return validating.NewValidator(rules, matcher, annotations, messages, spec.FailurePolicy, nil), validatingPolicyBytes + c.size, nil
}

func compileMutating(policy *mutating.Policy) (mutating.PolicyEvaluator, int, error) {
	spec := &policy.Spec
	c, err := newPolicyCompiler(spec.ParamKind, spec.Variables)
	if err != nil {
		return mutating.PolicyEvaluator{}, 0, err
	}
	evaluator := mutating.PolicyEvaluator{
		CompositedCompiler: c.CompositedCompiler, Matcher: c.matcher(spec.MatchConditions, spec.FailurePolicy, "admit"),
	}
	c.declared.HasPatchTypes = true
	for _, mutation := range spec.Mutations {
		var patcher patch.Patcher
		if mutation.PatchType == v1.PatchTypeJSONPatch {
			patcher = patch.NewJSONPatcher(c.mutation(&patch.JSONPatchCondition{Expression: mutation.JSONPatch.Expression}))
		} else {
			patcher = patch.NewApplyConfigurationPatcher(c.mutation(&patch.ApplyConfigurationCondition{
				Expression: mutation.ApplyConfiguration.Expression,
			}))
		}
		evaluator.Mutators = append(evaluator.Mutators, patcher)
	}
	return evaluator, mutatingPolicyBytes + c.size, nil
}
