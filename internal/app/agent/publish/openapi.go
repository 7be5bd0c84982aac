package publish

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

type props = apiextensionsv1.JSONSchemaProps

// openAPIDocument is what a cluster serves below /openapi/v3 for one group and version.
type openAPIDocument struct {
	Components struct {
		Schemas map[string]component `json:"schemas"`
	} `json:"components"`
}

type component struct {
	props
	Kinds []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
}

const (
	componentsPrefix  = "#/components/schemas/"
	quantityComponent = "io.k8s.apimachinery.pkg.api.resource.Quantity"
	quantityPattern   = `^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$`
)

// hasCRD reports whether the kind is named as those of CRDs are. A CRD stays in the document for a moment after its deletion.
func (d *openAPIDocument) hasCRD(kind schema.GroupVersionKind) bool {
	domain := strings.Split(kind.Group, ".")
	slices.Reverse(domain)
	_, found := d.Components.Schemas[strings.Join(append(domain, kind.Version, kind.Kind), ".")]
	return found
}

// structural returns a schema for a CRD that has a place for every field of the kind.
// It leaves defaults to the cluster, and takes any status that the cluster can report.
func (d *openAPIDocument) structural(kind schema.GroupVersionKind) (*props, error) {
	for name, root := range d.Components.Schemas {
		if slices.Contains(root.Kinds, metav1.GroupVersionKind(kind)) {
			return d.root(name), nil
		}
	}
	return nil, fmt.Errorf("the cluster's OpenAPI document of %s does not describe %s", kind.GroupVersion(), kind.Kind)
}

func (d *openAPIDocument) root(name string) *props {
	fields := d.inline(d.Components.Schemas[name].props, []string{name}, false)
	if fields.Properties != nil {
		fields.Properties["metadata"] = props{Type: "object"}
	}
	return &fields
}

// inline converts a schema that lies within the components of trail.
func (d *openAPIDocument) inline(from props, trail []string, inStatus bool) props {
	name := referenceIn(from)
	if name != "" {
		return d.follow(from, name, trail, inStatus)
	}
	to := props{Type: from.Type, Description: from.Description, Nullable: from.Nullable}
	switch {
	case from.Format == "int-or-string" || from.XIntOrString:
		to.Type, to.XIntOrString = "", true
	case from.Type == "array":
		d.inlineList(&to, from, trail, inStatus)
	case len(from.Properties) > 0:
		to.Type, to.XMapType, to.XPreserveUnknownFields, to.Properties = "object",
			from.XMapType, from.XPreserveUnknownFields, map[string]props{}
		for key, field := range from.Properties {
			to.Properties[key] = d.inline(field, trail, inStatus || key == "status")
		}
		if !inStatus {
			to.Required = slices.Clone(from.Required)
		}
	case from.AdditionalProperties != nil && from.AdditionalProperties.Schema != nil:
		values := d.inline(*from.AdditionalProperties.Schema, trail, inStatus)
		to.Type, to.XMapType = "object", from.XMapType
		to.AdditionalProperties = &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: &values}
	case from.Type == "object" || from.Type == "":
		to.XPreserveUnknownFields = new(true)
	case from.Type == "string" && len(from.Enum) > 0 && !inStatus:
		to.Enum = withEmpty(from.Enum)
	case from.Format != "byte": // whose check refuses an empty value
		to.Format = from.Format
	}
	// The cluster reports some unset times and lists as null. If those were dropped, the two statuses would never be equal.
	to.Nullable = to.Nullable || (inStatus && (to.Format == "date-time" || to.Type == "array"))
	return to
}

// referenceIn returns the name of a component, or "". A reference with siblings is wrapped in allOf.
func referenceIn(from props) string {
	if len(from.AllOf) == 1 {
		from = from.AllOf[0]
	}
	if from.Ref == nil {
		return ""
	}
	return strings.TrimPrefix(*from.Ref, componentsPrefix)
}

func (d *openAPIDocument) follow(from props, name string, trail []string, inStatus bool) (to props) {
	switch {
	case name == quantityComponent:
		// It may be a fraction, such as 0.5, which int-or-string refuses.
		to = props{XPreserveUnknownFields: new(true), Pattern: quantityPattern}
	case slices.Contains(trail, name):
		to = props{Type: "object", XPreserveUnknownFields: new(true)}
	default:
		to = d.inline(d.Components.Schemas[name].props, append(trail, name), inStatus)
	}
	to.Description = cmp.Or(from.Description, to.Description)
	if to.Type == "object" {
		to.XMapType = cmp.Or(from.XMapType, to.XMapType)
	}
	return to
}

// inlineList leaves a list atomic in a status, which has one writer and may repeat a key.
func (d *openAPIDocument) inlineList(to *props, from props, trail []string, inStatus bool) {
	var source props
	if from.Items != nil && from.Items.Schema != nil {
		source = *from.Items.Schema
	}
	items := d.inline(source, trail, inStatus)
	to.Items = &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &items}
	if inStatus || from.XListType == nil {
		return
	}
	if *from.XListType == "set" && isScalar(items) {
		to.XListType = from.XListType
	}
	if name := referenceIn(source); name != "" {
		source = d.Components.Schemas[name].props
	}
	lacksValue := func(key string) bool {
		return !isScalar(items.Properties[key]) || (!slices.Contains(items.Required, key) && source.Properties[key].Default == nil)
	}
	if *from.XListType != "map" || slices.ContainsFunc(from.XListMapKeys, lacksValue) {
		return
	}
	to.XListType, to.XListMapKeys = from.XListType, from.XListMapKeys
	for _, key := range from.XListMapKeys {
		if field := items.Properties[key]; !slices.Contains(items.Required, key) {
			field.Default = source.Properties[key].Default
			items.Properties[key] = field
		}
	}
}

func isScalar(field props) bool {
	return field.Type != "" && field.Type != "object" && field.Type != "array"
}

// withEmpty adds the empty string to an enum, since a built-in kind takes that for an absent value.
func withEmpty(enum []apiextensionsv1.JSON) []apiextensionsv1.JSON {
	const empty = `""`
	if slices.ContainsFunc(enum, func(value apiextensionsv1.JSON) bool { return string(value.Raw) == empty }) {
		return enum
	}
	return append(slices.Clone(enum), apiextensionsv1.JSON{Raw: []byte(empty)})
}

// Structural returns a schema for a CRD that has a place for every field of one of Kubernetes' Go types, given their definitions.
func Structural(definitions common.GetOpenAPIDefinitions) func(typed util.OpenAPIModelNamer) (*apiextensionsv1.JSONSchemaProps, error) {
	schemas := map[string]spec.Schema{}
	for name, definition := range definitions(func(name string) spec.Ref { return spec.MustCreateRef(componentsPrefix + name) }) {
		schemas[name] = definition.Schema
	}
	var d openAPIDocument
	encoded, err := json.Marshal(schemas)
	if err == nil {
		err = json.Unmarshal(encoded, &d.Components.Schemas)
	}
	return func(typed util.OpenAPIModelNamer) (*props, error) {
		return d.root(typed.OpenAPIModelName()), err
	}
}
