package object

import (
	"bytes"
	"encoding/json"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// keepEmpty returns next, which was encoded from the Go type, with the false, 0,
// "", [] and {} that a client spelled out in source and that the type omits. They
// mean nothing to the server, but clients such as Terraform expect to read what they wrote.
//
// Only data that has passed a schema can have them, so the result keeps that schema's hash.
func (t *TypedStore[T]) keepEmpty(source, next *Stored) (*Stored, error) {
	if source == nil || source.SchemaHash == "" || !mayHaveEmpty(source.Data) {
		return next, nil
	}
	typed, err := t.Open(source)
	if err != nil {
		return nil, err
	}
	unchanged, err := encode(t.Codec, source.Ref, asObject(typed))
	if err != nil {
		return nil, err
	}
	var spelled, omitted, result any
	for content, stored := range map[*any]*Stored{&spelled: source, &omitted: unchanged, &result: next} {
		if err := utiljson.Unmarshal(stored.Data, content); err != nil {
			return nil, err
		}
	}
	if !restoreEmpty(spelled, omitted, result) {
		return next, nil
	}
	kept := &Stored{Ref: next.Ref, Value: next.Value}
	kept.SchemaHash = source.SchemaHash
	kept.Data, err = json.Marshal(result)
	return kept, err
}

// mayHaveEmpty looks at compact JSON, but for its managedFields: those are full of {}, and their Go type keeps them.
func mayHaveEmpty(data []byte) bool {
	parts := [][]byte{data}
	if metadata, found := findMember(data, 0, "metadata"); found {
		if at, found := findMember(data, metadata, "managedFields"); found {
			parts = [][]byte{data[:at], data[min(skipValue(data, at), len(data)):]}
		}
	}
	for _, part := range parts {
		for _, empty := range []string{`":false`, `":0`, `":""`, `":[]`, `":{}`} {
			if bytes.Contains(part, []byte(empty)) {
				return true
			}
		}
	}
	return false
}

// restoreEmpty adds to result the empty values that spelled has and omitted lacks. What
// only result lacks, such as a label with an empty value, has been removed on purpose.
func restoreEmpty(spelled, omitted, result any) (restored bool) {
	switch spelled := spelled.(type) {
	case []any:
		omitted, _ := omitted.([]any)
		result, _ := result.([]any)
		for i := range min(len(spelled), len(omitted), len(result)) {
			restored = restoreEmpty(spelled[i], omitted[i], result[i]) || restored
		}
	case map[string]any:
		omitted, _ := omitted.(map[string]any)
		result, _ := result.(map[string]any)
		for key, value := range spelled {
			before, survives := omitted[key]
			if after, has := result[key]; has {
				restored = restoreEmpty(value, before, after) || restored
			} else if !survives && result != nil && isEmpty(value) {
				result[key], restored = value, true
			}
		}
	}
	return restored
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		for _, field := range value {
			if !isEmpty(field) {
				return false
			}
		}
		return true
	}
	return value == false || value == "" || value == int64(0)
}
