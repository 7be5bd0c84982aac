package conversion

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
)

// Converter moves the objects of one resource between its versions. It is safe for concurrent use.
type Converter struct {
	// steps has one for each of the given conversions.
	given []apis.APIVersionConversion
	steps []*step
}

// step leads from one version to another.
type step struct {
	from, to string
	// target is the schema of the version to.
	target   *structural.Structural
	rules    []rule
	preserve []place
}

type rule struct {
	field, destination place
	// transform is nil if the value stays as it is.
	transform *transformation
}

// place is a path in one version.
type place struct {
	text string
	path []string
	// schema is nil where the version keeps unknown fields.
	schema *structural.Structural
}

// Compile checks the conversions against the schemas, which are by version. Without schemas
// it checks all else, and the Converter is of no use. Errors name fields of the APIConversion.
func Compile(conversions []apis.APIVersionConversion, schemas map[string]*structural.Structural) (*Converter, field.ErrorList) {
	c := &compiler{schemas: schemas}
	converter := &Converter{given: conversions}
	for i := range conversions {
		converter.steps = append(converter.steps, c.step(&conversions[i], field.NewPath("spec", "conversions").Index(i)))
	}
	return converter, c.errs
}

type compiler struct {
	schemas map[string]*structural.Structural
	errs    field.ErrorList
}

func (c *compiler) refuse(at *field.Path, value, format string, args ...any) {
	c.errs = append(c.errs, field.Invalid(at, value, fmt.Sprintf(format, args...)))
}

func (c *compiler) step(given *apis.APIVersionConversion, at *field.Path) *step {
	s := &step{from: given.From, to: given.To, target: c.schemas[given.To]}
	if s.from == s.to {
		c.refuse(at.Child("to"), s.to, "must differ from the other version")
	}
	for _, end := range [][2]string{{"from", s.from}, {"to", s.to}} {
		if c.schemas != nil && c.schemas[end[1]] == nil {
			c.refuse(at.Child(end[0]), end[1], "the schema has no such version")
		}
	}
	for i, r := range given.Rules {
		at := at.Child("rules").Index(i)
		compiled := rule{
			field: c.place(r.Field, s.from, at.Child("field")), destination: c.place(r.Destination, s.to, at.Child("destination")),
		}
		if r.Transformation != "" {
			var err error
			if compiled.transform, err = compileTransformation(r.Transformation); err != nil {
				c.refuse(at.Child("transformation"), r.Transformation, "%v", err)
			}
		} else if from, to := typeOf(compiled.field.schema), typeOf(compiled.destination.schema); !assignable(from, to) {
			c.refuse(at.Child("destination"), r.Destination, "has the type %s, and the field %s: the rule needs a transformation", to, from)
		}
		s.rules = append(s.rules, compiled)
	}
	for i, text := range given.Preserve {
		s.preserve = append(s.preserve, c.place(text, s.from, at.Child("preserve").Index(i)))
	}
	return s
}

var pathPattern = regexp.MustCompile(`^(\.[^.\[\]\s*]+)+$`)

func (c *compiler) place(text, version string, at *field.Path) place {
	p := place{text: text, path: strings.Split(strings.TrimPrefix(text, "."), "."), schema: c.schemas[version]}
	switch {
	case !pathPattern.MatchString(text):
		c.refuse(at, text, "must be a path through objects, such as .spec.name; a transformation can reach into a list")
		return place{}
	case slices.Contains([]string{"apiVersion", "kind", "metadata"}, p.path[0]):
		c.refuse(at, text, "is the same in every version")
		return place{}
	}
	for _, name := range p.path {
		if p.schema == nil {
			break
		}
		switch property, known := p.schema.Properties[name]; {
		case known:
			p.schema = &property
		case p.schema.AdditionalProperties != nil:
			p.schema = p.schema.AdditionalProperties.Structural
		case p.schema.XPreserveUnknownFields:
			p.schema = nil
		default:
			c.refuse(at, text, "version %s has no such field", version)
			return place{}
		}
	}
	return p
}

// typeOf is empty where any type will do.
func typeOf(schema *structural.Structural) string {
	if schema == nil {
		return ""
	}
	return schema.Type
}

func assignable(from, to string) bool {
	return from == to || from == "" || to == "" || (from == "integer" && to == "number")
}
