package admissionregistration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"
)

const (
	maxMatchConditions = 64
	// maxExpressions bounds those of one object, since each takes time to compile and memory to keep.
	maxExpressions = 1000
)

var (
	celIdentifier = regexp.MustCompile(`^[_a-zA-Z][_a-zA-Z0-9]*$`)
	celKeywords   = strings.Fields(
		`true false null in as break const continue else for function if import let loop package namespace return var void while`)

	// plainCompiler knows no variables, so all requests share it.
	plainCompiler = sync.OnceValue(func() cel.Compiler { return cel.NewCompiler(BaseEnvironment()) })
)

// BaseEnvironment is the CEL environment in which expressions are both checked and run.
func BaseEnvironment() *environment.EnvSet {
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
}

// expressions compiles the CEL of one object.
type expressions struct {
	compiler cel.Compiler
	declared cel.OptionalVariableDeclarations
	count    int
}

func newExpressions(paramKind *v1.ParamKind) *expressions {
	return &expressions{plainCompiler(), cel.OptionalVariableDeclarations{HasParams: paramKind != nil, HasAuthorizer: true}, 0}
}

func (e *expressions) check(path *field.Path, expression cel.ExpressionAccessor) field.ErrorList {
	if errs, full := e.countOne(path); full {
		return errs
	}
	return compileErrors(path, expression, e.compiler.CompileCELExpression(expression, e.declared, environment.NewExpressions))
}

// countOne counts an expression. It has an error only for the first that is too many.
func (e *expressions) countOne(path *field.Path) (errs field.ErrorList, full bool) {
	e.count++
	if e.count == maxExpressions+1 {
		errs = field.ErrorList{field.Forbidden(path, fmt.Sprintf("an object may have at most %d CEL expressions", maxExpressions))}
	}
	return errs, e.count > maxExpressions
}

func compileErrors(path *field.Path, expression cel.ExpressionAccessor, result cel.CompilationResult) field.ErrorList {
	switch {
	case result.Error == nil:
		return nil
	case result.Error.Type == apiservercel.ErrorTypeRequired:
		return required(path, result.Error.Detail)
	case result.Error.Type == apiservercel.ErrorTypeInvalid:
		return field.ErrorList{field.Invalid(path, expression.GetExpression(), result.Error.Detail)}
	}
	return field.ErrorList{field.InternalError(path, result.Error)}
}

// checkMatchConditions must come before declare: conditions cannot use variables.
func (e *expressions) checkMatchConditions(path *field.Path, conditions []v1.MatchCondition) (errs field.ErrorList) {
	path = path.Child("matchConditions")
	if len(conditions) > maxMatchConditions {
		return field.ErrorList{field.TooMany(path, len(conditions), maxMatchConditions)}
	}
	names := unique{}
	for i, condition := range conditions {
		if at, text := path.Index(i).Child("expression"), strings.TrimSpace(condition.Expression); text == "" {
			errs = append(errs, field.Required(at, ""))
		} else {
			errs = append(errs, e.check(at, &matchconditions.MatchCondition{Expression: text})...)
		}
		if at := path.Index(i).Child("name"); condition.Name == "" {
			errs = append(errs, field.Required(at, ""))
		} else {
			errs = slices.Concat(errs, invalid(at, condition.Name, content.IsLabelKey(condition.Name)), names.add(at, condition.Name))
		}
	}
	return errs
}

// declare checks variables, and makes them known to the expressions that follow.
func (e *expressions) declare(path *field.Path, variables []v1.Variable) (errs field.ErrorList) {
	if len(variables) == 0 {
		return nil
	}
	path = path.Child("variables")
	compiler, err := cel.NewCompositedCompiler(BaseEnvironment())
	if err != nil {
		return field.ErrorList{field.InternalError(path, err)}
	}
	e.compiler = compiler
	for i, v := range variables {
		if at := path.Index(i).Child("name"); isBlank(v.Name) {
			errs = append(errs, field.Required(at, "name is not specified"))
		} else if !celIdentifier.MatchString(v.Name) || slices.Contains(celKeywords, v.Name) {
			errs = append(errs, field.Invalid(at, v.Name, "must be a valid CEL identifier"))
		}
		if at := path.Index(i).Child("expression"); isBlank(v.Expression) {
			errs = append(errs, field.Required(at, "expression is not specified"))
		} else if tooMany, full := e.countOne(at); full {
			errs = append(errs, tooMany...)
		} else {
			variable := &validating.Variable{Name: v.Name, Expression: v.Expression}
			errs = append(errs,
				compileErrors(at, variable, compiler.CompileAndStoreVariable(variable, e.declared, environment.NewExpressions))...)
		}
	}
	return errs
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
