package apiexport

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// resourcePlan is what a binding gets from its export.
type resourcePlan struct {
	// bound are all the resources that it serves, and gained those among them that it did not have before.
	bound  []*exportedResource
	gained []schema.GroupResource
	// conflicts say which names another API of the workspace has.
	conflicts []string
}

// planResources decides which of an export's resources a binding serves, given the APIs that its workspace has now.
// A binding keeps each resource that it has, whatever becomes of the export. It gains one that the export lists if all its names are free.
func planResources(binding string, export *loadedExport, workspace *directory.Info, served []*catalog.Entry) (plan resourcePlan) {
	owner := directory.Owner{Binding: binding}
	for i := range export.Resources {
		exported := &export.Resources[i]
		resource := exported.resource()
		has := workspace.Owners[resource] == owner
		if !has && (exported.Dropped || export.Withdrawn || workspace.Phase == core.PhaseDeleting) {
			continue
		}
		conflicts := catalog.Conflicts(served, owner, resource.Group, exported.Outline.Spec.Names)
		if len(conflicts) > 0 {
			plan.conflicts = append(plan.conflicts,
				fmt.Sprintf("naming conflict with %s: %s cannot use the name %q", conflicts[0].Holder(), resource, conflicts[0].Name))
		}
		switch {
		case has:
			plan.bound = append(plan.bound, exported)
		case len(conflicts) == 0:
			plan.bound = append(plan.bound, exported)
			plan.gained = append(plan.gained, resource)
			// The export's later resources must not share a name with this one either.
			entry := *export.entries[resource]
			entry.Owner = owner
			served = append(served, &entry)
		}
	}
	return plan
}

// reportBound lists a resource in the status of a binding in the workspace id.
func reportBound(id logicalcluster.ID, binding *apis.APIBinding, exported *exportedResource) {
	resource, all := exported.resource(), &binding.Status.BoundResources
	i := slices.IndexFunc(*all, func(b apis.BoundResource) bool { return b.Group == resource.Group && b.Resource == resource.Resource })
	if i < 0 {
		i = len(*all)
		*all = append(*all, apis.BoundResource{Group: resource.Group, Resource: resource.Resource})
	}
	bound := &(*all)[i]
	bound.Schema = apis.BoundSchema{Name: exported.SchemaName, UID: string(exported.SchemaUID), IdentityHash: pinOf(binding).identity}
	if exported.Virtual {
		bound.StorageVersions = nil
	} else if stored := exported.storedIn(id); stored != nil {
		bound.StorageVersions = stored
	} else {
		bound.StorageVersions = union(bound.StorageVersions, []string{exported.storage()})
	}
}

// copyAnnotations gives a binding the extra annotations of its export, and none once that has gone. The export may be nil.
func copyAnnotations(binding *apis.APIBinding, published *loadedExport) {
	maps.DeleteFunc(binding.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, extraDomain) })
	if published != nil && !published.Withdrawn {
		for key, value := range published.Annotations {
			object.Annotate(binding, key, value)
		}
	}
}
