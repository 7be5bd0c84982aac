package schemadiff

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

// validation names the rules of one field that refuse or merge what they did not before.
func (c *comparison) validation(path string, previous, next schema) {
	if previous.Nullable && !next.Nullable {
		c.report(path, "is no longer nullable")
	}
	if previous.Pattern == "" && next.Pattern != "" {
		c.report(path, "must now match the pattern %q", next.Pattern)
	}
	c.enum(path, previous.Enum, next.Enum)
	nextBounds := boundsOf(next)
	for i, was := range boundsOf(previous) {
		if is := nextBounds[i]; is.tighterThan(was) {
			c.report(path, "%s tightens from %s to %s", is.keyword, was, is)
		}
	}
	if previous.Type == next.Type {
		c.same(path, "list type", listTypeOf(previous), listTypeOf(next))
		c.same(path, "map type", ptr.Deref(previous.XMapType, "granular"), ptr.Deref(next.XMapType, "granular"))
	}
}

func (c *comparison) enum(path string, previous, next []apiextensionsv1.JSON) {
	if len(next) == 0 {
		return
	}
	if len(previous) == 0 {
		c.report(path, "now allows only %s", listed(next))
		return
	}
	lost := slices.DeleteFunc(slices.Clone(previous), func(value apiextensionsv1.JSON) bool {
		return slices.ContainsFunc(next, func(other apiextensionsv1.JSON) bool { return equalJSON(value.Raw, other.Raw) })
	})
	if len(lost) > 0 {
		c.report(path, "no longer allows %s", listed(lost))
	}
}

// equalJSON compares values rather than their spelling, as 1 and 1.0.
func equalJSON(a, b []byte) bool {
	var x, y any
	return string(a) == string(b) || json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

func listed(values []apiextensionsv1.JSON) string {
	words := make([]string, len(values))
	for i, value := range values {
		words[i] = string(value.Raw)
		if words[i] == "" {
			words[i] = "null"
		}
	}
	return strings.Join(words, ", ")
}

func listTypeOf(s schema) string {
	listType := ptr.Deref(s.XListType, "atomic")
	if len(s.XListMapKeys) > 0 {
		listType += " by " + strings.Join(slices.Sorted(slices.Values(s.XListMapKeys)), "+")
	}
	return listType
}

// bound is a limit on a value or on its size.
type bound struct {
	keyword   string
	limit     *float64 // nil for none
	exclusive bool
}

func boundsOf(s schema) []bound {
	return []bound{
		{"minimum", s.Minimum, s.ExclusiveMinimum}, {"maximum", s.Maximum, s.ExclusiveMaximum},
		sizeBound("minLength", s.MinLength), sizeBound("maxLength", s.MaxLength),
		sizeBound("minItems", s.MinItems), sizeBound("maxItems", s.MaxItems),
		sizeBound("minProperties", s.MinProperties), sizeBound("maxProperties", s.MaxProperties),
	}
}

func sizeBound(keyword string, size *int64) bound {
	b := bound{keyword: keyword}
	if size != nil && (*size > 0 || !b.isLower()) { // no size is below zero
		b.limit = ptr.To(float64(*size))
	}
	return b
}

func (b bound) isLower() bool { return strings.HasPrefix(b.keyword, "min") }

func (b bound) tighterThan(other bound) bool {
	switch {
	case b.limit == nil || other.limit == nil:
		return b.limit != nil
	case *b.limit == *other.limit:
		return b.exclusive && !other.exclusive
	default:
		return b.isLower() == (*b.limit > *other.limit)
	}
}

func (b bound) String() string {
	switch {
	case b.limit == nil:
		return "none"
	case b.exclusive:
		return fmt.Sprintf("%.16g (exclusive)", *b.limit)
	default:
		return fmt.Sprintf("%.16g", *b.limit)
	}
}
