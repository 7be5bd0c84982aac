package workloads

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Registry   *kinds.Registry
	Objects    *object.Store
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Placement  placement.Placement
	Copies     *replication.Replicator
	Clusters   *directory.Directory
	Catalog    *catalog.Catalog
	Namespaces *object.TypedStore[corev1.Namespace]
	Exports    *apiexport.Kinds
	Shards     *scheduling.Shards
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
	// HeartbeatThreshold is how long a target can be silent and still be ready.
	HeartbeatThreshold time.Duration
}

// Scheduler keeps the targets, locations and placements of all workspaces.
type Scheduler struct {
	Targets    *object.TypedStore[workload.SyncTarget]
	Locations  *object.TypedStore[schedulingv1alpha1.Location]
	Placements *object.TypedStore[schedulingv1alpha1.Placement]

	deps Deps

	target     *kv.KeyProjection[*workload.SyncTarget]
	targets    *kv.PrefixProjection[[]*workload.SyncTarget]
	locations  *kv.PrefixProjection[[]*schedulingv1alpha1.Location]
	placements *kv.PrefixProjection[[]*schedulingv1alpha1.Placement]
	namespaces *kv.PrefixProjection[[]labels.Set]

	watching, counting, following, reporting, selecting, reviewing, placing, announcing jobs.Kind
}

// The resources of the three kinds.
var (
	TargetResource    = object.BuiltIn(workload.SchemeGroupVersion.Group, "synctargets")
	LocationResource  = object.BuiltIn(schedulingv1alpha1.SchemeGroupVersion.Group, "locations")
	PlacementResource = object.BuiltIn(schedulingv1alpha1.SchemeGroupVersion.Group, "placements")
)

// Install serves the kinds. They outlast a workspace's content, whose finalizers need the agent.
func Install(deps Deps) (*Scheduler, error) {
	s := &Scheduler{
		deps: deps,
		Targets: object.NewTypedStore[workload.SyncTarget](deps.Objects, TargetResource,
			object.JSONCodec{Kind: workload.SchemeGroupVersion.WithKind("SyncTarget")}),
		Locations: object.NewTypedStore[schedulingv1alpha1.Location](deps.Objects, LocationResource,
			object.JSONCodec{Kind: schedulingv1alpha1.SchemeGroupVersion.WithKind("Location")}),
		Placements: object.NewTypedStore[schedulingv1alpha1.Placement](deps.Objects, PlacementResource,
			object.JSONCodec{Kind: schedulingv1alpha1.SchemeGroupVersion.WithKind("Placement")}),
	}
	s.target = object.Projection(s.Targets, itself)
	s.targets, s.locations = object.ListProjection(s.Targets, itself), object.ListProjection(s.Locations, itself)
	s.placements, s.namespaces = object.ListProjection(s.Placements, itself), object.ListProjection(deps.Namespaces, labelsOfPlaceable)
	s.installTargets()
	s.installLocations()
	s.installPlacements()
	s.installFleets()
	s.installNamespaces()
	return s, errors.Join(
		deps.Registry.ServeGenerated(TargetResource, catalog.Support),
		deps.Registry.ServeGenerated(LocationResource, catalog.Support),
		deps.Registry.ServeGenerated(PlacementResource, catalog.Support),
	)
}

func itself[T any](value T) (T, error) { return value, nil }

// Target returns nil if there is none. The result is shared: do not modify it.
func (s *Scheduler) Target(r *kv.Reader, provider logicalcluster.ID, name string) (*workload.SyncTarget, error) {
	return s.target.Get(r, s.Targets.Key(provider, "", name))
}

// matches is false for an absent selector. Admission has checked it, and one that cannot be read matches nothing.
func matches(selector *metav1.LabelSelector, of map[string]string) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && compiled.Matches(labels.Set(of))
}
