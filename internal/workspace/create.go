package workspace

import (
	"cmp"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

// idOf returns "" until the Workspace has been scheduled.
func idOf(ws *tenancy.Workspace) logical.ID { return logical.ID(ws.Annotations[idAnnotation]) }

func (t *Tree) onWorkspaceWrite(tx *store.Tx, parent logical.ID, old, ws *tenancy.Workspace) error {
	switch {
	case object.Terminating(ws):
		return t.beginDeletion(tx, ws)
	case idOf(ws) != "":
		return t.passOnAvailability(tx, old, ws)
	}
	obstacle, err := t.schedule(tx, parent, ws)
	if err != nil || obstacle == "" {
		return err
	}
	ws.Status.Phase = core.PhaseScheduling
	object.Label(ws, phaseLabel, string(ws.Status.Phase))
	ws.Status.Conditions.MarkFalse(scheduled, "Unschedulable", conditions.SeverityError, "No shard can take the workspace: "+obstacle)
	if old == nil {
		t.scheduling.Add(tx, string(parent), ws.Name)
	}
	return nil
}

// retryScheduling waits for whatever kept a Workspace from being scheduled.
func (t *Tree) retryScheduling(job *work.Job) error {
	parent, name := logical.ID(job.Args[0]), job.Args[1]
	if err := job.Update(func(tx *store.Tx) error { return t.workspaces.Refresh(tx, parent, "", name) }); err != nil {
		return err
	}
	ws, err := t.workspaces.Get(job.Reader, parent, "", name)
	if err != nil || ws == nil || idOf(ws) != "" || object.Terminating(ws) {
		return err
	}
	job.WaitFor(t.shardKey(), t.workspaces.Key(parent, "", name))
	for _, id := range pinnedTypes(ws.Annotations) {
		job.WaitFor(t.types.Key(id.cluster, "", id.name))
	}
	return nil
}

// schedule gives a Workspace its LogicalCluster, or says what stands in the way.
func (t *Tree) schedule(tx *store.Tx, parentID logical.ID, ws *tenancy.Workspace) (obstacle string, err error) {
	shard, err := t.Shard(&tx.Reader)
	if err != nil {
		return "", err
	}
	if obstacle, err := unfit(shard, ws.Spec.Location); err != nil || obstacle != "" {
		return obstacle, err
	}
	parent, err := t.clusters.Get(&tx.Reader, parentID)
	if err != nil {
		return "", err
	}
	if parent == nil || parent.Phase == core.PhaseDeleting {
		return "its parent is being deleted", nil
	}
	types, err := t.loadPinned(tx.Unguarded(), pinnedTypes(ws.Annotations))
	if missing, ok := errors.AsType[typeError](err); ok {
		return missing.Error(), nil
	} else if err != nil {
		return "", err
	}
	owner, err := decodeOwner(ws.Annotations)
	if err != nil {
		return "", err
	}

	id := cmp.Or(logical.ID(ws.Spec.Cluster), logical.NewID(shard.Name))
	if taken, err := tx.Get(t.clusters.Key(id)); err != nil {
		return "", err
	} else if taken != nil {
		return "", apierrors.NewConflict(t.workspaces.Resource.GroupResource(), ws.Name, fmt.Errorf("the id %s is in use", id))
	}
	lc := t.newLogicalCluster(parent.Path.Join(ws.Name), types, owner)
	lc.Spec.Owner = &core.LogicalClusterOwner{
		APIVersion: tenancy.SchemeGroupVersion.String(), Resource: t.workspaces.Resource.Name, Name: ws.Name, Cluster: string(parentID), UID: ws.UID,
	}
	if groups, required := ws.Annotations[cluster.RequiredGroupsAnnotation]; required {
		object.Annotate(lc, cluster.RequiredGroupsAnnotation, groups)
	}
	if err := t.create(tx, id, lc); err != nil {
		return "", err
	}

	ws.Spec.Cluster = string(id)
	object.AddFinalizer(ws, workspaceFinalizer)
	object.Annotate(ws, idAnnotation, string(id))
	object.Annotate(ws, shardAnnotation, shard.Name)
	object.Annotate(ws, shardHashAnnotation, logical.ShardHash(shard.Name))
	if region, has := shard.Labels[regionLabel]; has {
		object.Label(ws, regionLabel, region)
	}
	ws.Status.Conditions.MarkTrue(scheduled)
	return "", t.pullState(tx, ws)
}

func (t *Tree) newLogicalCluster(path logical.Path, types lineage, owner *core.UserInfo) *core.LogicalCluster {
	lc := &core.LogicalCluster{
		ObjectMeta: metav1.ObjectMeta{Name: core.LogicalClusterName, Annotations: map[string]string{
			core.PathAnnotation: string(path), typeAnnotation: types.own().String(),
			lineageAnnotation: types.pinned(), shardAnnotation: t.options.ShardName,
		}},
		Spec: core.LogicalClusterSpec{CreatedBy: owner},
	}
	lc.Spec.Initializers, lc.Spec.Terminators = types.hooks()
	if owner != nil {
		object.Annotate(lc, ownerAnnotation, encodeOwner(owner))
	}
	return lc
}

// create writes a LogicalCluster with its admin and as much of its content as
// one transaction may hold. A job, run before the request returns, adds the rest.
func (t *Tree) create(tx *store.Tx, id logical.ID, lc *core.LogicalCluster) error {
	if err := t.clusters.Table.Put(tx, id, lc); err != nil {
		return err
	}
	if owner := lc.Spec.CreatedBy; owner != nil && t.options.GrantAdmin != nil {
		if err := t.options.GrantAdmin(tx, id, asUser(owner)); err != nil {
			return err
		}
	}
	left, err := t.furnish(tx, id)
	if err == nil && !left.done() {
		t.furnishing.AddAndRun(tx, string(id))
	}
	return err
}
