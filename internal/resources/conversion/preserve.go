package conversion

import (
	"encoding/json"
	"reflect"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
)

// PreservedIn is followed by a version, to make the annotation that holds that version's preserved fields, by path.
const PreservedIn = "preserve.conversion.apis.kcp.io/"

// keep puts the fields that the step preserves into their annotation.
func (s *step) keep(source map[string]any, u *unstructured.Unstructured) error {
	kept, left := map[string]any{}, room(maxFootprint)
	for _, p := range s.preserve {
		if value, present := p.get(source); present {
			if err := left.take(inputlimit.Footprint(value)); err != nil {
				return err
			}
			kept[p.text] = value
		}
	}
	if len(kept) == 0 {
		removeAnnotation(u, PreservedIn+s.from)
		return nil
	}
	encoded, err := json.Marshal(kept)
	if err != nil {
		return err
	}
	return unstructured.SetNestedField(u.Object, string(encoded), "metadata", "annotations", PreservedIn+s.from)
}

// restore puts back what was preserved when the object left the version to which it now returns, unless a client has since
// changed what became of it. Any client can write the annotation, so what does not fit the schema is dropped, as an unknown field would be.
func (c *Converter) restore(s *step, source map[string]any, u *unstructured.Unstructured) {
	text, annotated := u.GetAnnotations()[PreservedIn+s.to]
	if !annotated {
		return
	}
	removeAnnotation(u, PreservedIn+s.to)
	var kept map[string]any
	if utiljson.Unmarshal([]byte(text), &kept) != nil {
		return
	}
	way := c.route(s.to, s.from)
	for _, outward := range c.steps {
		if outward.from != s.to {
			continue
		}
		for _, p := range outward.preserve {
			value, present := kept[p.text]
			if !present || !p.accepts(value) {
				continue
			}
			var left, intact bool
			if len(way) == 1 {
				left, intact = way[0].traces(p, value, source)
			}
			if _, derived := p.get(u.Object); intact || (!left && !derived) {
				_ = p.set(u.Object, value) // it fails only if the object no longer has a place for the value
			}
		}
	}
}

// traces reports whether the step leaves anything of a value in the other version,
// and whether an object of that version still has just that.
func (s *step) traces(from place, value any, object map[string]any) (left, intact bool) {
	var places []place
	for _, r := range s.rules {
		if from.contains(r.field) {
			places = append(places, r.destination)
		}
	}
	made := map[string]any{}
	if from.set(made, value) != nil || s.move(runtime.DeepCopyJSON(made), made) != nil {
		return false, false
	}
	made, object = s.asServed(made), s.asServed(object)
	if _, copied := from.get(made); copied && !slices.ContainsFunc(s.rules, func(r rule) bool { return r.destination.contains(from) }) {
		places = append(places, from)
	}
	changed := slices.ContainsFunc(places, func(p place) bool {
		want, _ := p.get(made)
		got, _ := p.get(object)
		return !reflect.DeepEqual(want, got)
	})
	return len(places) > 0, len(places) > 0 && !changed
}

// asServed returns a copy of an object as a client of the step's second version would hold it.
func (s *step) asServed(object map[string]any) map[string]any {
	object = runtime.DeepCopyJSON(object)
	pruning.Prune(object, s.target, true)
	inputlimit.NewDefaults(s.target).Apply(object)
	return object
}

func removeAnnotation(u *unstructured.Unstructured, key string) {
	annotations := u.GetAnnotations()
	if _, present := annotations[key]; !present {
		return
	}
	delete(annotations, key)
	if len(annotations) == 0 {
		annotations = nil
	}
	u.SetAnnotations(annotations)
}
