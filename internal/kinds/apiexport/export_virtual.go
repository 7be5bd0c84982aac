package apiexport

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	cachev1alpha1 "github.com/coppice-dev/coppice/apis/cache/v1alpha1"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A resource with virtual storage has no objects in its consumers. They all read the provider's own, or their shard's one copy of those.

// CachedSetKind is the kind of replication set that holds the objects of a workspace's cached resources.
const CachedSetKind = "cached"

func cachedSet(id logicalcluster.ID) replication.Set {
	return replication.Set{Kind: CachedSetKind, Cluster: id}
}

// ReadVerbs are all that a resource with virtual storage has.
var ReadVerbs = []string{"get", "list", "watch"}

// Cached says which objects of its workspace an export shows. It is stored as JSON: fields may be added, but never changed.
type Cached struct {
	// Identity is that of the binding which serves the originals. It is empty for a CRD.
	Identity string `json:"identity,omitempty"`
	// Selector is empty for all.
	Selector string `json:"selector,omitempty"`
}

// Resource returns where the originals of that name lie.
func (c *Cached) Resource(name schema.GroupResource) object.Resource {
	if c.Identity == "" {
		return object.Local(name.Group, name.Resource)
	}
	return object.Bound(name.Group, name.Resource, c.Identity)
}

// FindCached returns what an export shows for a resource with virtual storage. If that is nothing, it says why.
type FindCached func(r *kv.Reader, id logicalcluster.ID, export string, listed apis.ResourceSchema) (_ *Cached, problem string, _ error)

// HasVirtualStorage reports whether any of an export's resources has that. The export may be nil.
func HasVirtualStorage(export *apis.APIExport) bool {
	return export != nil && slices.ContainsFunc(export.Spec.Resources, isVirtual)
}

func isVirtual(listed apis.ResourceSchema) bool { return listed.Storage.Virtual != nil }

func checkStorage(storage apis.ResourceStorage, at *field.Path) field.ErrorList {
	switch virtual := storage.Virtual; {
	case virtual == nil:
		return nil
	case virtual.Reference.Kind != cachev1alpha1.SliceKind ||
		ptr.Deref(virtual.Reference.APIGroup, "") != cachev1alpha1.SchemeGroupVersion.Group:
		return field.ErrorList{field.Invalid(at.Child("virtual", "reference"), field.OmitValueType{},
			"must be a "+cachev1alpha1.SliceKind+" in "+cachev1alpha1.SchemeGroupVersion.Group+
				": the server forwards no request to other storage")}
	}
	return nil
}

func storageProblem(resource schema.GroupResource) string {
	return fmt.Sprintf("%s cannot change between crd and virtual storage, which would hide its objects: use another export", resource)
}

// admitStorage refuses to change the storage of a published resource, and warns of one with virtual storage that will not work.
func (s *Kinds) admitStorage(r *admissionchain.Request[apis.APIExport]) error {
	if r.New == nil || (r.Old != nil && equality.Semantic.DeepEqual(r.New.Spec.Resources, r.Old.Spec.Resources)) {
		return nil
	}
	current, err := s.lastPublished(r.Reader, r.Cluster, r.New)
	if err != nil {
		return err
	}
	for _, listed := range r.New.Spec.Resources {
		resource := schema.GroupResource{Group: listed.Group, Resource: listed.Name}
		if current != nil && current.find(resource) != nil && current.find(resource).Virtual != isVirtual(listed) {
			return r.Forbid("%s", storageProblem(resource))
		}
	}
	found, err := s.checkVirtual(r.Reader, r.Cluster, r.New)
	if found.reason == schemaDiffers {
		warning.AddWarning(r.Context(), "", found.message)
	}
	return err
}

const schemaDiffers = "SchemaDiffers"

// checkVirtual returns the gravest fault of an export's resources with virtual storage.
func (s *Kinds) checkVirtual(r *kv.Reader, id logicalcluster.ID, export *apis.APIExport) (found problem, _ error) {
	for _, listed := range export.Spec.Resources {
		if !isVirtual(listed) {
			continue
		}
		resource := schema.GroupResource{Group: listed.Group, Resource: listed.Name}
		if _, why, err := s.deps.FindCached(r, id, export.Name, listed); err != nil || why != "" {
			return problem{"InvalidReference", fmt.Sprintf("consumers see no %s: %s", resource, why)}, err
		}
		if differs, err := s.differsFromOriginals(r, id, resource, listed.Schema); err != nil {
			return found, err
		} else if differs {
			found = problem{schemaDiffers, fmt.Sprintf("the APIResourceSchema %q differs from this workspace's own definition of %s, "+
				"and consumers see only what it has a place for", listed.Schema, resource)}
		}
	}
	return found, nil
}

