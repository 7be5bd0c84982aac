package fieldowners

import (
	"reflect"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// walker finds, in one pass, whether a new object fits its schema and which fields it adds to an empty one.
// Its methods return false for what does not fit, and for what is too rare to be worth their while.
type walker struct{ schema *schema.Schema }

// below adds the fields inside a value to a set. The set is nil inside a value that is owned as a whole.
// Empty is what the empty object has in the value's place, if that is a map.
func (w walker) below(ref schema.TypeRef, empty map[string]any, content any, set *fieldpath.Set) bool {
	atom, known := w.schema.Resolve(ref)
	switch content := content.(type) {
	case nil:
		return known && atom != schema.Atom{}
	case map[string]any:
		return atom.Map != nil && w.fields(atom.Map, empty, content, set)
	case []any:
		return atom.List != nil && w.items(atom.List, content, set)
	case string:
		return isScalar(atom, schema.String)
	case int64, float64:
		return isScalar(atom, schema.Numeric)
	case bool:
		return isScalar(atom, schema.Boolean)
	}
	return false
}

func isScalar(atom schema.Atom, kind schema.Scalar) bool {
	return atom.Scalar != nil && (*atom.Scalar == kind || *atom.Scalar == schema.Untyped)
}

func (w walker) fields(t *schema.Map, empty, content map[string]any, set *fieldpath.Set) bool {
	if t.ElementRelationship == schema.Atomic {
		if len(empty) > 0 {
			return false
		}
		set = nil
	}
	for name, field := range content {
		ref := t.ElementType
		if declared, ok := t.FindField(name); ok {
			ref = declared.Type
		}
		var fits bool
		if before, had := empty[name]; had {
			fits = w.changed(ref, fieldpath.FieldNameElement(name), before, field, set)
		} else {
			fits = w.added(ref, fieldpath.FieldNameElement(name), field, set)
		}
		if !fits {
			return false
		}
	}
	return true
}

// changed is for a field that a Go type has even when it is empty.
func (w walker) changed(ref schema.TypeRef, at fieldpath.PathElement, before, content any, set *fieldpath.Set) bool {
	if reflect.DeepEqual(before, content) {
		return true
	}
	empty, wasMap := before.(map[string]any)
	atom, _ := w.schema.Resolve(ref)
	switch {
	case !wasMap || content == nil || atom.Map == nil:
		return atom.Map == nil && atom.List == nil && w.added(ref, at, content, set)
	case atom.Map.ElementRelationship == schema.Atomic:
		return w.added(ref, at, content, set)
	}
	return w.descend(ref, at, empty, content, set)
}

func (w walker) added(ref schema.TypeRef, at fieldpath.PathElement, content any, set *fieldpath.Set) bool {
	if set == nil {
		return w.below(ref, nil, content, nil)
	}
	set.Members.Insert(at)
	return w.descend(ref, at, nil, content, set)
}

func (w walker) descend(ref schema.TypeRef, at fieldpath.PathElement, empty map[string]any, content any, set *fieldpath.Set) bool {
	var inner fieldpath.Set
	fits := w.below(ref, empty, content, &inner)
	if !inner.Empty() {
		*set.Children.Descend(at) = inner
	}
	return fits
}

func (w walker) items(t *schema.List, content []any, set *fieldpath.Set) bool {
	if t.ElementRelationship != schema.Associative {
		for _, item := range content {
			if !w.below(t.ElementType, nil, item, nil) {
				return false
			}
		}
		return t.ElementRelationship == schema.Atomic
	}
	for _, item := range content {
		at, ok := elementOf(t, item)
		if !ok || (set != nil && set.Members.Has(at)) || !w.added(t.ElementType, at, item, set) {
			return false
		}
	}
	return true
}

// elementOf names an item of a set, or of a list with keys. The item must have all of those.
func elementOf(t *schema.List, item any) (at fieldpath.PathElement, ok bool) {
	if len(t.Keys) == 0 {
		return fieldpath.ValueElement(value.NewValueInterface(item)), isKey(item)
	}
	fields, _ := item.(map[string]any)
	keys := make(value.FieldList, len(t.Keys))
	for i, name := range t.Keys {
		if !isKey(fields[name]) {
			return at, false
		}
		keys[i] = value.Field{Name: name, Value: value.NewValueInterface(fields[name])}
	}
	keys.Sort()
	return fieldpath.PathElement{Key: &keys}, true
}

func isKey(content any) bool {
	switch content.(type) {
	case string, int64, bool:
		return true
	}
	return false
}
