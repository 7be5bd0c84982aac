package workspace

import (
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// The metadata that the server sets on Workspaces and LogicalClusters.
const (
	OwnerAnnotation     = "experimental.tenancy.kcp.io/owner"
	TypeAnnotation      = "internal.tenancy.kcp.io/type"
	IDAnnotation        = "internal.tenancy.kcp.io/cluster"
	ShardAnnotation     = "core.kcp.io/shard"
	ShardHashAnnotation = "internal.tenancy.kcp.io/shard"
	// LineageAnnotation pins, by id, the type and all that it extended when the workspace was admitted, bases first.
	LineageAnnotation = "internal.tenancy.kcp.io/type-ids"
	// UnavailableAnnotation names, on a LogicalCluster, the false condition of its Workspace.
	UnavailableAnnotation = "internal.tenancy.kcp.io/unavailable"
	// MadeByAdminAnnotation is on a Workspace that a member of system:masters made for another owner.
	MadeByAdminAnnotation = "internal.tenancy.kcp.io/made-by-admin"

	// RestoreAnnotation has a new workspace hidden until a snapshot has been written into it.
	RestoreAnnotation = snapshotv1alpha1.RestoreAnnotation
	// UndeleteAnnotation is on a Workspace that has come back, until its LogicalCluster has too. It says which deletion is undone.
	UndeleteAnnotation = "coppice.internal.kcp.io/undelete"

	PhaseLabel  = "tenancy.kcp.io/phase"
	RegionLabel = "region"

	Finalizer            = "core.kcp.io/logicalcluster"
	ContentFinalizer     = "core.kcp.io/logicalcluster-deletion"
	TerminatorsFinalizer = "kcp.io/has-terminators"
)

// The conditions of Workspaces and LogicalClusters.
const (
	Scheduled           = "WorkspaceScheduled"
	Initialized         = "WorkspaceInitialized"
	ContentDeleted      = "WorkspaceContentDeleted"
	Finalized           = "WorkspaceFinalized"
	BindingsInitialized = "APIBindingsInitialized"
	BindingsReconciled  = "APIBindingsReconciled"
	ManifestsApplied    = "ManifestsApplied"
)

// The initializers that the server itself stands behind.
const (
	NamespacesInitializer core.Hook = "root:universal"
	BindingsInitializer   core.Hook = "system:apibindings"
	// ManifestsInitializer only delays the phase. A workspace's admin can remove it, and gains nothing by that.
	ManifestsInitializer core.Hook = "system:manifests"
	// RestoreInitializer and UndeleteInitializer only delay the phase too: until a snapshot is in, and until the children are back.
	RestoreInitializer  core.Hook = "system:restore"
	UndeleteInitializer core.Hook = "system:undelete"
)

// IDOf returns the id of a Workspace's LogicalCluster, or "" until the Workspace has been scheduled.
func IDOf(ws *tenancy.Workspace) logicalcluster.ID {
	return logicalcluster.ID(ws.Annotations[IDAnnotation])
}

// ClustersPath lies between the address of a shard and the name of a workspace.
const ClustersPath = "/clusters/"

// URL returns the address of a workspace on its shard.
func URL(shard *core.Shard, id logicalcluster.ID) string {
	return shard.Spec.ExternalURL + ClustersPath + string(id)
}

// SetShard notes on a Workspace where its LogicalCluster is.
func SetShard(ws *tenancy.Workspace, shard string) {
	object.Annotate(ws, ShardAnnotation, shard)
	object.Annotate(ws, ShardHashAnnotation, logicalcluster.ShardHash(shard))
}
