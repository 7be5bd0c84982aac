package printercolumns

import (
	"maps"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/cel/common"
)

type properties = map[string]structural.Structural

// selfSchema returns the schema of a whole object. A CRD's own may say nothing
// of the metadata but its name, and validation rules see no more than that.
func selfSchema(root *structural.Structural) *schema {
	const (
		name   = int64(validation.DNS1123SubdomainMaxLength)
		label  = int64(validation.DNS1123LabelMaxLength)
		uid    = 36
		plenty = 256
	)
	var (
		integer   = structural.Structural{Generic: structural.Generic{Type: "integer"}}
		boolean   = structural.Structural{Generic: structural.Generic{Type: "boolean"}}
		timestamp = structural.Structural{
			Generic: structural.Generic{Type: "string"}, ValueValidation: &structural.ValueValidation{Format: "date-time"},
		}
	)
	// The bounds serve only the estimate of an expression's cost.
	text := func(length int64) structural.Structural {
		return structural.Structural{
			Generic: structural.Generic{Type: "string"}, ValueValidation: &structural.ValueValidation{MaxLength: &length},
		}
	}
	object := func(fields properties) structural.Structural {
		return structural.Structural{Generic: structural.Generic{Type: "object"}, Properties: fields}
	}
	listOf := func(item structural.Structural) structural.Structural {
		return structural.Structural{
			Generic: structural.Generic{Type: "array"}, Items: &item,
			ValueValidation: &structural.ValueValidation{MaxItems: new(int64(plenty))},
		}
	}
	mapOf := func(value structural.Structural) structural.Structural {
		return structural.Structural{
			Generic: structural.Generic{Type: "object"}, AdditionalProperties: &structural.StructuralOrBool{Structural: &value},
			ValueValidation: &structural.ValueValidation{MaxProperties: new(int64(plenty))},
		}
	}
	const annotationRunes = 64 << 10 // the estimate counts four bytes for each, and all annotations fit in 256 KiB

	whole := object(properties{})
	maps.Copy(whole.Properties, root.Properties)
	whole.Properties["apiVersion"], whole.Properties["kind"] = text(name+label), text(label)
	whole.Properties["metadata"] = object(properties{
		"name": text(name), "generateName": text(name), "namespace": text(label), "uid": text(uid), "resourceVersion": text(label),
		"generation": integer, "creationTimestamp": timestamp, "deletionTimestamp": timestamp, "deletionGracePeriodSeconds": integer,
		"labels": mapOf(text(label)), "annotations": mapOf(text(annotationRunes)), "finalizers": listOf(text(name + label)),
		"ownerReferences": listOf(object(properties{
			"apiVersion": text(name + label), "kind": text(label), "name": text(name), "uid": text(uid),
			"controller": boolean, "blockOwnerDeletion": boolean,
		})),
	})
	return newSchema(&whole)
}

// schema is the upstream adaptor with its children made once. The upstream one copies
// all the properties of an object twice for each field that an expression reads.
type schema struct {
	*model.Structural
	properties    map[string]common.Schema
	items, values common.Schema
}

func newSchema(from *structural.Structural) *schema {
	if from.XEmbeddedResource {
		from = model.WithTypeAndObjectMeta(from)
	}
	s := &schema{Structural: &model.Structural{Structural: from}}
	if from.Properties != nil {
		s.properties = map[string]common.Schema{}
	}
	for name, property := range from.Properties {
		s.properties[name] = newSchema(&property)
	}
	if from.Items != nil {
		s.items = newSchema(from.Items)
	}
	if from.AdditionalProperties != nil && from.AdditionalProperties.Structural != nil {
		s.values = newSchema(from.AdditionalProperties.Structural)
	}
	return s
}

func (s *schema) Properties() map[string]common.Schema { return s.properties }
func (s *schema) Items() common.Schema                 { return s.items }
func (s *schema) WithTypeAndObjectMeta() common.Schema { return s }

func (s *schema) AdditionalProperties() common.SchemaOrBool {
	if s.values == nil {
		return s.Structural.AdditionalProperties()
	}
	return mapValues{s}
}

type mapValues struct{ of *schema }

func (m mapValues) Schema() common.Schema { return m.of.values }
func (mapValues) Allows() bool            { return true }
