package virtual

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// apiSet is the exported resources, the claimed ones and apibindings, whatever the consumers have accepted.
type apiSet struct{ *visit }

// Lookup implements apiserver.APIs.
func (a apiSet) Lookup(r *kv.Reader, resource schema.GroupResource) (*catalog.Entry, error) {
	if strings.Contains(a.request.GetResource(), ":") {
		return nil, nil // the export decides the identity, so a suffix names nothing here
	}
	rule, err := a.ruleFor(r, resource)
	if err != nil {
		return nil, err
	}
	entry, err := rule.entry(r)
	if err != nil || entry == nil {
		return nil, err
	}
	if entry.Resource.IsBound() && a.consumer != logicalcluster.Wildcard &&
		a.request.IsResourceRequest() && a.request.GetVerb() != "watch" {
		// The consumer's own entry says whose admission holds. A watch does without, so that it outlasts the binding.
		own, err := a.deps.Catalog.Lookup(r, a.consumer, resource)
		if err != nil || own == nil || own.Identity != entry.Identity {
			return nil, err
		}
		entry = own
	}
	subresources := []string{"status"}
	if claim, isClaimed := rule.(*claimed); isClaimed {
		subresources = append(subresources, slices.Sorted(maps.Keys(claim.subresources))...)
	}
	entry = new(*entry.Narrow(nil, subresources...))
	entry.Sources = append(slices.Clip(entry.Sources), a.Source())
	return entry, nil
}

// List implements apiserver.APIs.
func (a apiSet) List(r *kv.Reader) ([]*catalog.Entry, error) {
	listed, err := a.APIs(r)
	if err != nil || listed == nil {
		return nil, err
	}
	var (
		resources []schema.GroupResource
		entries   []*catalog.Entry
	)
	for _, entry := range a.deps.Catalog.BuiltIn() {
		resources = append(resources, entry.GroupResource())
	}
	for _, entry := range listed.Entries {
		resources = append(resources, entry.GroupResource())
	}
	for _, claim := range listed.Claims {
		resources = append(resources, schema.GroupResource{Group: claim.Group, Resource: claim.Resource})
	}
	for i, resource := range resources {
		if slices.Contains(resources[:i], resource) {
			continue
		}
		entry, err := a.Lookup(r, resource)
		if err != nil {
			return nil, err
		}
		if entry != nil {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}
