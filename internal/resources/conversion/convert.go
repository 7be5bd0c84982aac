package conversion

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
)

// Convert moves the content of an object to another version, but leaves its apiVersion alone.
func (c *Converter) Convert(u *unstructured.Unstructured, to string) error {
	for _, s := range c.route(u.GroupVersionKind().Version, to) {
		if err := c.take(s, u); err != nil {
			return fmt.Errorf("cannot convert from %s to %s: %w", s.from, s.to, err)
		}
	}
	return nil
}

// Route returns the indexes of the fewest conversions between two versions, or none if there is no way.
func Route(conversions []apis.APIVersionConversion, from, to string) []int {
	routes, reached := map[string][]int{from: nil}, []string{from}
	for i := 0; i < len(reached); i++ {
		for j := range conversions {
			c := &conversions[j]
			if _, known := routes[c.To]; c.From == reached[i] && !known {
				routes[c.To], reached = append(slices.Clip(routes[c.From]), j), append(reached, c.To)
			}
		}
	}
	return routes[to]
}

func (c *Converter) route(from, to string) (steps []*step) {
	for _, i := range Route(c.given, from, to) {
		steps = append(steps, c.steps[i])
	}
	return steps
}

func (c *Converter) take(s *step, u *unstructured.Unstructured) error {
	source := runtime.DeepCopyJSON(u.Object)
	if err := s.move(source, u.Object); err != nil {
		return err
	}
	c.restore(s, source, u)
	return s.keep(source, u)
}

// maxFootprint bounds what the rules of one step, or its preserved fields, can make of an object. Each may copy all of it.
const maxFootprint = 32 << 20

// room is what is left of that.
type room int64

func (r *room) take(bytes int64) error {
	*r -= room(bytes)
	if *r < 0 {
		return fmt.Errorf("the result would take more than %d MiB", maxFootprint>>20)
	}
	return nil
}

// move runs the rules on an object, of which source is a copy.
func (s *step) move(source, object map[string]any) error {
	// All fields leave before any arrives, so that two may trade places.
	for _, r := range s.rules {
		r.field.remove(object)
	}
	left := room(maxFootprint)
	for _, r := range s.rules {
		value, present := r.field.get(source)
		if !present {
			continue
		}
		value, err := r.transform.apply(value, &left)
		if err == nil {
			err = r.destination.set(object, value)
		}
		if err != nil {
			return fmt.Errorf("%s to %s: %w", r.field.text, r.destination.text, err)
		}
	}
	return nil
}

func (p place) contains(other place) bool { return strings.HasPrefix(other.text+".", p.text+".") }

func (p place) get(object map[string]any) (value any, present bool) {
	value, present, err := unstructured.NestedFieldNoCopy(object, p.path...)
	return value, present && err == nil && value != nil
}

// remove also takes away the objects that it empties, up to spec and the like: in the other version they may be something else.
func (p place) remove(object map[string]any) {
	if _, present := p.get(object); !present {
		return
	}
	unstructured.RemoveNestedField(object, p.path...)
	for depth := len(p.path) - 1; depth > 1; depth-- {
		if parent, _ := (place{path: p.path[:depth]}).get(object); reflect.DeepEqual(parent, map[string]any{}) {
			unstructured.RemoveNestedField(object, p.path[:depth]...)
		}
	}
}

func (p place) set(object map[string]any, value any) error {
	if value == nil {
		return nil
	}
	if wanted := typeOf(p.schema); !assignable(jsonType(value), wanted) {
		return fmt.Errorf("the value has the type %s, not %s", jsonType(value), wanted)
	}
	return unstructured.SetNestedField(object, value, p.path...)
}

func (p place) accepts(value any) bool {
	return p.schema == nil || validate.NewSchemaValidator(p.schema.ToKubeOpenAPI(), nil, "", strfmt.Default).Validate(value).IsValid()
}

func jsonType(value any) string {
	switch value.(type) {
	case bool:
		return "boolean"
	case int64:
		return "integer"
	case float64:
		return "number"
	case string:
		return "string"
	case []any:
		return "array"
	}
	return "object"
}
