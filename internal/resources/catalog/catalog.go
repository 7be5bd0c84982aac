package catalog

import (
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Stage says when, in the deletion of a workspace, a resource's objects go.
type Stage int

// The stages, in order. Each waits until those before it are gone.
const (
	// Content is what most resources are.
	Content Stage = iota
	// Support is what controllers need in order to remove their finalizers from content: credentials, exports and types.
	Support
	// Containers hold other objects: namespaces, CRDs and bindings.
	Containers
	// Access is what lets the owner in.
	Access
	// Never is for the LogicalCluster, and for resources that store nothing of their own.
	Never
)

// Entry is one resource of a workspace. Entries are shared: do not modify them.
type Entry struct {
	*descriptor.Description
	// Resource is where the objects lie. It is zero for a resource that stores nothing.
	Resource object.Resource
	Stage    Stage
	// Load returns what serves the resource. After customresource.ErrOutdated, look the entry up again.
	Load func(*kv.Reader) (descriptor.Implementation, error)

	// Owner is zero for a built-in kind.
	Owner directory.Owner
	// Terminating is set while the owner is being deleted. Nothing new can be created then.
	Terminating bool
	// Sources are the keys that the entry was made from, besides the LogicalCluster.
	Sources []kv.Range

	// Identity and Provider are those of the export, for a bound resource.
	Identity string
	Provider logicalcluster.ID
	// HasMaximalPolicy is set if the export has a maximal permission policy.
	HasMaximalPolicy bool
	// Mirror is set for a resource with virtual storage, which has no objects of its own. It returns those that it shows.
	Mirror func(*kv.Reader) (*object.Mirror, error)
	// AllowsLoss is set if the resource's owner lets a migration drop the values that the storage version has no place for.
	AllowsLoss bool
}

// Source is a kind whose objects add resources to a workspace.
type Source interface {
	// Entry returns a resource that owner has, or nil if owner is gone.
	Entry(r *kv.Reader, id logicalcluster.ID, resource schema.GroupResource, owner directory.Owner) (*Entry, error)
	// Reconsider has an object that was refused some names ask for them again.
	Reconsider(tx *kv.Tx, id logicalcluster.ID, name string) error
}

// Catalog is safe for concurrent use once the server has been assembled.
type Catalog struct {
	*BuiltIns

	crds, bindings Source
	clusters       *directory.Directory
	reconsider     jobs.Kind
}

// New returns the catalog of the built-in resources, and of those that CRDs and bindings add.
func New(builtIns *BuiltIns, crds, bindings Source, clusters *directory.Directory, queue *jobs.Queue) *Catalog {
	c := &Catalog{BuiltIns: builtIns, crds: crds, bindings: bindings, clusters: clusters}
	c.reconsider = queue.Register("names", c.reconsiderWaiting)
	return c
}

// Lookup returns a resource of the workspace, or nil.
func (c *Catalog) Lookup(r *kv.Reader, id logicalcluster.ID, resource schema.GroupResource) (*Entry, error) {
	if entry := c.byName[resource]; entry != nil {
		return entry, nil
	}
	info, err := c.clusters.Get(r, id)
	if err != nil || info == nil {
		return nil, err
	}
	return c.owned(r, info, resource)
}

func (c *Catalog) owned(r *kv.Reader, info *directory.Info, resource schema.GroupResource) (*Entry, error) {
	switch owner := info.Owners[resource]; {
	case owner.CRD:
		return c.crds.Entry(r, info.ID, resource, owner)
	case owner.Binding != "":
		return c.bindings.Entry(r, info.ID, resource, owner)
	}
	return nil, nil
}

// ownedNow is owned for an owner that the cache lacks: this transaction may have
// made it, or the cache may trail a LogicalCluster that was read from etcd.
func (c *Catalog) ownedNow(r *kv.Reader, info *directory.Info, resource schema.GroupResource) (*Entry, error) {
	if err := c.clusters.Store.Objects().DB.Sync(r.Context()); err != nil {
		return nil, err
	}
	return c.owned(r, info, resource)
}

// List returns the workspace's resources: the built-in ones, then its own, each by group and name.
func (c *Catalog) List(r *kv.Reader, id logicalcluster.ID) ([]*Entry, error) {
	return c.ListGroups(r, id, func(string) bool { return true })
}

// ListGroups is List that may leave out the groups which are not wanted.
func (c *Catalog) ListGroups(r *kv.Reader, id logicalcluster.ID, wanted func(group string) bool) ([]*Entry, error) {
	info, err := c.clusters.Get(r, id)
	if err != nil || info == nil {
		return c.BuiltIn(), err
	}
	entries := slices.Clone(c.builtIn)
	for resource := range info.Owners {
		if !wanted(resource.Group) {
			continue
		}
		// The owners were read with the cluster, and there may be too many to make preconditions of.
		entry, err := c.owned(r.WithoutPreconditions(), info, resource)
		if err != nil {
			return nil, err
		}
		if entry == nil && info.Phase != core.PhaseDeleting {
			if entry, err = c.ownedNow(r, info, resource); err != nil {
				return nil, err
			}
		}
		if entry != nil {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries[len(c.builtIn):], byName)
	return entries, nil
}

// Find returns the first of the workspace's resources that matches, or nil. A built-in one costs no read.
func (c *Catalog) Find(r *kv.Reader, id logicalcluster.ID, matches func(*Entry) bool) (*Entry, error) {
	if i := slices.IndexFunc(c.builtIn, matches); i >= 0 {
		return c.builtIn[i], nil
	}
	entries, err := c.List(r, id)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(entries, matches); i >= 0 {
		return entries[i], nil
	}
	return nil, nil
}

// Prefixes returns where the objects of the chosen resources lie, in a
// workspace or in one namespace of it. A nil choose takes them all.
func (c *Catalog) Prefixes(r *kv.Reader, id logicalcluster.ID, namespace string, choose func(*Entry) bool) ([]kv.Prefix, error) {
	entries, err := c.List(r, id)
	var prefixes []kv.Prefix
	for _, entry := range entries {
		if entry.Stage != Never && (namespace == "" || entry.Namespaced) && (choose == nil || choose(entry)) {
			prefixes = append(prefixes, entry.Resource.In(id, namespace))
		}
	}
	return prefixes, err
}

// RequireAPI is the create check that refuses objects whose CRD or binding is missing or being deleted.
func (c *Catalog) RequireAPI(r *kv.Reader, ref object.Ref) error {
	if ref.Resource.IsBuiltIn() {
		return nil
	}
	resource := ref.Resource.GroupResource()
	switch entry, err := c.Lookup(r, ref.Cluster, resource); {
	case err != nil:
		return err
	case entry == nil || entry.Mirror != nil || entry.Resource != ref.Resource || entry.Namespaced != (ref.Namespace != ""):
		return apierrors.NewNotFound(resource, ref.Name)
	case entry.Terminating && entry.Owner.CRD:
		return apierrors.NewForbidden(resource, ref.Name, errors.New("create not allowed while custom resource definition is terminating"))
	case entry.Terminating:
		return apierrors.NewForbidden(resource, ref.Name, errors.New("create not allowed while the APIBinding is terminating"))
	}
	return nil
}
