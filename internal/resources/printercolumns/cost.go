package printercolumns

import (
	"cmp"
	"slices"

	"github.com/google/cel-go/checker"
	celcommon "github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/library"
)

// The limits are those of validation rules, in CEL's units of cost.
const (
	// estimateLimit bounds an expression's worst case, when it is written.
	estimateLimit = validation.StaticEstimatedCostLimit
	// cellLimit stops one evaluation.
	cellLimit = celconfig.PerCallLimit
	// tableBudget is for all cells of one answer, or of one event of a watch.
	tableBudget = celconfig.RuntimeCELCostBudget
)

const (
	// A cell's text is charged too, or a cheap expression could repeat a large object without end.
	bytesPerUnit = 10
	maxCellBytes = 1 << 20

	objectBytes = uint64(celconfig.MaxRequestSizeBytes)
	// longestLoop is about where cellLimit ends a loop. With it, one pass over a list without maxItems is allowed.
	longestLoop = cellLimit / 10
)

// estimator is that of validation rules, but knows the size of what columns are
// made of, which that takes to be endless: optionals, numbers as text, and joined lists.
type estimator struct {
	objects map[string]*apiservercel.DeclType
	checked *ast.AST
}

func (e *estimator) EstimateSize(node checker.AstNode) *checker.SizeEstimate {
	declared, kind := cmp.Or(e.atPath(node.Path()), e.origin(node.Expr())), node.Type().Kind()
	switch {
	case declared != nil && declared.ElemType != nil:
		return &checker.SizeEstimate{Max: min(uint64(declared.MaxElements), longestLoop)}
	case declared != nil:
		return &checker.SizeEstimate{Max: uint64(declared.MaxElements)}
	case kind == types.StringKind || kind == types.DynKind:
		return &checker.SizeEstimate{Max: objectBytes} // to make a longer one is charged where it is made
	}
	return nil
}

// atPath follows a path as CEL reports it. It returns nil for one that is not in self.
func (e *estimator) atPath(path []string) *apiservercel.DeclType {
	if len(path) == 0 || path[0] != selfName {
		return nil
	}
	at := e.objects[selfType]
	for _, step := range path[1:] {
		at = below(at, step)
	}
	return at
}

// below returns the type of a field, or else of the keys or the members of a map or a list.
func below(parent *apiservercel.DeclType, step string) *apiservercel.DeclType {
	switch {
	case parent == nil:
		return nil
	case step == "@keys" || step == "@indices":
		return parent.KeyType
	}
	escaped, _ := apiservercel.Escape(step)
	if field := cmp.Or(parent.Fields[step], parent.Fields[escaped]); field != nil {
		return field.Type
	}
	return parent.ElemType
}

// origin returns the part of self that an expression picks, or nil. It sees through optionals, where CEL loses the path.
func (e *estimator) origin(expr ast.Expr) *apiservercel.DeclType {
	if expr == nil {
		return nil
	}
	if result := e.checked.GetType(expr.ID()); result.Kind() == types.StructKind {
		return e.objects[result.TypeName()]
	}
	if expr.Kind() == ast.SelectKind && !expr.AsSelect().IsTestOnly() {
		return below(e.origin(expr.AsSelect().Operand()), expr.AsSelect().FieldName())
	}
	switch call := expr.AsCall(); call.FunctionName() {
	case operators.OptSelect:
		name, _ := call.Args()[1].AsLiteral().(types.String)
		return below(e.origin(call.Args()[0]), string(name))
	case operators.Index, operators.OptIndex:
		return below(e.origin(call.Args()[0]), "")
	case "value":
		return e.origin(call.Target())
	case "orValue":
		if fallback := call.Args()[0]; fallback.Kind() == ast.LiteralKind ||
			fallback.Kind() == ast.ListKind || fallback.Kind() == ast.MapKind {
			return e.origin(call.Target())
		}
	}
	return nil
}

var scalarsToText = []string{
	overloads.BoolToString, overloads.IntToString, overloads.UintToString, overloads.DoubleToString,
	overloads.TimestampToString, overloads.DurationToString,
}

func (e *estimator) EstimateCallCost(function, overload string, target *checker.AstNode, args []checker.AstNode) *checker.CallEstimate {
	if slices.Contains(scalarsToText, overload) {
		const longest = 40
		return &checker.CallEstimate{CostEstimate: checker.FixedCostEstimate(1), ResultSize: &checker.SizeEstimate{Min: 1, Max: longest}}
	}
	if function == "join" && target != nil && e.repeatsNothing((*target).Expr()) {
		size := checker.SizeEstimate{Max: objectBytes}
		for _, separator := range args {
			length := cmp.Or(separator.ComputedSize(), &size)
			size = size.Add(length.Multiply(checker.SizeEstimate{Max: longestLoop}))
		}
		return &checker.CallEstimate{CostEstimate: size.MultiplyByCostFactor(celcommon.StringTraversalCostFactor), ResultSize: &size}
	}
	if function == "format" && len(args) == 1 && !e.boundedArguments(args[0].Expr()) {
		return &checker.CallEstimate{CostEstimate: checker.UnknownCostEstimate()} // CEL charges only for the pattern
	}
	return (&library.CostEstimator{SizeEstimator: e}).EstimateCallCost(function, overload, target, args)
}

// boundedArguments reports a list of arguments in which none can be larger than the object.
func (e *estimator) boundedArguments(list ast.Expr) bool {
	if list.Kind() != ast.ListKind {
		return e.repeatsNothing(list)
	}
	return !slices.ContainsFunc(list.AsList().Elements(), func(argument ast.Expr) bool {
		kind := e.checked.GetType(argument.ID()).Kind()
		return (kind == types.ListKind || kind == types.MapKind || kind == types.DynKind) && !e.repeatsNothing(argument)
	})
}

// hidesSelf reports a loop whose variable is named self, which the estimate would take for the object.
func hidesSelf(checked *ast.AST) bool {
	return slices.ContainsFunc(ast.MatchDescendants(ast.NavigateAST(checked), ast.KindMatcher(ast.ComprehensionKind)),
		func(loop ast.NavigableExpr) bool {
			return loop.AsComprehension().IterVar() == selfName || loop.AsComprehension().IterVar2() == selfName
		})
}

// repeatsNothing reports a list whose members together are no larger than the
// object: a list in self, filtered, or mapped to a field of each member.
func (e *estimator) repeatsNothing(list ast.Expr) bool {
	if list.Kind() != ast.ComprehensionKind {
		return e.origin(list) != nil
	}
	// The step of map and filter is "result + [member]", perhaps under a condition.
	loop := list.AsComprehension()
	step := loop.LoopStep().AsCall()
	if step.FunctionName() == operators.Conditional {
		step = step.Args()[1].AsCall()
	}
	if step.FunctionName() != operators.Add || step.Args()[1].AsList().Size() != 1 {
		return false
	}
	member := step.Args()[1].AsList().Elements()[0]
	for member.Kind() == ast.SelectKind {
		member = member.AsSelect().Operand()
	}
	return member.AsIdent() == loop.IterVar() && e.repeatsNothing(loop.IterRange())
}
