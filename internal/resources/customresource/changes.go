package customresource

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/conversion"
	"github.com/coppice-dev/coppice/internal/resources/schemadiff"
)

// Breaking returns what next breaks for the clients of previous, and for objects that are stored in those versions of it.
func Breaking(previous, next *Definition, stored ...string) []schemadiff.Change {
	before := &previous.upstream().Spec
	for i := range before.Versions {
		before.Versions[i].Storage = slices.Contains(stored, before.Versions[i].Name)
	}
	changes := schemadiff.Breaking(before, &next.upstream().Spec)
	for _, version := range stored {
		if next.fieldsOf(version) == nil {
			continue
		}
		// A version may come back for the sake of objects that were left in it.
		fields, known := next.fieldsOf(version), []loss(nil)
		if had := previous.fieldsOf(version); had != nil {
			fields, known = had, previous.lossesOf(version, *had)
		}
		for _, lost := range next.lossesOf(version, *fields) {
			named := func(c schemadiff.Change) bool { return c.Damage != "" && c.Version == version && c.Path == lost.path }
			if !slices.Contains(known, lost) && !slices.ContainsFunc(changes, named) {
				changes = append(changes, schemadiff.Change{
					Version: version, Path: lost.path, Reason: lost.reason(), Damage: schemadiff.FieldNotConverted,
				})
			}
		}
	}
	return changes
}

// loss is a field that does not survive the conversion to a version.
type loss struct {
	path, in  string
	isStorage bool
}

func (l loss) reason() string {
	if l.isStorage {
		return fmt.Sprintf("is not kept by %s, the stored version, and no conversion moves it", l.in)
	}
	return fmt.Sprintf("is not kept by %s, and no conversion moves it, so a write in that version would drop it", l.in)
}

// lossesOf follows the fields of a stored object to each version that a client can read, and from there into the store.
// What a webhook does cannot be known.
func (d *Definition) lossesOf(version string, fields apiextensionsv1.JSONSchemaProps) (losses []loss) {
	if d.callsWebhook() {
		return nil
	}
	storage := d.Spec.StorageVersion()
	follow := func(fields apiextensionsv1.JSONSchemaProps, from, to string) apiextensionsv1.JSONSchemaProps {
		if from == to {
			return fields
		}
		for _, i := range conversion.Route(d.Conversions, from, to) {
			fields = d.afterStep(fields, &d.Conversions[i])
		}
		for _, path := range schemadiff.Lost(fields, *d.fieldsOf(to)) {
			losses = append(losses, loss{path, to, to == storage})
			fields = withField(fields, strings.Split(path, "."), nil)
		}
		return fields
	}
	follow(fields, version, storage)
	for _, v := range d.Spec.Versions {
		if v.Served && v.Name != version && v.Name != storage {
			follow(follow(fields, version, v.Name), v.Name, storage)
		}
	}
	return losses
}

// afterStep does to a schema what the step does to its objects. What the step preserves is safe, and so is left out.
func (d *Definition) afterStep(fields apiextensionsv1.JSONSchemaProps, step *apis.APIVersionConversion) apiextensionsv1.JSONSchemaProps {
	result := fields
	for _, rule := range step.Rules {
		result = withField(result, segments(rule.Field), nil)
	}
	for _, kept := range step.Preserve {
		result = withField(result, segments(kept), nil)
	}
	for _, rule := range step.Rules {
		moved := fieldAt(&fields, segments(rule.Field))
		if moved != nil && (rule.Transformation != "" || slices.Contains(step.Preserve, rule.Field)) {
			moved = fieldAt(d.fieldsOf(step.To), segments(rule.Destination))
		}
		if moved != nil {
			result = withField(result, segments(rule.Destination), moved)
		}
	}
	return result
}

func segments(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }

// fieldAt returns nil unless the schema declares the field.
func fieldAt(schema *apiextensionsv1.JSONSchemaProps, path []string) *apiextensionsv1.JSONSchemaProps {
	if schema == nil || len(path) == 0 {
		return schema
	}
	if field, declared := schema.Properties[path[0]]; declared {
		return fieldAt(&field, path[1:])
	}
	return nil
}

// withField returns a schema that has the field. If that is nil, it lacks the field, and any object that held only it.
func withField(
	schema apiextensionsv1.JSONSchemaProps, path []string, field *apiextensionsv1.JSONSchemaProps,
) apiextensionsv1.JSONSchemaProps {
	inner, declared := schema.Properties[path[0]]
	if !declared && field == nil {
		return schema
	}
	if len(path) > 1 {
		if !declared {
			inner.Type = "object"
		}
		inner = withField(inner, path[1:], field)
		if len(inner.Properties) > 0 || inner.AdditionalProperties != nil || inner.XPreserveUnknownFields != nil {
			field = &inner
		}
	}
	properties := map[string]apiextensionsv1.JSONSchemaProps{}
	maps.Copy(properties, schema.Properties)
	delete(properties, path[0])
	if field != nil {
		properties[path[0]] = *field
	}
	schema.Properties = properties
	return schema
}

// fieldsOf returns the schema of a version, or nil if there is no such version.
func (d *Definition) fieldsOf(version string) *apiextensionsv1.JSONSchemaProps {
	for _, v := range d.Spec.Versions {
		if v.Name == version && v.Schema != nil {
			return v.Schema.OpenAPIV3Schema
		}
	}
	return nil
}

func (d *Definition) callsWebhook() bool {
	return d.Spec.Conversion != nil && d.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

// VersionNames returns those of all versions, served or not.
func (d *Definition) VersionNames() (names []string) {
	for _, v := range d.Spec.Versions {
		names = append(names, v.Name)
	}
	return names
}
