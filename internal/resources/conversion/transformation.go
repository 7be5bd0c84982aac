package conversion

import (
	"encoding/base64"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
)

// costLimit bounds one evaluation. A list runs each rule for each object, so it is a tenth of a validation rule's.
const costLimit = 100_000

// bytesPerUnit is the room that one unit of cost takes.
const bytesPerUnit = 8

// transformation is compiled CEL.
type transformation struct{ program cel.Program }

var celEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).StoredExpressionsEnv().Extend(cel.Variable("self",
		cel.DynType))
})

func compileTransformation(expression string) (*transformation, error) {
	env, err := celEnvironment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(expression)
	if err := issues.Err(); err != nil {
		return nil, err
	}
	program, err := env.Program(checked, cel.CostLimit(costLimit))
	return &transformation{program}, err
}

// apply takes and returns JSON values. A nil transformation changes nothing.
func (t *transformation) apply(self any, left *room) (any, error) {
	if t == nil {
		return self, left.take(inputlimit.Footprint(self))
	}
	result, details, err := t.program.Eval(map[string]any{"self": self})
	if err != nil {
		return nil, err
	}
	// So the rules of a step together cost no more than a few validation rules can.
	if cost := details.ActualCost(); cost != nil {
		*left -= room(min(*cost, costLimit) * bytesPerUnit)
	}
	return left.toJSON(result)
}

// toJSON keeps integers exact, which CEL's own way through protobuf would not.
func (r *room) toJSON(value ref.Val) (any, error) {
	if err := r.take(footprint(value)); err != nil {
		return nil, err
	}
	switch v := value.(type) {
	case types.Null:
		return nil, nil
	case types.Bool, types.Int, types.String:
		return v.Value(), nil
	case types.Double:
		if f := float64(v); !math.IsNaN(f) && !math.IsInf(f, 0) {
			return f, nil
		}
	case types.Uint:
		return r.toJSON(v.ConvertToType(types.IntType))
	case types.Bytes:
		return base64.StdEncoding.EncodeToString(v), nil
	case types.Timestamp:
		return v.Format(time.RFC3339Nano), nil
	case types.Duration:
		return v.String(), nil
	case *types.Optional:
		if !v.HasValue() {
			return nil, nil
		}
		return r.toJSON(v.GetValue())
	case traits.Mapper:
		return r.mapToJSON(v)
	case traits.Lister:
		return r.listToJSON(v)
	}
	return nil, fmt.Errorf("the result, %v, has no form in JSON", value)
}

func (r *room) listToJSON(list traits.Lister) (any, error) {
	items := []any{}
	for it := list.Iterator(); it.HasNext() == types.True; {
		item, err := r.toJSON(it.Next())
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func (r *room) mapToJSON(m traits.Mapper) (any, error) {
	fields := map[string]any{}
	for it := m.Iterator(); it.HasNext() == types.True; {
		key := it.Next()
		name, ok := key.(types.String)
		if !ok {
			return nil, fmt.Errorf("the result has the key %v, which is not a string", key)
		}
		err := r.take(int64(len(name)))
		if err != nil {
			return nil, err
		}
		if fields[string(name)], err = r.toJSON(m.Get(key)); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// footprint leaves out what a list or map holds.
func footprint(value ref.Val) int64 {
	switch v := value.(type) {
	case types.String:
		return inputlimit.Footprint(string(v))
	case types.Bytes:
		return inputlimit.Footprint(nil) + 2*int64(len(v))
	case traits.Mapper:
		return inputlimit.Footprint(map[string]any{})
	}
	return inputlimit.Footprint(nil)
}
