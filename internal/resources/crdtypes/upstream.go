package crdtypes

import (
	"errors"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
)

// Upstream returns the definition as the libraries want it, without the expressions of its columns. The two share memory.
func (d *CustomResourceDefinition) Upstream() *apiextensionsv1.CustomResourceDefinition {
	out := &apiextensionsv1.CustomResourceDefinition{TypeMeta: d.TypeMeta, ObjectMeta: d.ObjectMeta, Status: d.Status}
	out.Spec = apiextensionsv1.CustomResourceDefinitionSpec{
		Group: d.Spec.Group, Names: d.Spec.Names, Scope: d.Spec.Scope,
		Conversion: d.Spec.Conversion, PreserveUnknownFields: d.Spec.PreserveUnknownFields,
	}
	for _, v := range d.Spec.Versions {
		version := apiextensionsv1.CustomResourceDefinitionVersion{
			Name: v.Name, Served: v.Served, Storage: v.Storage,
			Deprecated: v.Deprecated, DeprecationWarning: v.DeprecationWarning,
			Schema: v.Schema, Subresources: v.Subresources, SelectableFields: v.SelectableFields,
		}
		for _, column := range v.AdditionalPrinterColumns {
			version.AdditionalPrinterColumns = append(version.AdditionalPrinterColumns, UpstreamColumn(column))
		}
		out.Spec.Versions = append(out.Spec.Versions, version)
	}
	return out
}

// UpstreamColumn returns a column without its expression.
func UpstreamColumn(column apisv1alpha1.PrinterColumn) apiextensionsv1.CustomResourceColumnDefinition {
	return apiextensionsv1.CustomResourceColumnDefinition{
		Name: column.Name, Type: column.Type, Format: column.Format,
		Description: column.Description, Priority: column.Priority, JSONPath: column.JSONPath,
	}
}

// FromUpstream is the inverse of Upstream.
func FromUpstream(d *apiextensionsv1.CustomResourceDefinition) *CustomResourceDefinition {
	out := &CustomResourceDefinition{TypeMeta: d.TypeMeta, ObjectMeta: d.ObjectMeta, Status: d.Status}
	out.Spec = Spec{
		Group: d.Spec.Group, Names: d.Spec.Names, Scope: d.Spec.Scope,
		Conversion: d.Spec.Conversion, PreserveUnknownFields: d.Spec.PreserveUnknownFields,
	}
	for _, v := range d.Spec.Versions {
		version := Version{
			Name: v.Name, Served: v.Served, Storage: v.Storage,
			Deprecated: v.Deprecated, DeprecationWarning: v.DeprecationWarning,
			Schema: v.Schema, Subresources: v.Subresources, SelectableFields: v.SelectableFields,
		}
		for _, column := range v.AdditionalPrinterColumns {
			version.AdditionalPrinterColumns = append(version.AdditionalPrinterColumns, apisv1alpha1.PrinterColumn{
				Name: column.Name, Type: column.Type, Format: column.Format,
				Description: column.Description, Priority: column.Priority, JSONPath: column.JSONPath,
			})
		}
		out.Spec.Versions = append(out.Spec.Versions, version)
	}
	return out
}

// Internal returns a copy in the form that the upstream validation takes.
func (d *CustomResourceDefinition) Internal() (*apiextensions.CustomResourceDefinition, error) {
	out := &apiextensions.CustomResourceDefinition{}
	// The conversion clears per-version fields of its input as it hoists them.
	err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(d.Upstream().DeepCopy(), out, nil)
	return out, err
}

// Structural returns the version's schema in the two forms that the libraries take. They share no defaults.
func (v *Version) Structural() (*apiextensions.JSONSchemaProps, *structural.Structural, error) {
	if v.Schema == nil || v.Schema.OpenAPIV3Schema == nil {
		return nil, nil, errors.New("it has no schema")
	}
	props := &apiextensions.JSONSchemaProps{}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(v.Schema.OpenAPIV3Schema,
		props, nil); err != nil {
		return nil, nil, err
	}
	schema, err := structural.NewStructural(props.DeepCopy())
	return props, schema, err
}

// Default fills in what the upstream API defaults.
func (d *CustomResourceDefinition) Default() {
	defaulted := d.Upstream()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(defaulted)
	d.Spec.Names, d.Spec.Conversion, d.Status = defaulted.Spec.Names, defaulted.Spec.Conversion, defaulted.Status
}

// OpenAPIModelName publishes the type under the upstream name, which clients know.
func (CustomResourceDefinition) OpenAPIModelName() string {
	return apiextensionsv1.CustomResourceDefinition{}.OpenAPIModelName()
}

// OpenAPIModelName publishes the type under the upstream name, which clients know.
func (CustomResourceDefinitionList) OpenAPIModelName() string {
	return apiextensionsv1.CustomResourceDefinitionList{}.OpenAPIModelName()
}
