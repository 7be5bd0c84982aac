package crdtypes

import (
	"errors"

	stockinternal "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	stock "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
)

// Stock returns the definition as the libraries want it, without the expressions of its columns. The two share memory.
func (d *CustomResourceDefinition) Stock() *stock.CustomResourceDefinition {
	out := &stock.CustomResourceDefinition{TypeMeta: d.TypeMeta, ObjectMeta: d.ObjectMeta, Status: d.Status}
	out.Spec = stock.CustomResourceDefinitionSpec{
		Group: d.Spec.Group, Names: d.Spec.Names, Scope: d.Spec.Scope,
		Conversion: d.Spec.Conversion, PreserveUnknownFields: d.Spec.PreserveUnknownFields,
	}
	for _, v := range d.Spec.Versions {
		version := stock.CustomResourceDefinitionVersion{
			Name: v.Name, Served: v.Served, Storage: v.Storage,
			Deprecated: v.Deprecated, DeprecationWarning: v.DeprecationWarning,
			Schema: v.Schema, Subresources: v.Subresources, SelectableFields: v.SelectableFields,
		}
		for _, column := range v.AdditionalPrinterColumns {
			version.AdditionalPrinterColumns = append(version.AdditionalPrinterColumns, StockColumn(column))
		}
		out.Spec.Versions = append(out.Spec.Versions, version)
	}
	return out
}

// StockColumn returns a column without its expression.
func StockColumn(column apisv1alpha1.PrinterColumn) stock.CustomResourceColumnDefinition {
	return stock.CustomResourceColumnDefinition{
		Name: column.Name, Type: column.Type, Format: column.Format,
		Description: column.Description, Priority: column.Priority, JSONPath: column.JSONPath,
	}
}

// FromStock is the inverse of Stock.
func FromStock(d *stock.CustomResourceDefinition) *CustomResourceDefinition {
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

// Internal returns a copy in the form that the stock validation takes.
func (d *CustomResourceDefinition) Internal() (*stockinternal.CustomResourceDefinition, error) {
	out := &stockinternal.CustomResourceDefinition{}
	// The conversion clears per-version fields of its input as it hoists them.
	err := stock.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(d.Stock().DeepCopy(), out, nil)
	return out, err
}

// Structural returns the version's schema in the two forms that the libraries take. They share no defaults.
func (v *Version) Structural() (*stockinternal.JSONSchemaProps, *structural.Structural, error) {
	if v.Schema == nil || v.Schema.OpenAPIV3Schema == nil {
		return nil, nil, errors.New("it has no schema")
	}
	props := &stockinternal.JSONSchemaProps{}
	if err := stock.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(v.Schema.OpenAPIV3Schema, props, nil); err != nil {
		return nil, nil, err
	}
	schema, err := structural.NewStructural(props.DeepCopy())
	return props, schema, err
}

// Default fills in what the stock API defaults.
func (d *CustomResourceDefinition) Default() {
	defaulted := d.Stock()
	stock.SetObjectDefaults_CustomResourceDefinition(defaulted)
	d.Spec.Names, d.Spec.Conversion, d.Status = defaulted.Spec.Names, defaulted.Spec.Conversion, defaulted.Status
}

// OpenAPIModelName publishes the type under the stock name, which clients know.
func (CustomResourceDefinition) OpenAPIModelName() string {
	return stock.CustomResourceDefinition{}.OpenAPIModelName()
}

// OpenAPIModelName publishes the type under the stock name, which clients know.
func (CustomResourceDefinitionList) OpenAPIModelName() string {
	return stock.CustomResourceDefinitionList{}.OpenAPIModelName()
}
