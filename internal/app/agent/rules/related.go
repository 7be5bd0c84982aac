package rules

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// Related is the rule for objects that travel with a primary one.
type Related struct {
	Identifier string
	Origin     v1alpha1.Side
	// Resources has an entry for each side.
	Resources    map[v1alpha1.Side]schema.GroupVersionResource
	IdentityHash string
	Names        *Locator
	// Namespaces is nil for those of the primary object.
	Namespaces   *Locator
	Spec, Status Mutations
	SyncStatus   bool
	// Cleanup is never empty.
	Cleanup v1alpha1.CleanupPolicy
}

func (c *compiler) related(field string, spec v1alpha1.RelatedResource) *Related {
	source := schema.GroupVersionResource{Group: spec.Group, Version: spec.Version, Resource: spec.Resource}
	switch {
	case spec.Kind == "" && (source.Version == "" || source.Resource == ""):
		c.failf(field, "give version and resource")
	case spec.Kind == "":
	case !source.Empty() || spec.Kind != "Secret" && spec.Kind != "ConfigMap":
		c.failf(field+".kind", "it can be Secret or ConfigMap, and excludes group, version and resource")
	default:
		source = corev1.SchemeGroupVersion.WithResource(strings.ToLower(spec.Kind) + "s")
	}
	destination := schema.GroupVersionResource{
		Group: cmp.Or(spec.Projection.Group, source.Group), Version: cmp.Or(spec.Projection.Version, source.Version),
		Resource: cmp.Or(spec.Projection.Resource, source.Resource),
	}
	r := &Related{
		Identifier: spec.Identifier, Origin: spec.Origin, IdentityHash: spec.IdentityHash, SyncStatus: spec.SyncStatus,
		Resources: map[v1alpha1.Side]schema.GroupVersionResource{spec.Origin: source, spec.Origin.Other(): destination},
		Names:     c.locator(field+".object", spec.Origin, spec.Object.Locator, checkName),
		Spec:      c.mutations(field+".mutation.spec", spec.Mutation.Spec),
		Status:    c.mutations(field+".mutation.status", spec.Mutation.Status),
		Cleanup:   cmp.Or(spec.CleanupPolicy, v1alpha1.MatchOrigin),
	}
	if spec.Object.Namespace != nil {
		r.Namespaces = c.locator(field+".object.namespace", spec.Origin, *spec.Object.Namespace, checkNamespace)
	}
	if spec.CleanupPolicy == "" && spec.Cleanup != nil && !*spec.Cleanup {
		r.Cleanup = v1alpha1.Orphan
	}
	if r.Cleanup == v1alpha1.Orphan && r.Origin == v1alpha1.Workspace {
		r.Cleanup = v1alpha1.OnPrimaryDeletion // a tenant's Secret must not stay behind in the cluster
	}
	return r
}

// Named returns the rule by which the objects of a core resource that an original names travel to its copy, under the same names.
func Named(resource string, names func(original *unstructured.Unstructured) []string) *Related {
	both := corev1.SchemeGroupVersion.WithResource(resource)
	locator := &Locator{field: "for " + resource, check: checkName}
	locator.find = locator.onEachSide(v1alpha1.Workspace, func(p Primary, _ v1alpha1.Side) ([]string, error) {
		return names(p.Original), nil
	})
	return &Related{
		Identifier: resource, Origin: v1alpha1.Workspace, Names: locator, Cleanup: v1alpha1.MatchOrigin,
		Resources: map[v1alpha1.Side]schema.GroupVersionResource{v1alpha1.Workspace: both, v1alpha1.Service: both},
	}
}
