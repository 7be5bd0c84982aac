package rules

import (
	"fmt"
	"regexp"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

// CheckPaths returns a Problem for each rule whose path the kind's schema lacks. A misspelt one would do nothing, in silence.
func (r *Rules) CheckPaths(schema *apiextensionsv1.JSONSchemaProps) error {
	var errs []error
	check := func(field, path string) {
		if name := unknownField(schema, path); name != "" {
			errs = append(errs, fmt.Errorf("%s: the kind has no field %q, which is in the path %q", field, name, path))
		}
	}
	for _, m := range r.Spec {
		check(m.field, m.path)
	}
	for _, m := range r.Status {
		check(m.field, m.path)
		if !strings.HasPrefix(m.path+".", "status.") {
			errs = append(errs, fmt.Errorf("%s: the path %q has no effect, since it does not start with status", m.field, m.path))
		}
	}
	for _, related := range r.Related {
		for _, locator := range []*Locator{related.Names, related.Namespaces} {
			if locator != nil {
				check(locator.field, locator.path)
			}
		}
	}
	if len(errs) > 0 {
		return invalid(errs)
	}
	return nil
}

var (
	segment = regexp.MustCompile(`(\\.|[^\\.])+`)
	// fieldName leaves out queries, wildcards and modifiers.
	fieldName = regexp.MustCompile(`^[\w-]+$`)
)

// unknownField returns the first part of a path that the schema rules out, or "".
func unknownField(schema *apiextensionsv1.JSONSchemaProps, path string) string {
	for _, name := range segment.FindAllString(path, -1) {
		field, declared := schema.Properties[name]
		switch values := schema.AdditionalProperties; {
		case name == "metadata" || name == "apiVersion" || name == "kind":
			return "" // a schema need not spell these out
		case declared:
			schema = &field
		case schema.Items != nil && schema.Items.Schema != nil && strings.Trim(name, "0123456789#-") == "":
			schema = schema.Items.Schema
		case values != nil && values.Schema != nil:
			schema = values.Schema
		case values != nil || ptr.Deref(schema.XPreserveUnknownFields, false) || !fieldName.MatchString(name):
			return ""
		default:
			return name
		}
	}
	return ""
}
