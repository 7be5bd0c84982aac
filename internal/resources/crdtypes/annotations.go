package crdtypes

// Annotations that change how the resource of a CRD or APIResourceSchema is listed.
const (
	// InternalAnnotation, when it is "true", keeps the resource out of its categories.
	InternalAnnotation = "api.kubernetes.io/internal-resource"
	// ColumnExpressionsAnnotation holds CEL that replaces the jsonPath of some
	// columns, as JSON of the form {version: {column name: expression}}.
	ColumnExpressionsAnnotation = "coppice.dev/column-expressions"
)
