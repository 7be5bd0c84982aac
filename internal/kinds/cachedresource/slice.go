package cachedresource

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	cachev1alpha1 "github.com/coppice-dev/coppice/apis/cache/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// admitSlice keeps the three objects in one workspace, so that nobody publishes what is another's.
func (k *Kinds) admitSlice(r *admissionchain.Request[slice]) error {
	if r.Old != nil || r.New == nil {
		return nil
	}
	here, err := k.deps.Clusters.Get(r.Reader, r.Cluster)
	if err != nil || here == nil {
		return err
	}
	for _, path := range []string{r.New.Spec.ClusterCachedResource.Path, r.New.Spec.Export.Path} {
		if path != "" && path != string(here.ID) && path != string(here.Path) {
			return r.Forbid("the cached resource and the export must be in the slice's own workspace, and not in %s", path)
		}
	}
	return nil
}

func (k *Kinds) onSliceWrite(tx *kv.Tx, id logicalcluster.ID, old, next *slice) error {
	if old == nil {
		k.republishing.AddAndRun(tx, string(id))
	}
	cached, errCached := k.resources.Get(&tx.Reader, id, "", next.Spec.ClusterCachedResource.Name)
	export, errExport := k.deps.Exports.Export(&tx.Reader, id, next.Spec.Export.Name)
	if err := errors.Join(errCached, errExport); err != nil {
		return err
	}
	var ofResource, ofExport fault
	if cached == nil {
		ofResource = fault{"ClusterCachedResourceNotFound", missing(next)}
	}
	if len(storedBy(export, next.Name)) == 0 {
		ofExport = fault{"APIExportInvalidReference",
			fmt.Sprintf("no APIExport %q names this slice as a resource's virtual storage", next.Spec.Export.Name)}
	}
	ofResource.report(&next.Status.Conditions, cachev1alpha1.ResourceValid)
	ofExport.report(&next.Status.Conditions, cachev1alpha1.APIExportValid)
	if ofResource.reason != "" || ofExport.reason != "" {
		export = nil
	}
	return k.deps.Topology.ListEndpoints(&tx.Reader, id, export, next.Spec.Partition, &next.Status,
		"/services/"+ViewName+"/"+string(id)+"/"+next.Name)
}

func missing(s *slice) string {
	return fmt.Sprintf("the ClusterCachedResource %q does not exist", s.Spec.ClusterCachedResource.Name)
}

func (k *Kinds) onSliceDelete(tx *kv.Tx, id logicalcluster.ID, _ *slice) error {
	k.republishing.AddAndRun(tx, string(id))
	return nil
}

// storedBy returns the resources of an export, which may be nil, that have the slice as their virtual storage.
func storedBy(export *apis.APIExport, slice string) (resources []schema.GroupResource) {
	for i := 0; export != nil && i < len(export.Spec.Resources); i++ {
		if listed := export.Spec.Resources[i]; listed.Storage.Virtual != nil && listed.Storage.Virtual.Reference.Name == slice {
			resources = append(resources, schema.GroupResource{Group: listed.Group, Resource: listed.Name})
		}
	}
	return resources
}

// Find is an apiexport.FindCached.
func (k *Kinds) Find(r *kv.Reader, id logicalcluster.ID, export string, listed apis.ResourceSchema) (*apiexport.Cached, string, error) {
	wanted := listed.Storage.Virtual
	s, err := k.slices.Get(r, id, "", wanted.Reference.Name)
	switch {
	case err != nil:
		return nil, "", err
	case s == nil:
		return nil, fmt.Sprintf("the %s %q does not exist", cachev1alpha1.SliceKind, wanted.Reference.Name), nil
	case s.Spec.Export.Name != export:
		return nil, fmt.Sprintf("the slice %q is for the export %q", s.Name, s.Spec.Export.Name), nil
	}
	cached, err := k.resources.Get(r, id, "", s.Spec.ClusterCachedResource.Name)
	switch {
	case err != nil:
		return nil, "", err
	case cached == nil:
		return nil, missing(s), nil
	case cached.Spec.GroupResource() != schema.GroupResource{Group: listed.Group, Resource: listed.Name}:
		return nil, fmt.Sprintf("the ClusterCachedResource %q is for %s", cached.Name, cached.Spec.GroupResource()), nil
	case wanted.IdentityHash != "" && wanted.IdentityHash != cached.Status.IdentityHash:
		return nil, fmt.Sprintf("the ClusterCachedResource %q has another identityHash", cached.Name), nil
	}
	shown, err := k.shownBy(r, id, cached)
	if shown == nil {
		return nil, fmt.Sprintf("the ClusterCachedResource %q is not ready: see its conditions", cached.Name), err
	}
	return shown, "", err
}

// RefreshSlices has those of a workspace follow their partitions, the Shards, and where their exports have consumers.
func (k *Kinds) RefreshSlices(job *jobs.Job, id logicalcluster.ID) error {
	if !k.deps.Placement.Owns(id) {
		return nil
	}
	if cached, err := k.cachedIn(job.Reader, id); len(cached) == 0 {
		return err
	}
	return refreshAll(job, k.slices, id)
}
