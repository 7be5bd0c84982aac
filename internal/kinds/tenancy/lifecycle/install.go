package lifecycle

import (
	"context"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/crossshard"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/initialcontent"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/mount"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/retention"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the hooks of the two kinds are given.
type Deps struct {
	Registry   *kinds.Registry
	Objects    *object.Store
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Placement  placement.Placement
	Clusters   *directory.Directory
	Catalog    *catalog.Catalog
	Workspaces *object.TypedStore[tenancy.Workspace]
	Types      *workspacetype.Types
	Shards     *scheduling.Shards
	Links      *crossshard.Links
	Content    *initialcontent.Populator
	Creator    *Creator
	Tenants    *Tenants
	Mounts     *mount.Mounts
	Transfers  *transfer.Transfers
	Retention  *retention.Retention
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
}

// controller has the storage hooks of the two kinds, and the jobs that they add.
type controller struct {
	deps Deps

	scheduling, deleting jobs.Kind
}

// Install serves LogicalClusters, and sets the hooks of both kinds. Workspaces are served by a binding.
func Install(deps Deps) error {
	c := &controller{deps: deps}
	c.scheduling = deps.Jobs.Register("schedule", c.retryScheduling)
	c.deleting = deps.Jobs.Register("workspace", c.deleteContent)

	workspaces := &workspaceAdmission{clusters: deps.Clusters, types: deps.Types, granted: deps.Granted}
	kinds.SetAdmissionHooks(deps.Registry, deps.Workspaces, admissionchain.Hooks[tenancy.Workspace]{
		Mutate:     workspaces.completeWorkspace,
		Validate:   admissionchain.All(deps.Mounts.AdmitWorkspace, workspaces.admitWorkspace),
		Finalizers: []string{workspace.Finalizer},
		Replaced: append([]string{
			workspace.OwnerAnnotation, directory.RequiredGroupsAnnotation, workspace.PhaseLabel,
		}, placementAnnotations...),
	})
	kinds.SetStorageHooks(deps.Registry, deps.Workspaces, object.Hooks[tenancy.Workspace]{
		OnWrite: c.onWorkspaceWrite, OnDelete: c.onWorkspaceDelete,
	})

	kinds.SetAdmissionHooks(deps.Registry, deps.Clusters.Store, admissionchain.Hooks[core.LogicalCluster]{
		Mutate: keepStructure, Validate: admitCluster,
		Writable:   append([]string{directory.RequiredGroupsAnnotation}, workspace.InactiveAnnotations...),
		Finalizers: []string{workspace.ContentFinalizer, workspace.TerminatorsFinalizer},
	})
	kinds.SetStorageHooks(deps.Registry, deps.Clusters.Store, object.Hooks[core.LogicalCluster]{
		GracefulDelete: true, OnWrite: c.onClusterWrite, OnDelete: c.onClusterDelete,
	})
	return deps.Registry.ServeGenerated(directory.Resource, catalog.Never)
}
