// Package publish turns the kinds of a service cluster into schemas, and offers those in an APIExport.
// It has no watches: its caller runs it again when a PublishedResource, a CRD or the export changes.
//
// Start with Cluster.Describe in describe.go, and then read Export.Publish in export.go.
package publish

import "github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"

// AllowBreakingAnnotation is set on a PublishedResource. It names a schema that is published although it breaks consumers.
const AllowBreakingAnnotation = v1alpha1.Domain + "/allow-breaking-changes"

// The reasons of this package's problems.
const (
	KindNotFound          = "KindNotFound"
	KindNotAllowed        = "KindNotAllowed"
	InvalidVersions       = "InvalidVersions"
	InvalidProjection     = "InvalidProjection"
	ConversionUnavailable = "ConversionUnavailable"
	ExportNotFound        = "ExportNotFound"
	Conflict              = "Conflict"
	BreakingChange        = "BreakingChange"
	SchemaRefused         = "SchemaRefused"
	ExportRefused         = "ExportRefused"
)
