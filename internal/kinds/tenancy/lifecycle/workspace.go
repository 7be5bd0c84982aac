package lifecycle

import (
	"cmp"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// onWorkspaceWrite runs inside each write of a Workspace, so that the answer to a create already has its LogicalCluster.
func (c *controller) onWorkspaceWrite(tx *kv.Tx, parent logicalcluster.ID, old, ws *tenancy.Workspace) error {
	switch {
	case ws.Spec.Mount != nil:
		return c.deps.Mounts.OnWorkspaceWrite(tx, parent, ws)
	case !c.deps.Placement.Owns(workspace.IDOf(ws)):
		c.deps.Links.OnWorkspaceWrite(tx, parent, old, ws)
		return nil
	case object.Terminating(ws):
		return c.beginDeletion(tx, ws)
	case workspace.IDOf(ws) != "":
		return c.passOnAvailability(tx, old, ws)
	}
	blocked, err := c.schedule(tx, parent, ws)
	if err != nil || blocked == "" {
		return err
	}
	workspace.ReportUnscheduled(ws, "Unschedulable", conditions.SeverityError, "No shard can take the workspace: "+blocked)
	if old == nil {
		c.scheduling.Add(tx, string(parent), ws.Name)
	}
	return nil
}

// retryScheduling waits for whatever kept a Workspace from being scheduled.
func (c *controller) retryScheduling(job *jobs.Job) error {
	parent, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	if err := job.Update(func(tx *kv.Tx) error { return c.deps.Workspaces.Refresh(tx, parent, "", name) }); err != nil {
		return err
	}
	ws, err := c.deps.Workspaces.Get(job.Reader, parent, "", name)
	if err != nil || ws == nil || workspace.IDOf(ws) != "" || object.Terminating(ws) {
		return err
	}
	job.WaitFor(c.deps.Shards.Store.Resource.In(logicalcluster.Root, ""), c.deps.Workspaces.Key(parent, "", name))
	for _, id := range workspacetype.Pinned(ws.Annotations) {
		job.WaitFor(c.deps.Types.Key(id))
	}
	own, err := c.deps.Shards.Own(job.Reader)
	if err == nil && (!c.deps.Peers.Alone() || own.Spec.ResourceLimits != nil) {
		job.RetryAfter(jobs.PollEvery) // what it waits for may be on another shard, or be room, which no key stands for
	}
	return err
}

// schedule gives a Workspace its LogicalCluster, or says what stands in the way.
func (c *controller) schedule(tx *kv.Tx, parentID logicalcluster.ID, ws *tenancy.Workspace) (blocked string, err error) {
	shard, blocked, err := c.deps.Shards.Place(tx, ws)
	if shard == nil {
		return blocked, err
	}
	parent, err := c.deps.Clusters.Get(&tx.Reader, parentID)
	if err != nil {
		return "", err
	}
	if parent == nil || parent.Phase == core.PhaseDeleting {
		return "its parent is being deleted", nil
	}
	id := cmp.Or(logicalcluster.ID(ws.Spec.Cluster), logicalcluster.NewID(shard.Name))
	here := c.deps.Placement.Owns(id)
	if here {
		blocked, err := c.deps.Creator.CreateFor(tx, id, workspace.ReferenceTo(parentID, ws), workspace.TemplateOf(parent, ws))
		if err != nil || blocked != "" {
			return blocked, err
		}
	}

	ws.Spec.Cluster = string(id)
	object.AddFinalizer(ws, workspace.Finalizer)
	object.Annotate(ws, workspace.IDAnnotation, string(id))
	workspace.SetShard(ws, shard.Name)
	if region, has := shard.Labels[workspace.RegionLabel]; has {
		object.Label(ws, workspace.RegionLabel, region)
	}
	if !here {
		return "", c.deps.Links.Start(tx, parent, ws)
	}
	ws.Status.Conditions.MarkTrue(workspace.Scheduled)
	return "", c.pullState(tx, ws)
}

// passOnAvailability takes a LogicalCluster out of service, or back into it, with its Workspace.
func (c *controller) passOnAvailability(tx *kv.Tx, old, ws *tenancy.Workspace) error {
	cause := workspace.UnavailableReason(ws)
	if old == nil || cause == workspace.UnavailableReason(old) {
		return nil
	}
	err := c.deps.Clusters.Edit(tx, workspace.IDOf(ws), func(lc *core.LogicalCluster) error {
		workspace.SetUnavailable(lc, cause)
		return nil
	})
	if err != nil {
		return err
	}
	return c.pullState(tx, ws)
}

// pullState mirrors the LogicalCluster as this transaction has left it.
func (c *controller) pullState(tx *kv.Tx, ws *tenancy.Workspace) error {
	lc, err := workspace.Cluster(&tx.Reader, c.deps.Clusters, workspace.IDOf(ws))
	if lc != nil {
		workspace.Mirror(ws, lc)
	}
	return err
}
