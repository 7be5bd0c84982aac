package customresource

import (
	"strings"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/coppice-dev/coppice/internal/base/jsontree"
)

// conforms reports, without copying or converting anything, that conform would find nothing to do. It may miss that.
func (s *shape) conforms(u *unstructured.Unstructured) bool {
	schema := s.schemaOf(u)
	if schema == nil || schema.XEmbeddedResource || !jsontree.CanonicalMetadata(u.Object["metadata"]) {
		return false
	}
	entries, _ := u.Object["metadata"].(map[string]any)["managedFields"].([]any)
	for _, entry := range entries {
		apiVersion := entry.(map[string]any)["apiVersion"].(string)
		if s.schemas[apiVersion[strings.IndexByte(apiVersion, '/')+1:]] == nil {
			return false
		}
	}
	for name, field := range u.Object {
		if name != "apiVersion" && name != "kind" && name != "metadata" && !keepsField(schema, name, field) {
			return false
		}
	}
	return true
}

// keepsField reports whether pruning leaves the field of an object with that schema as it is.
func keepsField(schema *structural.Structural, name string, value any) bool {
	field, declared := schema.Properties[name]
	switch {
	case declared:
	case schema.AdditionalProperties == nil:
		return schema.XPreserveUnknownFields
	case schema.AdditionalProperties.Structural == nil:
		return false
	default:
		field = *schema.AdditionalProperties.Structural
	}
	return (value != nil || field.Nullable) && keeps(&field, value)
}

func keeps(schema *structural.Structural, value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			if !keepsField(schema, name, field) {
				return false
			}
		}
	case []any:
		if schema.Items == nil {
			return schema.XPreserveUnknownFields && !schema.XEmbeddedResource
		}
		for _, item := range value {
			if !keeps(schema.Items, item) {
				return false
			}
		}
	}
	return !schema.XEmbeddedResource
}
