package rules

import (
	"fmt"
	"regexp"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// Mutations change an object on its way to the other side.
type Mutations []mutation

type mutation struct {
	field string
	// apply is given the object twice: as JSON, which it returns changed, and in data.
	apply func(document []byte, data mutationData) ([]byte, error)
	path  string
}

// mutationData has api-syncagent's names: LocalObject is the object being changed, on either side.
type mutationData struct {
	Value                     gjson.Result
	LocalObject, RemoteObject map[string]any
}

// Apply returns a changed copy of the object. Its counterpart on the other side may be nil.
func (all Mutations) Apply(object, counterpart *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if len(all) == 0 {
		return object.DeepCopy(), nil
	}
	document, err := json.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	data := mutationData{LocalObject: object.Object}
	if counterpart != nil {
		data.RemoteObject = counterpart.Object
	}
	for _, m := range all {
		data.Value = gjson.GetBytes(document, m.path)
		if document, err = m.apply(document, data); err == nil {
			data.LocalObject = nil
			err = json.Unmarshal(document, &data.LocalObject)
		}
		if err != nil {
			return nil, failed(m.field, err)
		}
	}
	return &unstructured.Unstructured{Object: data.LocalObject}, nil
}

func (c *compiler) mutations(field string, specs []v1alpha1.Mutation) (all Mutations) {
	for i, spec := range specs {
		m := mutation{field: fmt.Sprintf("%s[%d]", field, i)}
		c.exactlyOne(m.field, "delete, regex, template and cel", spec.Delete != nil,
			spec.Regex != nil, spec.Template != nil, spec.CEL != nil)
		switch {
		case spec.Delete != nil:
			m.path = spec.Delete.Path
			m.apply = func(document []byte, _ mutationData) ([]byte, error) { return sjson.DeleteBytes(document, m.path) }
		case spec.Regex != nil:
			replace := c.regex(m.field+".regex", &spec.Regex.Regex)
			m.path = spec.Regex.Path
			m.apply = func(document []byte, data mutationData) ([]byte, error) {
				if !data.Value.Exists() && spec.Regex.Pattern != "" {
					return document, nil
				}
				return sjson.SetBytes(document, m.path, replace(data.Value.String()))
			}
		case spec.Template != nil:
			template := parse[mutationData](c, m.field+".template", spec.Template.Template)
			m.path = spec.Template.Path
			m.apply = func(document []byte, data mutationData) ([]byte, error) {
				value, err := template.render(data)
				if err != nil {
					return nil, err
				}
				return sjson.SetBytes(document, m.path, value)
			}
		case spec.CEL != nil:
			evaluate := c.expression(m.field+".cel", spec.CEL.Expression)
			m.path = spec.CEL.Path
			m.apply = func(document []byte, data mutationData) ([]byte, error) {
				value, err := evaluate(data)
				if err != nil {
					return nil, err
				}
				return sjson.SetRawBytes(document, m.path, value)
			}
		default:
			continue
		}
		if !plainPath.MatchString(m.path) {
			c.failf(m.field, "the path %q must name one value, as spec.items.0.name does, with a backslash before a dot in a key", m.path)
		}
		all = append(all, m)
	}
	return all
}

// plainPath has no query or wildcard. The library would skip such a path in silence, and leave in what was to be removed.
var plainPath = regexp.MustCompile(`^(\\.|[^\\.#*?|@$\[\]])+(\.(\\.|[^\\.#*?|@\[\]])+)*$`)

// regex compiles a replacement, which may be nil.
func (c *compiler) regex(field string, spec *v1alpha1.Regex) func(string) string {
	switch {
	case spec == nil:
		return func(value string) string { return value }
	case spec.Pattern == "":
		return func(string) string { return spec.Replacement }
	}
	pattern, err := regexp.Compile(spec.Pattern)
	c.check(field+".pattern", err)
	return func(value string) string { return pattern.ReplaceAllString(value, spec.Replacement) }
}
