package crossshard

import (
	"sync"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	DB         *kv.DB
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Placement  placement.Placement
	Clusters   *directory.Directory
	Workspaces *object.TypedStore[tenancy.Workspace]
	// Create makes a Workspace's LogicalCluster on this shard, or says what stands in the way.
	Create func(tx *kv.Tx, id logicalcluster.ID, owner core.LogicalClusterOwner, template workspace.Template) (blocked string, _ error)
	// Retain has a cluster's content kept whose deletion tx begins. The Workspace may be nil.
	Retain func(tx *kv.Tx, lc *core.LogicalCluster, ws *tenancy.Workspace) error
	// AfterRestore is called whenever this shard or the one named may have gone back to earlier data.
	AfterRestore func(tx *kv.Tx, shard string)
}

// Links is this shard's side of all links, as a parent and as a child.
type Links struct {
	deps Deps

	syncing, notifying, verifying, verifyingChildren, tombstones, announcing jobs.Kind
	// announced has the time of the last announcement, by shard.
	announced sync.Map
}

// Install registers the jobs, and answers other shards.
func Install(deps Deps) *Links {
	l := &Links{deps: deps}
	l.syncing = deps.Jobs.Register("link", l.syncInJob)
	l.notifying = deps.Jobs.Register("notice", func(job *jobs.Job) error { return job.RetryIfShardDown(l.notify(job, job.Args)) })
	l.verifying = deps.Jobs.Register("verify-links", l.verifyLinks)
	l.verifyingChildren = deps.Jobs.Register("verify-children", l.verifyChildren)
	l.tombstones = deps.Jobs.Register("tombstone", expireTombstone)
	l.announcing = deps.Jobs.Register("greet", l.announceInJob)
	syncMethod.Serve(deps.Peers, l.handleSync)
	notifyMethod.Serve(deps.Peers, l.handleNotification)
	announceMethod.Serve(deps.Peers, l.handleAnnouncement)
	return l
}
