package conversion

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
)

// preservedIn, followed by a version, is the annotation that holds that version's preserved fields, by path.
const preservedIn = "preserve.conversion.apis.kcp.io/"

// Convert moves the content of an object to another version, but leaves its apiVersion alone.
func (c *Converter) Convert(u *unstructured.Unstructured, to string) error {
	for _, s := range c.route(u.GroupVersionKind().Version, to) {
		if err := c.take(s, u); err != nil {
			return fmt.Errorf("cannot convert from %s to %s: %w", s.from, s.to, err)
		}
	}
	return nil
}

// route returns the fewest steps between two versions, or none if there is no way.
func (c *Converter) route(from, to string) []*step {
	routes, reached := map[string][]*step{from: nil}, []string{from}
	for i := 0; i < len(reached); i++ {
		for _, s := range c.steps {
			if _, known := routes[s.to]; s.from == reached[i] && !known {
				routes[s.to], reached = append(slices.Clip(routes[s.from]), s), append(reached, s.to)
			}
		}
	}
	return routes[to]
}

func (c *Converter) take(s *step, u *unstructured.Unstructured) error {
	source := runtime.DeepCopyJSON(u.Object)
	// All fields leave before any arrives, so that two may trade places.
	for _, r := range s.rules {
		r.field.remove(u.Object)
	}
	for _, r := range s.rules {
		value, present := r.field.get(source)
		if !present {
			continue
		}
		value, err := r.transform.apply(value)
		if err == nil {
			err = r.destination.set(u.Object, value)
		}
		if err != nil {
			return fmt.Errorf("%s to %s: %w", r.field.text, r.destination.text, err)
		}
	}
	c.restore(s, source, u)
	return s.keep(source, u)
}

// keep puts the fields that the step preserves into their annotation.
func (s *step) keep(source map[string]any, u *unstructured.Unstructured) error {
	kept := map[string]any{}
	for _, p := range s.preserve {
		if value, present := p.get(source); present {
			kept[p.text] = value
		}
	}
	if len(kept) == 0 {
		removeAnnotation(u, preservedIn+s.from)
		return nil
	}
	encoded, err := json.Marshal(kept)
	if err != nil {
		return err
	}
	return unstructured.SetNestedField(u.Object, string(encoded), "metadata", "annotations", preservedIn+s.from)
}

// restore puts back what was preserved when the object left the version to which it now returns.
// Any client can write the annotation, so what does not fit the schema is dropped, as an unknown field would be.
func (c *Converter) restore(s *step, source map[string]any, u *unstructured.Unstructured) {
	text, annotated := u.GetAnnotations()[preservedIn+s.to]
	if !annotated {
		return
	}
	removeAnnotation(u, preservedIn+s.to)
	var kept map[string]any
	if utiljson.Unmarshal([]byte(text), &kept) != nil {
		return
	}
	for _, outward := range c.steps {
		if outward.from != s.to {
			continue
		}
		for _, p := range outward.preserve {
			value, present := kept[p.text]
			if !present || !p.accepts(value) {
				continue
			}
			if _, derived := p.get(u.Object); !derived || (outward.to == s.from && outward.stillGives(p, value, source)) {
				_ = p.set(u.Object, value) // it fails only if the object no longer has a place for the value
			}
		}
	}
}

// stillGives reports whether the step's rules made the object's present fields from this value,
// so that nobody has changed them since, and the value is a better answer than their inverse.
func (s *step) stillGives(from place, value any, object map[string]any) bool {
	ruled := false
	for _, r := range s.rules {
		if r.field.text != from.text {
			continue
		}
		made, err := r.transform.apply(value)
		if present, _ := r.destination.get(object); err != nil || !reflect.DeepEqual(made, present) {
			return false
		}
		ruled = true
	}
	return ruled
}

func removeAnnotation(u *unstructured.Unstructured, key string) {
	annotations := u.GetAnnotations()
	if _, present := annotations[key]; !present {
		return
	}
	if delete(annotations, key); len(annotations) == 0 {
		annotations = nil
	}
	u.SetAnnotations(annotations)
}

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
