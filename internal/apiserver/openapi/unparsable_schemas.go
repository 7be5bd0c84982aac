package openapi

import (
	"bytes"
	"fmt"

	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/klog/v2"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Kubernetes accepts schemas that its clients cannot parse, and they then refuse
// the whole document. This file keeps one such schema from costing others their description.

// maxDepth is far beyond the 50 levels that Terraform follows, and far within what decoders of protobuf allow.
const maxDepth = 200

// walk calls visit for a schema, and then for those below it. What lies deeper than maxDepth becomes "any value".
func walk(root *spec.Schema, visit func(*spec.Schema)) { walkFrom(0, root, visit) }

func walkFrom(depth int, s *spec.Schema, visit func(*spec.Schema)) {
	if depth > maxDepth {
		*s = spec.Schema{}
		return
	}
	visit(s)
	for name, property := range s.Properties {
		walkFrom(depth+1, &property, visit)
		s.Properties[name] = property
	}
	if s.Items != nil && s.Items.Schema != nil {
		walkFrom(depth+1, s.Items.Schema, visit)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		walkFrom(depth+1, s.AdditionalProperties.Schema, visit)
	}
}

// dropMalformed removes the keywords whose values OpenAPI forbids.
func dropMalformed(s *spec.Schema) {
	for _, count := range []**int64{&s.MinLength, &s.MaxLength, &s.MinItems, &s.MaxItems, &s.MinProperties, &s.MaxProperties} {
		if *count != nil && **count < 0 {
			*count = nil
		}
	}
	if s.ExternalDocs != nil && s.ExternalDocs.URL == "" {
		s.ExternalDocs = nil
	}
}

// escapeForYAML rewrites JSON for gnostic, which reads it as YAML, where some characters must not stand as they are.
func escapeForYAML(text []byte) []byte {
	forbidden := func(r rune) bool { return (r >= 0x7f && r <= 0x9f) || r == 0xfeff || r == 0xfffe || r == 0xffff }
	if !bytes.ContainsFunc(text, forbidden) {
		return text
	}
	var escaped bytes.Buffer
	for _, r := range string(text) {
		if forbidden(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.Bytes()
}

// opaque is the last resort for a kind whose schema cannot be encoded: an object with any fields.
func opaque(name string, schema *spec.Schema, cause error) *spec.Schema {
	klog.ErrorS(cause, "A schema cannot be encoded, and is published without its fields", "definition", name)
	replacement := new(spec.Schema).Typed("object", "")
	replacement.AddExtension(endpoints.RouteMetaGVK, schema.Extensions[endpoints.RouteMetaGVK])
	return replacement
}
