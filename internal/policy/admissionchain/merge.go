package admissionchain

import "reflect"

// mergeDifference makes to target the changes that lead from one JSON object to another.
func mergeDifference(target, from, to map[string]any) {
	for key := range from {
		if _, kept := to[key]; !kept {
			delete(target, key)
		}
	}
	for key, after := range to {
		before := from[key]
		if reflect.DeepEqual(before, after) {
			continue
		}
		inner, isObject := target[key].(map[string]any)
		innerFrom, wasObject := before.(map[string]any)
		if innerTo, staysObject := after.(map[string]any); isObject && wasObject && staysObject {
			mergeDifference(inner, innerFrom, innerTo)
		} else {
			target[key] = after
		}
	}
}
