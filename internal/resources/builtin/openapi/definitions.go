package openapi

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Definitions returns the generated definitions, with the field that the columns of a CRD have here and lack in Kubernetes.
func Definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	definitions := GetOpenAPIDefinitions(ref)
	name := apiextensionsv1.CustomResourceColumnDefinition{}.OpenAPIModelName()
	column := definitions[name]
	column.Schema.Required = slices.DeleteFunc(column.Schema.Required, func(field string) bool { return field == "jsonPath" })
	path := column.Schema.Properties["jsonPath"]
	column.Schema.SetProperty("jsonPath", *path.WithDefault(nil))
	column.Schema.SetProperty("expression", *spec.StringProperty().WithDescription(
		"expression computes the cell's value in CEL, from the object, which is self. A column has either this or a jsonPath."))
	definitions[name] = column
	return definitions
}
