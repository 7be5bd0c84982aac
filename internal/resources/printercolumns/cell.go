package printercolumns

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var errTooLong = fmt.Errorf("the cell is longer than %d bytes", maxCellBytes)

// renderer makes one cell, and counts the bytes of text that it has handled.
type renderer struct{ bytes int }

// cell converts a result as Kubernetes converts what a JSONPath finds. A nil cell is empty.
func (r *renderer) cell(result ref.Val, columnType string) (any, error) {
	value, err := r.plain(result)
	if err != nil || value == nil {
		return nil, err
	}
	switch columnType {
	case "string":
		switch value.(type) {
		case string:
			return value, nil
		case bool, int64, uint64, float64:
			return fmt.Sprint(value), nil
		}
		text, err := json.Marshal(value)
		return string(text), err
	case "date":
		if text, ok := value.(string); ok {
			return age(text), nil
		}
	case "boolean":
		if _, ok := value.(bool); ok {
			return value, nil
		}
	case "integer", "number":
		as := types.IntType
		if columnType == "number" {
			as = types.DoubleType
		}
		switch number := types.DefaultTypeAdapter.NativeToValue(value); number.(type) {
		case types.Int, types.Uint, types.Double:
			return r.plain(number.ConvertToType(as))
		}
	}
	return nil, fmt.Errorf("a column of type %s cannot show a %s", columnType, result.Type().TypeName())
}

func age(text string) string {
	var timestamp metav1.Time
	if timestamp.UnmarshalQueryParameter(text) != nil {
		return "<invalid>"
	}
	return metatable.ConvertToHumanReadableDateType(timestamp)
}

// plain returns a value that can be encoded as JSON.
func (r *renderer) plain(value ref.Val) (any, error) {
	const scalarBytes = 8
	if err := r.count(scalarBytes); err != nil {
		return nil, err
	}
	switch value := value.(type) {
	case *types.Err:
		return nil, value
	case types.Null:
		return nil, nil
	case *types.Optional:
		if !value.HasValue() {
			return nil, nil
		}
		return r.plain(value.GetValue())
	case types.Bool, types.Int, types.Uint:
		return value.Value(), nil
	case types.Double:
		if math.IsNaN(float64(value)) || math.IsInf(float64(value), 0) {
			return nil, errors.New("JSON has no such number") // and the whole table would fail to encode
		}
		return float64(value), nil
	case types.String:
		return string(value), r.count(len(value))
	case types.Bytes:
		return base64.StdEncoding.EncodeToString(value), r.count(len(value))
	case types.Timestamp:
		return value.UTC().Format(time.RFC3339), nil
	case types.Duration:
		return value.String(), nil
	case traits.Mapper:
		return r.plainMap(value)
	case traits.Lister:
		items := []any{}
		for next := value.Iterator(); next.HasNext() == types.True; {
			item, err := r.plain(next.Next())
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		return items, nil
	}
	return nil, fmt.Errorf("a cell cannot show a %s", value.Type().TypeName())
}

func (r *renderer) plainMap(value traits.Mapper) (any, error) {
	if stored, ok := value.Value().(map[string]any); ok {
		// This is a part of the object, which may have fields that CEL cannot name.
		text, err := json.Marshal(stored)
		return json.RawMessage(text), errors.Join(err, r.count(len(text)))
	}
	entries := map[string]any{}
	for next := value.Iterator(); next.HasNext() == types.True; {
		key := next.Next()
		name, err := r.plain(key)
		if err != nil {
			return nil, err
		}
		if entries[fmt.Sprint(name)], err = r.plain(value.Get(key)); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func (r *renderer) count(bytes int) error {
	r.bytes += bytes
	if r.bytes > maxCellBytes {
		return errTooLong
	}
	return nil
}
