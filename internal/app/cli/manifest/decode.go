package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Decode fills a Go type through its JSON tags. A value that the type has no field for is an error.
func (o *Object) Decode(into any) error {
	var content any
	if err := o.node.Decode(&content); err != nil {
		return fmt.Errorf("%s: %w", o.file, plainYAMLError(err))
	}
	encoded, err := json.Marshal(content)
	if err != nil {
		return o.Errorf("", "%w", err)
	}
	err = utiljson.Unmarshal(encoded, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		line := cmp.Or(lineOfMismatch(o.node, strings.Split(mismatch.Field, "."), mismatch.Value), o.node.Line)
		return fmt.Errorf("%s: line %d: %s is of the type %s, but must be %s", o.file, line, mismatch.Field, mismatch.Value, mismatch.Type)
	} else if err != nil {
		return o.Errorf("", "%w", err)
	}
	// Strict decoding would stop at types that decode themselves, such as a schema's items. A round trip does not.
	var kept any
	if encoded, err = json.Marshal(into); err == nil {
		err = json.Unmarshal(encoded, &kept)
	}
	if lost := strings.TrimPrefix(firstLost(content, kept), "."); err == nil && lost != "" {
		return o.Errorf(lost, "unknown field %q: check its spelling and its indentation", lost)
	}
	return err
}

// firstLost returns the path of a field that has a value in content, and is missing from kept.
func firstLost(content, kept any) string {
	switch content := content.(type) {
	case map[string]any:
		fields, _ := kept.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(content)) {
			value, found := fields[name]
			if !found && !isEmpty(content[name]) {
				return "." + name
			} else if below := firstLost(content[name], value); below != "" {
				return "." + name + below
			}
		}
	case []any:
		items, _ := kept.([]any)
		for i := range min(len(content), len(items)) {
			if below := firstLost(content[i], items[i]); below != "" {
				return fmt.Sprintf("[%d]%s", i, below)
			}
		}
	}
	return ""
}

// isEmpty is true of what an encoder may leave out.
func isEmpty(value any) bool {
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.Map, reflect.Slice:
		return v.Len() == 0
	default:
		return !v.IsValid() || v.IsZero()
	}
}

var jsonTypes = map[string]string{
	"!!str": "string", "!!int": "number", "!!float": "number", "!!bool": "bool", "!!map": "object", "!!seq": "array",
}

// lineOfMismatch finds a value of a JSON type at a path as the JSON decoder gives it, without indexes and map keys.
func lineOfMismatch(node *yaml.Node, path []string, jsonType string) int {
	if name, known := jsonTypes[node.ShortTag()]; len(path) == 0 && known && strings.HasPrefix(jsonType, name) {
		return node.Line
	}
	if len(path) > 0 {
		if value := field(node, path[0]); value != nil {
			if line := lineOfMismatch(value, path[1:], jsonType); line > 0 {
				return line
			}
		}
	}
	for i, child := range node.Content {
		if node.Kind == yaml.SequenceNode || i%2 == 1 {
			if line := lineOfMismatch(child, path, jsonType); line > 0 {
				return line
			}
		}
	}
	return 0
}
