package schemadiff

import (
	"cmp"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

type schema = apiextensionsv1.JSONSchemaProps

const (
	anyType     = "any type"
	intOrString = "integer or string"
)

// rootOf returns a version's schema. Like an embedded resource, it keeps its type and metadata unasked.
func rootOf(v *version) schema {
	root := schema{Type: "object", XPreserveUnknownFields: ptr.To(true)}
	if v.Schema != nil && v.Schema.OpenAPIV3Schema != nil {
		root = *v.Schema.OpenAPIV3Schema
	}
	root.XEmbeddedResource = true
	return root
}

func (c *comparison) schema(path string, previous, next schema) {
	was, is := typeOf(previous), typeOf(next)
	if !holds(is, was) {
		c.damage(FieldRemoved, path, "the type changes from %s to %s", was, is)
		return // all that lies below has changed with it
	}
	if preserves(previous) && !preserves(next) && valuesOf(next) == nil {
		c.damage(FieldRemoved, path, "unknown fields are no longer preserved, so a later write will prune them")
	}
	c.validation(path, previous, next)
	c.fields(path, previous, next)
	if values := valuesOf(previous); values != nil {
		c.values(path, *values, next)
	}
	if items, nextItems := itemsOf(previous), itemsOf(next); items != nil && nextItems != nil {
		if preserves(next) { // a list's setting covers its items
			nextItems.XPreserveUnknownFields = ptr.To(true)
		}
		c.schema(path+"[*]", *items, *nextItems)
	}
}

func (c *comparison) fields(path string, previous, next schema) {
	for _, name := range slices.Sorted(maps.Keys(previous.Properties)) {
		field, declared := next.Properties[name]
		switch values := valuesOf(next); {
		case declared:
			c.schema(child(path, name), previous.Properties[name], field)
		case next.XEmbeddedResource && (name == "apiVersion" || name == "kind" || name == "metadata"):
		case values != nil:
			c.schema(child(path, name), previous.Properties[name], *values)
		default:
			c.removed(child(path, name), next)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(next.Required))) {
		if demands(next, name) && !demands(previous, name) {
			c.report(child(path, name), "is now required, and has no default")
		}
	}
}

// values compares the values of a map with what next makes of them.
func (c *comparison) values(path string, previous, next schema) {
	if values := valuesOf(next); values != nil {
		c.schema(path+"[*]", previous, *values)
	} else {
		c.removed(path+"[*]", next)
	}
}

func (c *comparison) removed(path string, parent schema) {
	if preserves(parent) {
		c.report(path, "is removed from the schema; its values stay, unchecked")
	} else {
		c.damage(FieldRemoved, path, "is removed, so a later write will prune it")
	}
}

func child(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func typeOf(s schema) string {
	if s.XIntOrString {
		return intOrString
	}
	return cmp.Or(s.Type, anyType)
}

// holds reports whether every value of the type narrow is one of the type wide.
func holds(wide, narrow string) bool {
	return wide == narrow || wide == anyType || wide == "number" && narrow == "integer" ||
		wide == intOrString && (narrow == "integer" || narrow == "string")
}

func preserves(s schema) bool { return ptr.Deref(s.XPreserveUnknownFields, false) }

// demands reports whether a client has to supply the field.
func demands(s schema, name string) bool {
	return slices.Contains(s.Required, name) && s.Properties[name].Default == nil
}

// valuesOf returns the schema of a map's values, or nil if s is no map.
func valuesOf(s schema) *schema {
	switch additional := s.AdditionalProperties; {
	case additional == nil || additional.Schema == nil && !additional.Allows:
		return nil
	case additional.Schema == nil:
		return &schema{}
	default:
		return additional.Schema
	}
}

// itemsOf returns a copy of the schema of a list's items, or nil if s is no list.
func itemsOf(s schema) *schema {
	if s.Items == nil || s.Items.Schema == nil {
		return nil
	}
	return ptr.To(*s.Items.Schema)
}
