package admissionregistration

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// FindKind returns the resource of a workspace that serves the kind, or nil.
func FindKind(apis *catalog.Catalog, r *kv.Reader, cluster logicalcluster.ID, kind schema.GroupVersionKind) (*catalog.Entry, error) {
	return apis.Find(r, cluster, serving(kind))
}

func serving(kind schema.GroupVersionKind) func(*catalog.Entry) bool {
	return func(entry *catalog.Entry) bool {
		return entry.Names.Kind == kind.Kind && entry.Group == kind.Group && entry.Version(kind.Version) != nil
	}
}

// Schemas builds the OpenAPI schemas of one version of a resource, its subresources included.
func Schemas(r *kv.Reader, entry *catalog.Entry, version string) (map[string]*spec.Schema, error) {
	implementation, err := entry.Load(r)
	if err != nil {
		return nil, err
	}
	document, err := implementation.OpenAPIV3(version)
	if err != nil {
		return nil, err
	}
	return document.Components.Schemas, nil
}
