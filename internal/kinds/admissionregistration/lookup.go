package admissionregistration

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/store"
)

// FindKind returns the resource of a workspace that serves the kind, or nil.
func FindKind(apis *catalog.Catalog, r *store.Reader, cluster logical.ID, kind schema.GroupVersionKind) (*catalog.Entry, error) {
	if entry := withKind(apis.BuiltIn(), kind); entry != nil {
		return entry, nil
	}
	entries, err := apis.List(r, cluster)
	if err != nil {
		return nil, err
	}
	return withKind(entries, kind), nil
}

func withKind(entries []*catalog.Entry, kind schema.GroupVersionKind) *catalog.Entry {
	for _, entry := range entries {
		if entry.Names.Kind == kind.Kind && entry.Group == kind.Group && entry.Version(kind.Version) != nil {
			return entry
		}
	}
	return nil
}

// Schemas builds the OpenAPI schemas of one version of a resource, its subresources included.
func Schemas(r *store.Reader, entry *catalog.Entry, version string) (map[string]*spec.Schema, error) {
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
