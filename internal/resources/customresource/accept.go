package customresource

import (
	"reflect"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
)

// validator runs the upstream validator, which builds another for each field, only on a value that may have a fault.
type validator struct {
	upstream validation.SchemaValidator
	root     *acceptor
}

func newValidator(props *apiextensions.JSONSchemaProps) (validation.SchemaValidator, error) {
	upstream, schema, err := validation.NewSchemaValidator(props)
	if err != nil {
		return nil, err
	}
	return validator{upstream, newAcceptor(schema)}, nil
}

func (v validator) Validate(value any, options ...validation.ValidationOption) *validate.Result {
	if v.root.accepts(value) {
		return &validate.Result{}
	}
	return v.upstream.Validate(value, options...)
}

func (v validator) ValidateUpdate(value, old any, options ...validation.ValidationOption) *validate.Result {
	if v.root.accepts(value) {
		return &validate.Result{}
	}
	return v.upstream.ValidateUpdate(value, old, options...)
}

// acceptor recognizes the values that are certainly valid under one node of a schema. Nil accepts all.
type acceptor struct {
	// complex is set for a node with keywords that only the library knows, and nothing else is then.
	complex *spec.Schema

	kind              string
	required          []string
	maxLength         *int64
	maxItems          *int64
	properties        map[string]*acceptor
	additional, items *acceptor
}

func newAcceptor(schema *spec.Schema) *acceptor {
	if schema == nil {
		return nil
	}
	if !isSimple(schema.SchemaProps) {
		return &acceptor{complex: new(*schema)}
	}
	a := &acceptor{kind: schema.Type[0], required: schema.Required, maxLength: schema.MaxLength, maxItems: schema.MaxItems}
	if schema.Items != nil {
		a.items = newAcceptor(schema.Items.Schema)
	}
	if schema.AdditionalProperties != nil {
		a.additional = newAcceptor(schema.AdditionalProperties.Schema)
	}
	if len(schema.Properties) > 0 {
		a.properties = make(map[string]*acceptor, len(schema.Properties))
	}
	for name, property := range schema.Properties {
		a.properties[name] = newAcceptor(&property)
	}
	return a
}

// isSimple reports whether a node has one type, and no keyword that the acceptor would overlook.
func isSimple(node spec.SchemaProps) bool {
	if len(node.Type) != 1 || (node.Items != nil && node.Items.Schema == nil) ||
		(node.AdditionalProperties != nil && node.AdditionalProperties.Schema == nil) {
		return false
	}
	node.Type, node.Required, node.MaxLength, node.MaxItems = nil, nil, nil, nil
	node.Properties, node.AdditionalProperties, node.Items = nil, nil, nil
	node.Title, node.Description, node.Default, node.Nullable = "", "", nil, false
	return reflect.ValueOf(node).IsZero()
}

func (a *acceptor) accepts(value any) bool {
	if a == nil {
		return true
	}
	if a.complex != nil {
		return validate.NewSchemaValidator(a.complex, nil, "", strfmt.Default).Validate(value).IsValid()
	}
	switch value := value.(type) {
	case string:
		// A text has no more characters than bytes.
		return a.kind == "string" && (a.maxLength == nil || int64(len(value)) <= *a.maxLength)
	case int64:
		return a.kind == "integer" || a.kind == "number"
	case float64:
		return a.kind == "number"
	case bool:
		return a.kind == "boolean"
	case []any:
		return a.kind == "array" && a.acceptsItems(value)
	case map[string]any:
		return a.kind == "object" && a.acceptsFields(value)
	}
	return false
}

func (a *acceptor) acceptsItems(list []any) bool {
	for _, item := range list {
		if !a.items.accepts(item) {
			return false
		}
	}
	return a.maxItems == nil || int64(len(list)) <= *a.maxItems
}

func (a *acceptor) acceptsFields(object map[string]any) bool {
	for _, name := range a.required {
		if _, has := object[name]; !has {
			return false
		}
	}
	for name, field := range object {
		property, declared := a.properties[name]
		if !declared {
			property = a.additional
		}
		if !property.accepts(field) {
			return false
		}
	}
	return true
}
