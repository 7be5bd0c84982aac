package topology

import (
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	topology "github.com/coppice-dev/coppice/apis/topology/v1alpha1"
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

type (
	slice       = apisv1alpha1.APIExportEndpointSlice
	sliceStatus = apisv1alpha1.APIExportEndpointSliceStatus
)

// Deps are what the package is given.
type Deps struct {
	Registry  *kinds.Registry
	Objects   *object.Store
	Jobs      *jobs.Queue
	Peers     *rpc.Peers
	Placement placement.Placement
	Copies    *replication.Replicator
	Clusters  *directory.Directory
	// Others are the slices of another kind, which use ListEndpoints. RefreshOthers has those of a workspace do so again.
	Others        object.Resource
	RefreshOthers func(*jobs.Job, logicalcluster.ID) error
}

// Controller keeps the slices and partitions of all workspaces.
type Controller struct {
	deps    Deps
	exports *apiexport.Kinds
	shards  *scheduling.Shards

	slices     *object.TypedStore[slice]
	partitions *object.TypedStore[topology.Partition]
	sets       *object.TypedStore[topology.PartitionSet]

	markers *kv.KeyProjection[kv.Key]
	reports *kv.PrefixProjection[map[string]report]

	publishing, refreshing, repartitioning, dividing, resharding, rereporting jobs.Kind
}

// Install serves the kinds. The identity is that of the root's export of Partitions and PartitionSets.
func Install(deps Deps, exports *apiexport.Kinds, shards *scheduling.Shards, identity string) (*Controller, error) {
	apis, group := apisv1alpha1.SchemeGroupVersion, topology.SchemeGroupVersion
	c := &Controller{
		deps: deps, exports: exports, shards: shards,
		slices: object.NewTypedStore[slice](deps.Objects, object.BuiltIn(apis.Group, "apiexportendpointslices"),
			object.JSONCodec{Kind: apis.WithKind("APIExportEndpointSlice")}),
		partitions: object.NewTypedStore[topology.Partition](deps.Objects, object.Bound(group.Group, "partitions", identity),
			object.JSONCodec{Kind: group.WithKind("Partition")}),
		sets: object.NewTypedStore[topology.PartitionSet](deps.Objects, object.Bound(group.Group, "partitionsets", identity),
			object.JSONCodec{Kind: group.WithKind("PartitionSet")}),
	}
	c.installSlices()
	c.installConsumption()
	c.installReach()
	c.installRereport()
	c.installPartitions()
	c.resharding = deps.Jobs.Register("shards", c.followShards)
	return c, deps.Registry.ServeGenerated(c.slices.Resource, catalog.Support)
}

// ObserveShard has slices and PartitionSets follow the URLs and labels of Shards.
func (c *Controller) ObserveShard(tx *kv.Tx, change object.Change) error {
	shards := c.shards.Store
	before, err := shards.Open(change.Old)
	if err != nil {
		return err
	}
	after, err := shards.Open(change.New)
	if err != nil {
		return err
	}
	if before == nil || after == nil || !equality.Semantic.DeepEqual(before.Spec, after.Spec) || !maps.Equal(before.Labels, after.Labels) {
		c.resharding.AddAndRun(tx)
	}
	return nil
}

// followShards visits every slice and PartitionSet, since any may depend on a Shard's URL or labels.
func (c *Controller) followShards(job *jobs.Job) error {
	return job.WalkAll([]kv.Prefix{c.slices.Resource.All(), c.sets.Resource.All(), c.deps.Others.All()}, func(entry *kv.Entry) error {
		ref := object.RefOf(entry.Key)
		if ref.Resource == c.deps.Others {
			return c.deps.RefreshOthers(job, ref.Cluster)
		}
		return job.Update(func(tx *kv.Tx) error {
			if ref.Resource == c.sets.Resource {
				c.dividing.Add(tx, string(ref.Cluster), ref.Name)
				return nil
			}
			return c.slices.Refresh(tx, ref.Cluster, "", ref.Name)
		})
	})
}

// accepts reports whether a workspace takes new objects.
func (c *Controller) accepts(r *kv.Reader, id logicalcluster.ID) (bool, error) {
	info, err := c.deps.Clusters.Get(r, id)
	return info != nil && info.Phase != core.PhaseDeleting, err
}
