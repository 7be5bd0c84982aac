package form

import (
	"cmp"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Change is what someone else has done to one value while it was being edited.
type Change struct {
	Path string
	// Theirs is the value as YAML, or empty if they have removed it.
	Theirs string
	// Overridden is set if the edit has changed it too, and differently.
	Overridden bool
}

// absent stands for a missing property, which differs from null.
type absent struct{}

// Merge applies to theirs what mine has changed in base. A list counts as one value. It also returns what theirs has changed.
func Merge(base, mine, theirs map[string]any) (map[string]any, []Change) {
	var changes []Change
	return mergeObjects("", base, mine, theirs, &changes), changes
}

func mergeObjects(path string, base, mine, theirs map[string]any, changes *[]Change) map[string]any {
	merged := map[string]any{}
	for _, name := range sets.List(sets.KeySet(base).Union(sets.KeySet(mine)).Union(sets.KeySet(theirs))) {
		in := func(object map[string]any) any {
			if value, present := object[name]; present {
				return value
			}
			return absent{}
		}
		value := merge(strings.TrimPrefix(path+"."+name, "."), in(base), in(mine), in(theirs), changes)
		if _, gone := value.(absent); !gone {
			merged[name] = value
		}
	}
	return merged
}

func merge(path string, base, mine, theirs any, changes *[]Change) any {
	if reflect.DeepEqual(base, theirs) {
		return mine
	}
	baseObject, _ := base.(map[string]any)
	myObject, mineIsObject := mine.(map[string]any)
	if theirObject, isObject := theirs.(map[string]any); isObject && mineIsObject {
		return mergeObjects(path, baseObject, myObject, theirObject, changes)
	}
	change := Change{Path: path, Overridden: !reflect.DeepEqual(base, mine) && !reflect.DeepEqual(mine, theirs)}
	if _, gone := theirs.(absent); !gone {
		change.Theirs = cmp.Or(Print(theirs), "null")
	}
	if *changes = append(*changes, change); change.Overridden {
		return mine
	}
	return theirs
}
