package lifecycle

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// beginDeletion passes a Workspace's deletion on to its LogicalCluster, once no other finalizer holds it.
func (c *controller) beginDeletion(tx *kv.Tx, ws *tenancy.Workspace) error {
	lc, err := workspace.Cluster(&tx.Reader, c.deps.Clusters, workspace.IDOf(ws))
	switch {
	case err != nil:
		return err
	case !workspace.IsOwnedBy(lc, ws.UID):
		object.RemoveFinalizer(ws, workspace.Finalizer)
		return nil
	case object.Terminating(lc):
		return nil
	}
	workspace.ReportFinalizers(ws)
	if !workspace.IsReleased(ws) {
		return nil
	}
	object.AddFinalizer(ws, workspace.Finalizer)
	if err := c.deps.Retention.Begin(tx, lc, ws); err != nil {
		return err
	}
	if err := c.deps.Clusters.Store.Remove(tx, workspace.IDOf(ws), "", core.LogicalClusterName); err != nil {
		return err
	}
	return c.pullState(tx, ws)
}

func (c *controller) onWorkspaceDelete(tx *kv.Tx, parent logicalcluster.ID, ws *tenancy.Workspace) error {
	if ws.Spec.Mount != nil {
		return c.deps.Mounts.OnWorkspaceDelete(tx, parent, ws)
	}
	tx.Delete(c.scheduling.Key(string(parent), ws.Name))
	exists, err := c.stillHasCluster(tx, parent, ws)
	if exists {
		return apierrors.NewConflict(c.deps.Workspaces.Resource.GroupResource(), ws.Name,
			errors.New("its LogicalCluster still exists, and would be stranded: see the condition "+workspace.ContentDeleted))
	}
	return err
}

func (c *controller) stillHasCluster(tx *kv.Tx, parentID logicalcluster.ID, ws *tenancy.Workspace) (bool, error) {
	if c.deps.Placement.Owns(workspace.IDOf(ws)) {
		lc, err := workspace.Cluster(&tx.Reader, c.deps.Clusters, workspace.IDOf(ws))
		return workspace.IsOwnedBy(lc, ws.UID), err
	}
	// The path's key stays until the other shard has said that the cluster is gone.
	parent, err := c.deps.Clusters.Get(&tx.Reader, parentID)
	if parent == nil {
		return false, err
	}
	return workspace.HoldsPath(tx, directory.PathKey(parent.Path.Join(ws.Name)), workspace.IDOf(ws))
}

// deleteContent empties a cluster stage by stage, and then lets its LogicalCluster go. Ordinary content goes first, then what its
// controllers need, then namespaces, CRDs and bindings, and last the roles that let the owner in. See catalog.Stage.
func (c *controller) deleteContent(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	if ready, err := c.prepareDeletion(job, id); err != nil || !ready {
		return err
	}
	if finished, err := c.deleteFew(job, id); err != nil || finished {
		return err
	}
	for stage := catalog.Content; stage < catalog.Never; stage++ {
		prefixes, err := c.deps.Catalog.Prefixes(job.Reader, id, "", func(entry *catalog.Entry) bool { return c.stageOf(entry) == stage })
		if err != nil {
			return err
		}
		empty, held, err := gc.DeleteContents(job, c.deps.Objects, prefixes)
		if err != nil || (!empty && held == nil) {
			return err
		}
		if !empty {
			return c.reportRemaining(job, id, held)
		}
	}
	return job.Update(func(tx *kv.Tx) error { return c.release(job, tx, id) })
}

// prepareDeletion keeps a copy of the content. That of a workspace whose restore has failed is erased instead, after its children.
func (c *controller) prepareDeletion(job *jobs.Job, id logicalcluster.ID) (ready bool, _ error) {
	if hidden, _ := job.DB().IsHidden(string(id)); !hidden {
		return true, c.deps.Retention.Keep(job, id)
	}
	if empty, _, err := gc.DeleteContents(job, c.deps.Objects, []kv.Prefix{c.deps.Workspaces.Resource.In(id, "")}); err != nil || !empty {
		return false, err
	}
	job.LiftTimeout()
	return true, c.deps.Transfers.EraseContent(job.Reader, transfer.Seal{ID: id})
}

// deleteFew does the same for a workspace with few objects, of which none has to be waited for, in fewer transactions.
func (c *controller) deleteFew(job *jobs.Job, id logicalcluster.ID) (finished bool, _ error) {
	entries, err := c.deps.Catalog.List(job.Reader, id)
	if err != nil {
		return false, err
	}
	stages := make([][]kv.Prefix, catalog.Never)
	for _, entry := range entries {
		if entry.Stage != catalog.Never {
			stages[c.stageOf(entry)] = append(stages[c.stageOf(entry)], entry.Resource.In(id, ""))
		}
	}
	return gc.DeleteFew(job, c.deps.Objects, id, stages, func(tx *kv.Tx) error { return c.release(job, tx, id) })
}

// release lets the LogicalCluster of an empty workspace go.
func (c *controller) release(job *jobs.Job, tx *kv.Tx, id logicalcluster.ID) error {
	return c.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
		lc.Status.Conditions.MarkTrue(workspace.ContentDeleted)
		object.RemoveFinalizer(lc, workspace.ContentFinalizer)
		return job.Finish(tx)
	})
}

// stageOf keeps types until the children are gone, whose terminators need them.
func (c *controller) stageOf(entry *catalog.Entry) catalog.Stage {
	if entry.Resource == c.deps.Types.Store.Resource {
		return catalog.Support
	}
	return entry.Stage
}

func (c *controller) reportRemaining(job *jobs.Job, id logicalcluster.ID, held *gc.Remaining) error {
	reason, severity := "SomeResourcesRemain", conditions.SeverityInfo
	if held.Unreadable != "" {
		reason, severity = "ContentDeletionFailed", conditions.SeverityError
	}
	return job.Update(func(tx *kv.Tx) error {
		return c.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
			lc.Status.Conditions.MarkFalse(workspace.ContentDeleted, reason, severity, held.Message("workspace"))
			return nil
		})
	})
}

// onClusterDelete frees the path and the Workspace. The LogicalCluster is already gone from tx.
func (c *controller) onClusterDelete(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) error {
	// An empty cluster has no CRDs or bindings, and those go only when they are empty.
	content, err := c.deps.Catalog.Prefixes(&tx.Reader, id, "", nil)
	if err != nil {
		return err
	}
	if err := gc.RequireEmpty(tx, c.deps.Clusters.Store.Resource.Ref(id, "", lc.Name), content); err != nil {
		return err
	}
	if key, has := workspace.PathKeyOf(lc); has {
		if err := workspace.FreePath(tx, key, id); err != nil {
			return err
		}
	}
	c.deps.Links.Forget(tx, id, lc)
	c.deps.Content.Forget(tx, id)
	c.deps.Transfers.Forget(tx, id)
	tx.Delete(c.deleting.Key(string(id)))
	return c.editOwner(tx, id, lc, workspace.ReportClusterGone)
}
