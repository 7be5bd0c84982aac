package openapi

import (
	"maps"
	"slices"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	openapiv2 "k8s.io/apiextensions-apiserver/pkg/controller/openapi/v2"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// addedProperties are apiVersion, kind and metadata, as the upstream builder words them in two places.
type addedProperties struct{ root, embedded map[string]spec.Schema }

// faithfulSchema renders a custom kind for JSON. It leaves out only what Swagger
// 2.0 cannot say, so that Terraform derives from it the type that it would from a CRD.
func faithfulSchema(declared *apiextensionsv1.CustomResourceValidation, added *addedProperties) (*spec.Schema, error) {
	source, err := toStructural(declared)
	if err != nil {
		return nil, err
	}
	root := source.ToKubeOpenAPI()
	walk(root, func(s *spec.Schema) {
		s.Required = slices.DeleteFunc(slices.Clone(s.Required), func(name string) bool {
			if property, isDeclared := s.Properties[name]; isDeclared {
				return property.Nullable
			}
			return s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil && s.AdditionalProperties.Schema.Nullable
		})
		s.Nullable, s.Default = false, nil
		s.AllOf, s.AnyOf, s.OneOf, s.Not = nil, nil, nil, nil
		dropMalformed(s)
	})
	// Properties close an object, and a root that declares none must stay open.
	if len(root.Properties) > 0 {
		maps.Copy(root.Properties, added.root)
	}
	return root, nil
}

// upstreamSchema renders a custom kind for protobuf, as kube-apiserver does. That
// erases all below a node which is nullable or preserves unknown fields, since
// kubectl's own validation would refuse valid objects there.
func upstreamSchema(declared *apiextensionsv1.CustomResourceValidation, added *addedProperties) (*spec.Schema, error) {
	source, err := toStructural(declared)
	if err != nil || source.XPreserveUnknownFields {
		return new(spec.Schema).Typed("object", ""), err
	}
	root := openapiv2.ToStructuralOpenAPIV2(source).ToKubeOpenAPI()
	setProperties(root, added.root)
	walk(root, func(s *spec.Schema) {
		s.Default = nil
		dropMalformed(s)
		embedded, _ := s.Extensions.GetBool("x-kubernetes-embedded-resource")
		if open, _ := s.Extensions.GetBool("x-kubernetes-preserve-unknown-fields"); !embedded || open {
			return
		}
		setProperties(s, added.embedded)
		for _, name := range []string{"kind", "apiVersion"} {
			if !slices.Contains(s.Required, name) {
				s.AddRequired(name)
			}
		}
	})
	return root, nil
}

func toStructural(declared *apiextensionsv1.CustomResourceValidation) (*structural.Structural, error) {
	if declared == nil || declared.OpenAPIV3Schema == nil {
		return &structural.Structural{
			Generic: structural.Generic{Type: "object"}, Extensions: structural.Extensions{XPreserveUnknownFields: true},
		}, nil
	}
	props := &apiextensions.JSONSchemaProps{}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(declared.OpenAPIV3Schema,
		props, nil); err != nil {
		return nil, err
	}
	return structural.NewStructural(props)
}

func setProperties(s *spec.Schema, properties map[string]spec.Schema) {
	for name, property := range properties {
		s.SetProperty(name, property)
	}
}

// withExtension returns a copy of a schema that has a list as an extension, or lacks the extension if the list is empty.
func withExtension[T any](s spec.Schema, name string, list []T) *spec.Schema {
	s.Extensions = maps.Clone(s.Extensions)
	delete(s.Extensions, name)
	if len(list) > 0 {
		s.AddExtension(name, list)
	}
	return &s
}
