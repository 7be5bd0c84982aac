// Package tenancy looks after the tree: Workspaces, their LogicalClusters,
// their types, and the shard that holds them.
//
// A LogicalCluster holds the state of a workspace. The Workspace in its parent
// mirrors that state: in the same transaction, or through a link if they are on different shards.
package tenancy

import (
	"context"

	"k8s.io/apiserver/pkg/authentication/user"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// The metadata that the server sets on Workspaces and LogicalClusters.
const (
	ownerAnnotation     = "experimental.tenancy.kcp.io/owner"
	typeAnnotation      = "internal.tenancy.kcp.io/type"
	idAnnotation        = "internal.tenancy.kcp.io/cluster"
	shardAnnotation     = "core.kcp.io/shard"
	shardHashAnnotation = "internal.tenancy.kcp.io/shard"
	// lineageAnnotation pins, by id, the type and all that it extended when the workspace was admitted, bases first.
	lineageAnnotation = "internal.tenancy.kcp.io/type-ids"
	// unavailableAnnotation names, on a LogicalCluster, the false condition of its Workspace.
	unavailableAnnotation = "internal.tenancy.kcp.io/unavailable"
	phaseLabel            = "tenancy.kcp.io/phase"
	regionLabel           = "region"

	workspaceFinalizer   = "core.kcp.io/logicalcluster"
	contentFinalizer     = "core.kcp.io/logicalcluster-deletion"
	terminatorsFinalizer = "kcp.io/has-terminators"
)

// The conditions of Workspaces and LogicalClusters.
const (
	scheduled           = "WorkspaceScheduled"
	initialized         = "WorkspaceInitialized"
	contentDeleted      = "WorkspaceContentDeleted"
	finalized           = "WorkspaceFinalized"
	bindingsInitialized = "APIBindingsInitialized"
	bindingsReconciled  = "APIBindingsReconciled"
)

// Options are what the tree is told by the rest of the server.
type Options struct {
	// Shard has this server's addresses.
	Shard core.ShardSpec
	// RootIdentities are those of the root's exports, by name.
	RootIdentities map[string]string
	// GrantAdmin makes a user the admin of a new workspace, in the transaction that creates it.
	GrantAdmin func(tx *kv.Tx, id logicalcluster.ID, creator user.Info) error
}

// Deps are what the package is given.
type Deps struct {
	Registry  *kinds.Registry
	Objects   *object.Store
	Jobs      *jobs.Queue
	Peers     *rpc.Peers
	Placement placement.Placement
	Copies    *replication.Replicator
	Clusters  *directory.Directory
	Catalog   *catalog.Catalog
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
	// WithinMaximalPolicy reports whether a request passes the maximal permission policy of its resource, if that has one.
	WithinMaximalPolicy func(r *kv.Reader, in logicalcluster.ID, request authorizer.Attributes) (bool, error)
	// CheckWrite holds an object to its tenant's limits.
	CheckWrite func(ctx context.Context, old, next *object.Stored) error
}

// Tree is safe for concurrent use.
type Tree struct {
	options  Options
	env      Deps
	clusters *directory.Directory
	core     *corekinds.Kinds
	sharing  *apiexport.Sharing

	// Manifests keeps the objects that types give their workspaces.
	Manifests *Manifests

	workspaces *object.TypedStore[tenancy.Workspace]
	types      *object.TypedStore[tenancy.WorkspaceType]
	shards     *object.TypedStore[core.Shard]

	typeView  *kv.KeyProjection[*tenancy.WorkspaceType]
	shardView *kv.KeyProjection[*core.Shard]
	shardList *kv.PrefixProjection[[]*core.Shard]
	lineages  *kv.KeyProjection[[]typeID]

	scheduling, furnishing, deleting, maintaining, spreading, readdressing jobs.Kind
	linking, noticing, verifying, burying, greeting                        jobs.Kind

	bequeathing, assigning jobs.Kind

	onMeeting []func(tx *kv.Tx, shard string)
}

// Install serves the kinds of the tree. It writes nothing: BootstrapRoot does, once the write pipeline is frozen.
func Install(env Deps, coreKinds *corekinds.Kinds, shared *apiexport.Sharing, options Options) (*Tree, error) {
	t := &Tree{options: options, env: env, clusters: env.Clusters, core: coreKinds, sharing: shared}
	t.scheduling = env.Jobs.Register("schedule", t.retryScheduling)
	t.furnishing = env.Jobs.Register("furnish", t.finishFurnishing)
	t.deleting = env.Jobs.Register("workspace", t.deleteContent)
	t.maintaining = env.Jobs.Register("maintain", t.maintain)
	t.spreading = env.Jobs.Register("type", t.spreadType)
	t.readdressing = env.Jobs.Register("addresses", t.readdress)
	if err := env.Registry.ServeGenerated(t.clusters.Store.Resource, catalog.Never); err != nil {
		return nil, err
	}

	// The other kinds are bound like any provider's, so where they lie depends on their exports' identities.
	identities := options.RootIdentities
	group := tenancy.SchemeGroupVersion
	t.workspaces = object.NewTypedStore[tenancy.Workspace](env.Objects,
		object.Bound(group.Group, "workspaces", identities[apiexport.TenancyExport]),
		object.JSONCodec{Kind: group.WithKind("Workspace")})
	t.types = object.NewTypedStore[tenancy.WorkspaceType](env.Objects,
		object.Bound(group.Group, "workspacetypes", identities[apiexport.TenancyExport]),
		object.JSONCodec{Kind: group.WithKind("WorkspaceType")})
	t.shards = object.NewTypedStore[core.Shard](env.Objects,
		object.Bound(core.SchemeGroupVersion.Group, "shards", identities[apiexport.ShardsExport]),
		object.JSONCodec{Kind: core.SchemeGroupVersion.WithKind("Shard")})
	t.installShards()
	t.installTypes()
	t.installLogicalClusters()
	t.installWorkspaces()
	t.installMaintenance()
	t.installManifests()
	t.installLinks()
	t.installTenants()
	return t, nil
}

// RootIdentities returns the identity hashes of the root's exports, by name. Do not modify them.
func (t *Tree) RootIdentities() map[string]string { return t.options.RootIdentities }

// Types returns the store of WorkspaceTypes.
func (t *Tree) Types() *object.TypedStore[tenancy.WorkspaceType] { return t.types }

// Shards returns the store of all Shards, which lie in the root.
func (t *Tree) Shards() *object.TypedStore[core.Shard] { return t.shards }

// logicalCluster returns a cluster's LogicalCluster, or nil.
func (t *Tree) logicalCluster(r *kv.Reader, id logicalcluster.ID) (*core.LogicalCluster, error) {
	return t.clusters.Store.Get(r, id, "", core.LogicalClusterName)
}
