package customresource

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/resources/conversion"
)

// Mapping moves the content of an object to another version, and leaves its apiVersion alone.
type Mapping func(u *unstructured.Unstructured, to string) error

// SetMapping gives the definition with that hash a conversion that is written in Go. It is called during assembly.
func (c *Compiler) SetMapping(hash string, mapping Mapping) {
	if c.mappings == nil {
		c.mappings = map[string]Mapping{}
	}
	c.mappings[hash] = mapping
}

// CheckConversions returns what keeps the definition's conversions from fitting its versions.
func (d *Definition) CheckConversions() field.ErrorList {
	if len(d.Conversions) == 0 {
		return nil
	}
	s, err := d.parseSchemas()
	if err != nil {
		return field.ErrorList{field.InternalError(field.NewPath("spec"), err)}
	}
	_, errs := conversion.Compile(d.Conversions, s.schemas)
	return errs
}

// addMapping has the shape's converters, which so far only change apiVersion, move fields too.
func (s *shape) addMapping(mapping Mapping) error {
	if len(s.Conversions) > 0 {
		converter, errs := conversion.Compile(s.Conversions, s.schemas)
		if len(errs) > 0 {
			return errs.ToAggregate()
		}
		mapping = converter.Convert
	}
	if s.SecretWebhook {
		s.safe, s.unsafe = redacting{s.safe}, redacting{s.unsafe}
	}
	if mapping != nil {
		s.safe, s.unsafe = mapper{s.safe, s, mapping}, mapper{s.unsafe, s, mapping}
	}
	return nil
}

// mapper is an upstream converter with a Mapping in front.
type mapper struct {
	runtime.ObjectConvertor
	shape   *shape
	mapping Mapping
}

func (m mapper) Convert(in, out, context any) error {
	if u, ok := in.(*unstructured.Unstructured); ok {
		if into, ok := out.(*unstructured.Unstructured); ok {
			var err error
			if in, err = m.mapped(u, into.GroupVersionKind().Version); err != nil {
				return err
			}
		}
	}
	return m.ObjectConvertor.Convert(in, out, context)
}

func (m mapper) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	// The items of a list need nothing: they were decoded in the version that was asked for.
	if u, ok := in.(*unstructured.Unstructured); ok {
		if kind, ok := target.KindForGroupVersionKinds([]schema.GroupVersionKind{u.GroupVersionKind()}); ok {
			var err error
			if in, err = m.mapped(u, kind.Version); err != nil {
				return nil, err
			}
		}
	}
	return m.ObjectConvertor.ConvertToVersion(in, target)
}

func (m mapper) mapped(u *unstructured.Unstructured, to string) (*unstructured.Unstructured, error) {
	if m.shape.schemaOf(u) == nil || u.GroupVersionKind().Version == to {
		return u, nil
	}
	u = u.DeepCopy()
	if err := m.mapping(u, to); err != nil {
		return nil, fmt.Errorf("%s %q: %w", u.GetKind(), u.GetName(), err)
	}
	// The field manager takes the result as it is, and fails on a field that the version lacks.
	if schema := m.shape.schemas[to]; schema != nil {
		pruning.Prune(u.Object, schema, true)
	}
	return u, nil
}

// redacting is a converter whose errors do not quote its webhook's address.
type redacting struct{ runtime.ObjectConvertor }

func (d redacting) Convert(in, out, context any) error {
	return conceal(d.ObjectConvertor.Convert(in, out, context))
}

func (d redacting) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	out, err := d.ObjectConvertor.ConvertToVersion(in, target)
	return out, conceal(err)
}

// conceal lets through what the webhook itself has answered.
func conceal(err error) error {
	if err == nil || !strings.Contains(err.Error(), `Post "`) {
		return err
	}
	klog.ErrorS(err, "A provider's conversion webhook could not be called")
	return errors.New("the conversion webhook of the API's provider could not be called; the server's log has the cause")
}

// checkConvertible refuses an object that the Mapping cannot show in every
// version. Once stored, it would break the lists of whoever reads another.
func (s *shape) checkConvertible(u *unstructured.Unstructured) error {
	if _, mapped := s.safe.(mapper); !mapped {
		return nil
	}
	refuse := func(err error) error {
		return apierrors.NewInvalid(u.GroupVersionKind().GroupKind(), u.GetName(), field.ErrorList{
			field.Invalid(field.NewPath("apiVersion"), u.GetAPIVersion(), err.Error()),
		})
	}
	stored, err := s.safe.ConvertToVersion(u, s.kind(s.Spec.StorageVersion()).GroupVersion())
	if err != nil {
		return refuse(err)
	}
	for _, v := range s.Spec.Versions {
		if _, err := s.safe.ConvertToVersion(stored, s.kind(v.Name).GroupVersion()); err != nil && v.Served {
			return refuse(err)
		}
	}
	return nil
}
