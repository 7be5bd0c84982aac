package syncer

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// fieldSet is a manager's fieldsV1.
type fieldSet map[string]fieldSet

// hasDrifted reports whether anyone has changed a field since the agent applied it, which takes the field away from the agent's manager.
// Comparing values would not do, since defaults, webhooks and the spelling of quantities change those too.
func hasDrifted(desired, live *unstructured.Unstructured) bool {
	var owned fieldSet
	for _, entry := range live.GetManagedFields() {
		if entry.Manager == fieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil {
			if json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil {
				return true
			}
		}
	}
	tracked := desired.DeepCopy().Object
	for _, untracked := range [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}} {
		unstructured.RemoveNestedField(tracked, untracked...)
	}
	return len(owned) == 0 || !owned.covers(tracked, live.Object)
}

// covers reports whether the set, which is nil if the manager has no part in the value, still has all that is desired.
func (s fieldSet) covers(desired, live any) bool {
	switch desired := desired.(type) {
	case map[string]any:
		live, _ := live.(map[string]any)
		if len(s) == 0 { // it is atomic, or has no field left
			return (s != nil || len(desired) == 0) && isSubset(desired, live)
		}
		for name, value := range desired {
			if !s["f:"+name].covers(value, live[name]) {
				return false
			}
		}
		return true
	case []any:
		live, _ := live.([]any)
		if len(s) == 0 {
			return (s != nil || len(desired) == 0) && isSubset(desired, live)
		}
		return !slices.ContainsFunc(desired, func(item any) bool { return !s.coversItem(item, live) })
	default:
		return s != nil || desired == nil
	}
}

// coversItem is covers for one item of a list that is a set or a map.
func (s fieldSet) coversItem(desired any, live []any) bool {
	for element, fields := range s {
		form, encoded, _ := strings.Cut(element, ":")
		var key any
		if json.Unmarshal([]byte(encoded), &key) != nil {
			continue
		}
		if form == "v" && isSubset(key, desired) {
			return true
		}
		i := slices.IndexFunc(live, func(item any) bool { return mayHaveKey(item, key) })
		if form == "k" && i >= 0 && mayHaveKey(desired, key) && fields.covers(desired, live[i]) {
			return true
		}
	}
	return false
}

// mayHaveKey allows for parts of the key that a default has supplied, such as a port's protocol.
func mayHaveKey(item, key any) bool {
	fields, _ := item.(map[string]any)
	parts, _ := key.(map[string]any)
	for name, part := range parts {
		if value, given := fields[name]; given && !isSubset(part, value) {
			return false
		}
	}
	return true
}

// isSubset reports whether whole differs from part only by further fields.
func isSubset(part, whole any) bool {
	switch part := part.(type) {
	case map[string]any:
		whole, _ := whole.(map[string]any)
		for name, value := range part {
			if !isSubset(value, whole[name]) {
				return false
			}
		}
		return true
	case []any:
		whole, _ := whole.([]any)
		return slices.EqualFunc(part, whole, isSubset)
	default:
		return part == whole || part == nil
	}
}
