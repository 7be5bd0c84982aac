package objects

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// differences returns the paths of the manifest's fields that the target lacks or has otherwise. It
// sends no request, so it suits credentials that can only read. A path holds keys, and never a value.
func differences(manifest, live *unstructured.Unstructured) []string {
	var owners ownership
	for _, entry := range live.GetManagedFields() {
		var fields map[string]any
		if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil {
			owners = append(owners, fields)
		}
	}
	wanted := maps.Clone(manifest.Object)
	delete(wanted, "status") // it is the server's, or a controller's
	c := comparison{quantities: manifest.GetAPIVersion() == "v1" && manifest.GetKind() == "ResourceQuota"}
	return c.differences("", wanted, live.Object, owners)
}

// ownership is one place in all of a target's managedFields. It stands in for
// the schema: it names the items of a list only if several writers can share that.
type ownership []map[string]any

func (o ownership) below(chosen func(key string) bool) (below ownership) {
	for _, fields := range o {
		for key, value := range fields {
			if child, ok := value.(map[string]any); ok && chosen(key) {
				below = append(below, child)
			}
		}
	}
	return below
}

type comparison struct {
	// quantities is for the one built-in kind in which the server respells numbers.
	quantities bool
}

func (c comparison) differences(path string, wanted, live any, owners ownership) (paths []string) {
	switch wanted := wanted.(type) {
	case nil:
		return nil
	case map[string]any:
		fields, ok := live.(map[string]any)
		if !ok && live != nil {
			return []string{path}
		}
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			below, child := owners.below(func(key string) bool { return key == "f:"+name }), path+"."+name
			if _, present := fields[name]; !present && wanted[name] == "" && hasFreeKeys(path) {
				paths = append(paths, child)
			}
			paths = append(paths, c.differences(child, wanted[name], fields[name], below)...)
		}
		return paths
	case []any:
		if !c.sameList(wanted, live, owners) {
			return []string{path}
		}
	default:
		if !c.sameValue(path, wanted, live) {
			return []string{path}
		}
	}
	return nil
}

// hasFreeKeys is true for the maps in which an empty value is not the same as none.
func hasFreeKeys(path string) bool {
	return path == ".metadata.labels" || path == ".metadata.annotations" || path == ".data"
}

func (c comparison) sameList(wanted []any, live any, owners ownership) bool {
	items, ok := live.([]any)
	if !ok && live != nil {
		return false
	}
	shared := owners.below(func(key string) bool { return strings.HasPrefix(key, "k:") || strings.HasPrefix(key, "v:") })
	same := func(wanted, live any) bool { return len(c.differences("[]", wanted, live, shared)) == 0 }
	if len(shared) == 0 {
		return slices.EqualFunc(wanted, items, same)
	}
	return !slices.ContainsFunc(wanted, func(one any) bool {
		return !slices.ContainsFunc(items, func(item any) bool { return same(one, item) })
	})
}

func (c comparison) sameValue(path string, wanted, live any) bool {
	if live == nil { // built-in kinds leave out what is zero
		return wanted == "" || wanted == false || wanted == int64(0)
	}
	if c.quantities && strings.HasPrefix(path, ".spec.hard.") {
		a, errA := resource.ParseQuantity(fmt.Sprint(wanted))
		b, errB := resource.ParseQuantity(fmt.Sprint(live))
		return errA == nil && errB == nil && a.Cmp(b) == 0
	}
	return wanted == live
}