func (s *Kinds) differsFromOriginals(r *kv.Reader, id logicalcluster.ID, resource schema.GroupResource, name string) (bool, error) {
	entry, errEntry := s.deps.Catalog.Lookup(r, id, resource)
	apiSchema, errSchema := s.Schemas.Get(r, id, "", name)
	if err := errors.Join(errEntry, errSchema); err != nil || entry == nil || apiSchema == nil {
		return false, err
	}
	originals, errOriginals := entry.Load(r)
	exported, errExported := crdOf(apiSchema)
	if err := errors.Join(errOriginals, errExported); err != nil {
		return false, err
	}
	return !slices.EqualFunc(originals.Declaration().Spec.Versions, exported.Spec.Versions,
		func(own apiextensionsv1.CustomResourceDefinitionVersion, other crdtypes.Version) bool {
			return own.Name == other.Name && equality.Semantic.DeepEqual(own.Schema, other.Schema)
		}), nil
}

// reportVirtual keeps the condition of an export that has virtual storage. It needs no precondition: a job follows each change.
func (s *Kinds) reportVirtual(r *kv.Reader, id logicalcluster.ID, export *apis.APIExport) error {
	all := &export.Status.Conditions
	if !HasVirtualStorage(export) {
		*all = slices.DeleteFunc(*all, func(c conditions.Condition) bool { return c.Type == apis.VirtualStorageValid })
		return nil
	}
	found, err := s.checkVirtual(r.WithoutPreconditions(), id, export)
	switch found.reason {
	case "":
		all.MarkTrue(apis.VirtualStorageValid)
	case schemaDiffers:
		all.MarkFalse(apis.VirtualStorageValid, found.reason, conditions.SeverityWarning, found.message)
	default:
		all.MarkFalse(apis.VirtualStorageValid, found.reason, conditions.SeverityError, found.message)
	}
	return err
}

// RepublishVirtual has a workspace's exports look again at what their virtual storage shows.
func (s *Kinds) RepublishVirtual(job *jobs.Job, id logicalcluster.ID) error {
	exports, err := s.allExports.Get(job.Reader, s.Exports.Resource.In(id, ""))
	for _, export := range exports {
		if err == nil && HasVirtualStorage(export) {
			err = job.Update(func(tx *kv.Tx) error {
				s.publishing.AddAndRun(tx, string(id), export.Name)
				return nil
			})
		}
	}
	return err
}

// shown returns nil unless a resource has virtual storage, and that shows something. The export may be nil.
func (r *publishedExport) shown(resource schema.GroupResource) *Cached {
	if r == nil || r.Withdrawn {
		return nil
	}
	if exported := r.find(resource); exported != nil && !exported.Dropped {
		return exported.Cached
	}
	return nil
}

// mirrored returns the entry of a resource with virtual storage, given the one that it would have with any other.
func (s *Source) mirrored(p *loadedExport, entry *catalog.Entry) *catalog.Entry {
	resource, set := entry.GroupResource(), cachedSet(p.ref.cluster)
	shown := p.shown(resource)
	entry = new(*entry.Narrow(ReadVerbs))
	entry.Mirror = func(r *kv.Reader) (_ *object.Mirror, err error) {
		copies := func() kv.Prefix { return replication.Where(s.copies, set, kv.Prefix("")) }
		m := &object.Mirror{Copies: copies(), Since: s.placement.Relocation(p.ref.cluster).Revision()}
		m.Outdates = func(event *kv.Event) bool {
			// The first holds once the provider has moved.
			return copies() != m.Copies ||
				(event.Key == p.ref.key() && (!showsIn(event.Old, resource, shown) || !showsIn(event.New, resource, shown)))
		}
		if shown == nil {
			return m, nil
		}
		m.Originals = shown.Resource(resource).In(p.ref.cluster, "")
		m.Selector, err = labels.Parse(shown.Selector)
		return m, cmp.Or(err, s.copies.Keep(r, set))
	}
	if shown != nil {
		// A move of the provider takes the objects from one of these to the other, where a watch must hear of them too.
		originals := shown.Resource(resource).In(set.Cluster, "")
		entry.Sources = append(slices.Clip(entry.Sources), originals,
			kv.Copy(kv.Copies.In(set.Kind, string(set.Cluster), set.Name), originals))
		entry.Description = new(*entry.Description)
		entry.Hash += "/" + kv.Hash(shown.Identity+"/"+shown.Selector)
	}
	return entry
}

// showsIn reports whether a published export, as it is stored, shows just that for the resource.
func showsIn(stored *kv.Entry, resource schema.GroupResource, shown *Cached) bool {
	var published *publishedExport
	return (stored == nil || json.Unmarshal(stored.Value, &published) == nil) && ptr.Equal(published.shown(resource), shown)
}
