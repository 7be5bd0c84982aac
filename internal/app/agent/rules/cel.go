package rules

import (
	"reflect"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/ext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"
	"k8s.io/apimachinery/pkg/util/json"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/library"
)

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(cel.OptionalTypes(), ext.Strings(), ext.Encoders(), library.Quantity(),
		cel.Variable("value", cel.DynType), cel.Variable("self", cel.DynType), cel.Variable("other", cel.DynType))
})

// expression compiles CEL into a function that returns JSON. It may cost as much as a CRD's validation rule.
func (c *compiler) expression(field, source string) func(mutationData) ([]byte, error) {
	program, err := compileCEL(source)
	c.check(field, err)
	return func(data mutationData) ([]byte, error) {
		variables := map[string]any{"self": data.LocalObject, "other": data.RemoteObject, "value": nil}
		if data.Value.Exists() {
			var value any // unlike gjson, this keeps integers apart from other numbers
			if err := json.Unmarshal([]byte(data.Value.Raw), &value); err != nil {
				return nil, err
			}
			variables["value"] = value
		}
		result, _, err := program.Eval(variables)
		if err != nil {
			return nil, err
		}
		native, err := result.ConvertToNative(reflect.TypeFor[*structpb.Value]())
		if err != nil {
			return nil, err
		}
		return protojson.Marshal(native.(*structpb.Value))
	}
}

func compileCEL(source string) (cel.Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	return env.Program(checked, cel.CostLimit(celconfig.PerCallLimit), cel.CostTracking(&library.CostEstimator{}))
}
