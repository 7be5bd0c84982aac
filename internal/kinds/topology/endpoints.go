// Package topology tells providers where to connect. It serves
// APIExportEndpointSlice, and the Partitions and PartitionSets that narrow a slice to some shards.
package topology

import (
	"maps"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	topology "github.com/coppice-dev/coppice/apis/topology/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type slice = apisv1alpha1.APIExportEndpointSlice

// Deps are what the package is given.
type Deps struct {
	Registry  *kinds.Registry
	Objects   *object.Store
	Jobs      *jobs.Queue
	Peers     *rpc.Peers
	Placement placement.Placement
	Copies    *replication.Replicator
	Clusters  *directory.Directory
}

// Controller keeps the slices and partitions of all workspaces.
type Controller struct {
	env     Deps
	sharing *apiexport.Sharing
	tree    *tenancy.Tree

	slices     *object.TypedStore[slice]
	partitions *object.TypedStore[topology.Partition]
	sets       *object.TypedStore[topology.PartitionSet]

	witnesses *kv.KeyProjection[kv.Key]
	reports   *kv.PrefixProjection[map[string]report]

	publishing, refreshing, repartitioning, dividing, resharding jobs.Kind
}

// Install serves the kinds.
func Install(env Deps, shared *apiexport.Sharing, tree *tenancy.Tree) (*Controller, error) {
	apis, group, identity := apisv1alpha1.SchemeGroupVersion, topology.SchemeGroupVersion, tree.RootIdentities()[apiexport.TopologyExport]
	c := &Controller{
		env: env, sharing: shared, tree: tree,
		slices: object.NewTypedStore[slice](env.Objects, object.BuiltIn(apis.Group, "apiexportendpointslices"),
			object.JSONCodec{Kind: apis.WithKind("APIExportEndpointSlice")}),
		partitions: object.NewTypedStore[topology.Partition](env.Objects, object.Bound(group.Group, "partitions", identity),
			object.JSONCodec{Kind: group.WithKind("Partition")}),
		sets: object.NewTypedStore[topology.PartitionSet](env.Objects, object.Bound(group.Group, "partitionsets", identity),
			object.JSONCodec{Kind: group.WithKind("PartitionSet")}),
	}
	c.installSlices()
	c.installConsumption()
	c.installReach()
	c.installRereport()
	c.installPartitions()
	c.resharding = env.Jobs.Register("shards", c.followShards)
	return c, env.Registry.ServeGenerated(c.slices.Resource, catalog.Support)
}

// ObserveShard has slices and PartitionSets follow the URLs and labels of Shards.
func (c *Controller) ObserveShard(tx *kv.Tx, change object.Change) error {
	shards := c.tree.Shards()
	before, err := shards.Open(change.Old)
	if err != nil {
		return err
	}
	after, err := shards.Open(change.New)
	if err != nil {
		return err
	}
	if before == nil || after == nil || before.Spec != after.Spec || !maps.Equal(before.Labels, after.Labels) {
		c.resharding.AddAndRun(tx)
	}
	return nil
}

// followShards visits every slice and PartitionSet, since any may depend on a Shard's URL or labels.
func (c *Controller) followShards(job *jobs.Job) error {
	return job.WalkAll([]kv.Prefix{c.slices.Resource.All(), c.sets.Resource.All()}, func(entry *kv.Entry) error {
		ref := object.RefOf(entry.Key)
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
	info, err := c.env.Clusters.Get(r, id)
	return info != nil && info.Phase != core.PhaseDeleting, err
}
