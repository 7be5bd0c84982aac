package customresource

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/coppice-dev/coppice/internal/resources/conversion"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Versioned is what the implementation of a definition knows of objects that are stored in another version than it would choose.
type Versioned interface {
	// Migrate returns the object in the storage version. Unless allowLoss is set, it returns a *LossError rather than drop a value.
	Migrate(stored *object.Stored, allowLoss bool) (object.Value, error)
	// Stranded returns the fields that cannot be read because the object's version has been removed from the definition.
	Stranded(stored *object.Stored) ([]string, error)
}

// LossError says why a migration would damage an object. It quotes the schema, and nothing of the object.
type LossError struct {
	from, to string
	// fields is empty if the definition lacks the first version.
	fields []string
}

func (e *LossError) Error() string {
	if len(e.fields) == 0 {
		return fmt.Sprintf("the schema no longer has %s, in which it is stored", e.from)
	}
	return fmt.Sprintf("converting it from %s to %s would drop %.500s", e.from, e.to, strings.Join(e.fields, ", "))
}

func (c *compiled) Stranded(stored *object.Stored) ([]string, error) {
	s, err := c.shape()
	if err != nil || s.schemas[stored.Version] != nil {
		return nil, err
	}
	u := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal(stored.Data, &u.Object); err != nil {
		return nil, err
	}
	u.SetGroupVersionKind(s.kind(s.Spec.StorageVersion()))
	return s.conform(u, report)
}

func (c *compiled) Migrate(stored *object.Stored, allowLoss bool) (none object.Value, _ error) {
	s, err := c.shape()
	if err != nil {
		return none, err
	}
	from, to := stored.Version, s.Spec.StorageVersion()
	if s.schemas[from] == nil && !allowLoss {
		return none, &LossError{from: from}
	}
	codec := codec{s, to, c.hash[:headerHashLength]}
	original, err := s.read(stored, codec.hash)
	if err != nil {
		return none, err
	}
	moved, err := codec.convert(original.DeepCopy(), to)
	if err != nil {
		return none, err
	}
	if !allowLoss {
		back, err := codec.convert(moved.DeepCopy(), from)
		if err != nil {
			return none, err
		}
		s.Default(back)
		if lost := s.dropped(original, back); len(lost) > 0 {
			return none, &LossError{from, to, lost}
		}
	}
	return codec.Encode(moved)
}

// dropped returns the fields that an object has not brought back from the storage version.
// Those that a rule has dealt with do not count: an APIConversion need not have the way back.
func (s *shape) dropped(original, back *unstructured.Unstructured) []string {
	version, left := original.GroupVersionKind().Version, original.DeepCopy()
	unstructured.RemoveNestedField(left.Object, "metadata")
	for _, i := range conversion.Route(s.Conversions, version, s.Spec.StorageVersion()) {
		for _, rule := range s.Conversions[i].Rules {
			unstructured.RemoveNestedField(left.Object, segments(rule.Field)...)
		}
		for _, kept := range s.Conversions[i].Preserve {
			unstructured.RemoveNestedField(left.Object, segments(kept)...)
		}
	}
	lost := map[string]bool{}
	findMissing(left.Object, back.Object, s.schemas[version], "", lost)
	return slices.Sorted(maps.Keys(lost))
}

// findMissing notes the paths at which want has a value and got has none. Keys that the schema does not name appear as [*].
func findMissing(want, got any, schema *structural.Structural, path string, lost map[string]bool) {
	if schema == nil {
		schema = &structural.Structural{}
	}
	switch want := want.(type) {
	case map[string]any:
		got, _ := got.(map[string]any)
		for key, value := range want {
			if field, declared := schema.Properties[key]; declared {
				findMissing(value, got[key], &field, path+"."+key, lost)
			} else {
				findMissing(value, got[key], nil, path+"[*]", lost)
			}
		}
	case []any:
		got, _ := got.([]any)
		for i, item := range want {
			var other any
			if i < len(got) {
				other = got[i]
			}
			findMissing(item, other, schema.Items, path+"[*]", lost)
		}
	default:
		// A webhook that is written in Go leaves out zero values.
		if got == nil && !slices.Contains([]any{nil, "", false, int64(0)}, want) {
			lost[strings.TrimPrefix(path, ".")] = true
		}
	}
}

// Trial returns a function that says why the definition's APIConversion cannot show a stored object in every served version.
func (d *Definition) Trial() (func(*object.Stored) error, error) {
	s, err := d.parseSchemas()
	if err != nil {
		return nil, err
	}
	converter, errs := conversion.Compile(d.Conversions, s.schemas)
	if len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	return func(stored *object.Stored) error {
		u, err := s.read(stored, "")
		for i := 0; err == nil && i < len(d.Spec.Versions); i++ {
			if v := &d.Spec.Versions[i]; v.Served || v.Storage {
				err = converter.Convert(u.DeepCopy(), v.Name)
			}
		}
		return err
	}, nil
}
