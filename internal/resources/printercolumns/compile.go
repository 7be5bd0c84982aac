package printercolumns

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/util/version"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/common"
	"k8s.io/apiserver/pkg/cel/environment"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
)

const selfName, selfType = "self", "selfType"

// compiler compiles the expressions of one version of a resource.
type compiler struct {
	self *schema
	env  *cel.Env
	// objects are the types of self and of all below it, by name.
	objects map[string]*apiservercel.DeclType
}

func newCompiler(root *structural.Structural, mode environment.Type) (*compiler, error) {
	self := selfSchema(root)
	declared := common.SchemaDeclType(self, false).MaybeAssignTypeName(selfType)
	set, err := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0),
		EnvOptions:        []cel.EnvOption{cel.Variable(selfName, declared.CelType())},
		DeclTypes:         []*apiservercel.DeclType{declared},
	})
	if err != nil {
		return nil, err
	}
	env, err := set.Env(mode)
	return &compiler{self, env, apiservercel.FieldTypeMap(selfType, declared)}, err
}

// program is a compiled expression.
type program struct {
	cel.Program
	// worstCase is the estimate of its cost.
	worstCase uint64
}

// compile returns errors that are meant for the expression's author.
func (c *compiler) compile(column apisv1alpha1.PrinterColumn) (*program, error) {
	ast, issues := c.env.Compile(column.Expression)
	if err := issues.Err(); err != nil {
		return nil, fmt.Errorf("compilation failed: %w", err)
	}
	if !fits(ast.OutputType(), column.Type) {
		return nil, fmt.Errorf("evaluates to %s, which a column of type %s cannot show", cel.FormatCELType(ast.OutputType()), column.Type)
	}
	if hidesSelf(ast.NativeRep()) {
		return nil, errors.New("the variable of a macro must not be named self")
	}
	estimate, err := c.env.EstimateCost(ast, &estimator{c.objects, ast.NativeRep()})
	if err != nil {
		return nil, fmt.Errorf("cost estimation failed: %w", err)
	}
	compiled, err := c.env.Program(ast, cel.CostLimit(cellLimit), cel.InterruptCheckFrequency(celconfig.CheckFrequency))
	if err != nil {
		return nil, fmt.Errorf("compilation failed: %w", err)
	}
	return &program{compiled, estimate.Max}, nil
}

var (
	numbers = []types.Kind{types.IntKind, types.UintKind, types.DoubleKind}
	// shown are the results that each type of column can show.
	shown = map[string][]types.Kind{
		"integer": numbers,
		"number":  numbers,
		"boolean": {types.BoolKind},
		"date":    {types.TimestampKind, types.StringKind},
		"string": append([]types.Kind{
			types.StringKind, types.BoolKind, types.BytesKind, types.TimestampKind, types.DurationKind,
			types.ListKind, types.MapKind, types.StructKind,
		}, numbers...),
	}
)

func fits(result *cel.Type, columnType string) bool {
	kinds, known := shown[columnType]
	switch kind := result.Kind(); {
	case !known, kind == types.DynKind, kind == types.NullTypeKind:
		return true // an unknown type has an error of its own
	case result.TypeName() == types.OptionalType.TypeName():
		return fits(result.Parameters()[0], columnType)
	case kind == types.StructKind && !strings.HasPrefix(result.TypeName(), selfType):
		return false // such as a URL or a quantity
	default:
		return slices.Contains(kinds, kind) &&
			!slices.ContainsFunc(result.Parameters(), func(inner *cel.Type) bool { return !fits(inner, columnType) })
	}
}
