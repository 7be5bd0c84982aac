package cachedresource

import (
	"context"
	"errors"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	cachev1alpha1 "github.com/coppice-dev/coppice/apis/cache/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/topology"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type (
	resource = cachev1alpha1.ClusterCachedResource
	slice    = cachev1alpha1.ClusterCachedResourceEndpointSlice
)

// Where the two kinds lie.
var (
	Resource      = object.BuiltIn(cachev1alpha1.SchemeGroupVersion.Group, "clustercachedresources")
	SliceResource = object.BuiltIn(cachev1alpha1.SchemeGroupVersion.Group, "clustercachedresourceendpointslices")
)

// Deps are what the package is given.
type Deps struct {
	Registry  *kinds.Registry
	Objects   *object.Store
	Jobs      *jobs.Queue
	Placement placement.Placement
	Copies    *replication.Replicator
	Clusters  *directory.Directory
	Catalog   *catalog.Catalog
	Exports   *apiexport.Kinds
	Topology  *topology.Controller
	// Allows runs a workspace's whole chain of authorization.
	Allows func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
}

// Kinds serves the two kinds, and runs their jobs.
type Kinds struct {
	deps      Deps
	resources *object.TypedStore[resource]
	slices    *object.TypedStore[slice]

	allResources *kv.PrefixProjection[[]*resource]
	sliceNamed   *kv.KeyProjection[*slice]
	sizes        *kv.PrefixProjection[size]

	republishing, reporting jobs.Kind
}

// Install serves the kinds.
func Install(deps Deps) (*Kinds, error) {
	group := cachev1alpha1.SchemeGroupVersion
	k := &Kinds{
		deps:      deps,
		resources: object.NewTypedStore[resource](deps.Objects, Resource, object.JSONCodec{Kind: group.WithKind("ClusterCachedResource")}),
		slices: object.NewTypedStore[slice](deps.Objects, SliceResource,
			object.JSONCodec{Kind: group.WithKind(cachev1alpha1.SliceKind)}),
		sizes: kv.NewPrefixProjection(measure),
	}
	k.allResources = object.ListProjection(k.resources, func(all []*resource) ([]*resource, error) { return all, nil })
	k.sliceNamed = object.Projection(k.slices, func(s *slice) (*slice, error) { return s, nil })
	k.reporting = deps.Jobs.Register("cached-status", func(job *jobs.Job) error { return k.report(job, logicalcluster.ID(job.Args[0])) })
	k.republishing = deps.Jobs.Register("cached", func(job *jobs.Job) error {
		id := logicalcluster.ID(job.Args[0])
		return errors.Join(k.report(job, id), deps.Exports.RepublishVirtual(job, id))
	})
	kinds.SetStorageHooks(deps.Registry, k.resources, object.Hooks[resource]{OnWrite: k.onWrite, OnDelete: k.onDelete})
	kinds.SetAdmissionHooks(deps.Registry, k.resources, admissionchain.Hooks[resource]{Mutate: keepIdentity, Validate: k.admit})
	kinds.SetStorageHooks(deps.Registry, k.slices, object.Hooks[slice]{OnWrite: k.onSliceWrite, OnDelete: k.onSliceDelete})
	kinds.SetAdmissionHooks(deps.Registry, k.slices, admissionchain.Hooks[slice]{Validate: k.admitSlice})
	return k, errors.Join(deps.Registry.ServeGenerated(Resource, catalog.Support),
		deps.Registry.ServeGenerated(SliceResource, catalog.Support))
}

// report brings the status of a workspace's cached resources and slices up to date.
func (k *Kinds) report(job *jobs.Job, id logicalcluster.ID) error {
	return errors.Join(refreshAll(job, k.resources, id), refreshAll(job, k.slices, id))
}

func refreshAll[T any](job *jobs.Job, store *object.TypedStore[T], id logicalcluster.ID) error {
	for entry, err := range job.Scan(store.Resource.In(id, "")) {
		if err == nil {
			err = job.Update(func(tx *kv.Tx) error { return store.Refresh(tx, id, "", object.RefOf(entry.Key).Name) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// cachedIn returns the items of directory.CachedAnnotation. Most workspaces have none.
func (k *Kinds) cachedIn(r *kv.Reader, id logicalcluster.ID) ([]string, error) {
	info, err := k.deps.Clusters.Get(r, id)
	if info == nil || info.Phase == core.PhaseDeleting {
		return nil, err
	}
	return info.Cached, err
}

// Observe sees every write, and has cached resources follow their objects, definitions, identities and exports.
func (k *Kinds) Observe(tx *kv.Tx, change object.Change) error {
	id := change.Cluster
	if change.Resource == k.deps.Exports.Exports.Resource {
		return k.observeExport(tx, change)
	}
	defines := change.Resource == k.deps.Exports.Bindings.Resource || change.Resource == definitions
	if change.Resource.IsBuiltIn() && !defines && change.Resource != secrets {
		return nil
	}
	cached, err := k.cachedIn(&tx.Reader, id)
	switch {
	case len(cached) == 0:
	case defines:
		k.republishing.AddAndRun(tx, string(id))
	case change.Resource == secrets:
		k.reporting.Add(tx, string(id))
	case nameFor(cached, change.Resource.GroupResource()) != "":
		k.reporting.Add(tx, string(id))
		return k.refuseGrowth(&tx.Reader, change)
	}
	return err
}

var (
	definitions = object.BuiltIn(apiextensionsv1.GroupName, "customresourcedefinitions")
	secrets     = object.BuiltIn("", "secrets")
)

func (k *Kinds) observeExport(tx *kv.Tx, change object.Change) error {
	for _, stored := range []*object.Stored{change.Old, change.New} {
		export, err := k.deps.Exports.Exports.Open(stored)
		if err != nil {
			return err
		}
		if apiexport.HasVirtualStorage(export) {
			k.reporting.AddAndRun(tx, string(change.Cluster))
		}
	}
	return nil
}

// OnExportChange sees each consumer of an export that has changed, and so may have got a maximal permission policy.
func (k *Kinds) OnExportChange(tx *kv.Tx, consumer logicalcluster.ID) error {
	cached, err := k.cachedIn(&tx.Reader, consumer)
	if len(cached) > 0 {
		k.reporting.Add(tx, string(consumer))
	}
	return err
}
