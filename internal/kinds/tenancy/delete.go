package tenancy

import (
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// beginDeletion passes a Workspace's deletion on to its LogicalCluster, once no other finalizer holds it.
func (t *Tree) beginDeletion(tx *kv.Tx, ws *tenancy.Workspace) error {
	lc, err := t.logicalCluster(&tx.Reader, idOf(ws))
	switch {
	case err != nil:
		return err
	case !isOwnedBy(lc, ws.UID):
		object.RemoveFinalizer(ws, workspaceFinalizer)
		return nil
	case object.Terminating(lc):
		return nil
	}
	if !letGo(ws) {
		return nil
	}
	object.AddFinalizer(ws, workspaceFinalizer)
	if err := t.clusters.Store.Remove(tx, idOf(ws), "", core.LogicalClusterName); err != nil {
		return err
	}
	return t.pullState(tx, ws)
}

func otherFinalizers(ws *tenancy.Workspace) []string {
	return slices.DeleteFunc(slices.Clone(ws.Finalizers), func(f string) bool { return f == workspaceFinalizer })
}

// letGo reports whether no other finalizer holds a Workspace that is being deleted, and has it say so.
func letGo(ws *tenancy.Workspace) bool {
	if others := otherFinalizers(ws); len(others) > 0 {
		reportFinalizers(&ws.Status.Conditions, "Workspace", others)
		return false
	}
	ws.Status.Conditions = slices.DeleteFunc(ws.Status.Conditions, func(c conditions.Condition) bool { return c.Type == finalized })
	return true
}

func reportFinalizers(status *conditions.Conditions, kind string, finalizers []string) {
	status.MarkFalse(finalized, "SomeFinalizersRemain", conditions.SeverityInfo,
		"The "+kind+" has finalizers remaining: "+strings.Join(finalizers, ", "))
}

func isOwnedBy(lc *core.LogicalCluster, workspace types.UID) bool {
	return lc != nil && lc.Spec.Owner != nil && lc.Spec.Owner.UID == workspace
}

func (t *Tree) onWorkspaceDelete(tx *kv.Tx, parent logicalcluster.ID, ws *tenancy.Workspace) error {
	tx.Delete(t.scheduling.Key(string(parent), ws.Name))
	exists, err := t.stillHasCluster(tx, parent, ws)
	if exists {
		return apierrors.NewConflict(t.workspaces.Resource.GroupResource(), ws.Name,
			errors.New("its LogicalCluster still exists, and would be stranded: see the condition "+contentDeleted))
	}
	return err
}

func (t *Tree) stillHasCluster(tx *kv.Tx, parentID logicalcluster.ID, ws *tenancy.Workspace) (bool, error) {
	if t.env.Placement.Owns(idOf(ws)) {
		lc, err := t.logicalCluster(&tx.Reader, idOf(ws))
		return isOwnedBy(lc, ws.UID), err
	}
	// The path's key stays until the other shard has said that the cluster is gone.
	parent, err := t.clusters.Get(&tx.Reader, parentID)
	if parent == nil {
		return false, err
	}
	return holdsPath(tx, directory.PathKey(parent.Path.Join(ws.Name)), idOf(ws))
}

// deleteContent empties a cluster stage by stage, and then lets its LogicalCluster go.
func (t *Tree) deleteContent(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	for stage := catalog.Content; stage < catalog.Never; stage++ {
		prefixes, err := t.env.Catalog.Prefixes(job.Reader, id, "", func(entry *catalog.Entry) bool { return t.stageOf(entry) == stage })
		if err != nil {
			return err
		}
		empty, held, err := gc.DeleteContents(job, t.env.Objects, prefixes)
		if err != nil || (!empty && held == nil) {
			return err
		}
		if !empty {
			return t.reportContent(job, id, func(_ *kv.Tx, lc *core.LogicalCluster) error {
				reason, severity := "SomeResourcesRemain", conditions.SeverityInfo
				if held.Unreadable != "" {
					reason, severity = "ContentDeletionFailed", conditions.SeverityError
				}
				lc.Status.Conditions.MarkFalse(contentDeleted, reason, severity, held.Message("workspace"))
				return nil
			})
		}
	}
	return t.reportContent(job, id, func(tx *kv.Tx, lc *core.LogicalCluster) error {
		lc.Status.Conditions.MarkTrue(contentDeleted)
		object.RemoveFinalizer(lc, contentFinalizer)
		return job.Finish(tx)
	})
}

// stageOf keeps types until the children are gone, whose terminators need them.
func (t *Tree) stageOf(entry *catalog.Entry) catalog.Stage {
	if entry.Resource == t.types.Resource {
		return catalog.Support
	}
	return entry.Stage
}

func (t *Tree) reportContent(job *jobs.Job, id logicalcluster.ID, change func(*kv.Tx, *core.LogicalCluster) error) error {
	return job.Update(func(tx *kv.Tx) error {
		return t.clusters.Edit(tx, id, func(lc *core.LogicalCluster) error { return change(tx, lc) })
	})
}

// onClusterDelete frees the path and the Workspace. The LogicalCluster is already gone from tx.
func (t *Tree) onClusterDelete(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) error {
	// An empty cluster has no CRDs or bindings, and those go only when they are empty.
	content, err := t.env.Catalog.Prefixes(&tx.Reader, id, "", nil)
	if err != nil {
		return err
	}
	if err := gc.RequireEmpty(tx, t.clusters.Store.Resource.Ref(id, "", lc.Name), content); err != nil {
		return err
	}
	if key, has := pathKeyOf(lc); has {
		if err := freePath(tx, key, id); err != nil {
			return err
		}
	}
	if t.isLinked(lc) {
		tx.Delete(linkKey(id, lc.Spec.Owner))
	}
	for _, kind := range []jobs.Kind{t.furnishing, t.maintaining, t.deleting} {
		tx.Delete(kind.Key(string(id)))
	}
	return t.editOwner(tx, id, lc, outlive)
}
