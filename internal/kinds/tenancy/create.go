package tenancy

import (
	"cmp"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// idOf returns "" until the Workspace has been scheduled.
func idOf(ws *tenancy.Workspace) logicalcluster.ID {
	return logicalcluster.ID(ws.Annotations[idAnnotation])
}

func (t *Tree) onWorkspaceWrite(tx *kv.Tx, parent logicalcluster.ID, old, ws *tenancy.Workspace) error {
	switch {
	case !t.env.Placement.Owns(idOf(ws)):
		t.onLinkedWrite(tx, parent, old, ws)
		return nil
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
func (t *Tree) retryScheduling(job *jobs.Job) error {
	parent, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	if err := job.Update(func(tx *kv.Tx) error { return t.workspaces.Refresh(tx, parent, "", name) }); err != nil {
		return err
	}
	ws, err := t.workspaces.Get(job.Reader, parent, "", name)
	if err != nil || ws == nil || idOf(ws) != "" || object.Terminating(ws) {
		return err
	}
	t.await(job, t.shards.Resource.In(logicalcluster.Root, ""), t.workspaces.Key(parent, "", name))
	for _, id := range pinnedTypes(ws.Annotations) {
		job.WaitFor(t.types.Key(id.cluster, "", id.name))
	}
	return nil
}

// schedule gives a Workspace its LogicalCluster, or says what stands in the way.
func (t *Tree) schedule(tx *kv.Tx, parentID logicalcluster.ID, ws *tenancy.Workspace) (obstacle string, err error) {
	shard, obstacle, err := t.place(tx, ws)
	if shard == nil {
		return obstacle, err
	}
	parent, err := t.clusters.Get(&tx.Reader, parentID)
	if err != nil {
		return "", err
	}
	if parent == nil || parent.Phase == core.PhaseDeleting {
		return "its parent is being deleted", nil
	}
	id := cmp.Or(logicalcluster.ID(ws.Spec.Cluster), logicalcluster.NewID(shard.Name))
	here := t.env.Placement.Owns(id)
	if here {
		if obstacle, err := t.createFor(tx, id, ownerOf(parentID, ws), blueprintOf(parent, ws)); err != nil || obstacle != "" {
			return obstacle, err
		}
	}

	ws.Spec.Cluster = string(id)
	object.AddFinalizer(ws, workspaceFinalizer)
	object.Annotate(ws, idAnnotation, string(id))
	object.Annotate(ws, shardAnnotation, shard.Name)
	object.Annotate(ws, shardHashAnnotation, logicalcluster.ShardHash(shard.Name))
	if region, has := shard.Labels[regionLabel]; has {
		object.Label(ws, regionLabel, region)
	}
	if !here {
		return "", t.startLink(tx, parent, ws)
	}
	ws.Status.Conditions.MarkTrue(scheduled)
	return "", t.pullState(tx, ws)
}

// blueprint is what a Workspace says of the LogicalCluster that it wants.
type blueprint struct {
	Path logicalcluster.Path `json:"path"`
	// Annotations are the Workspace's lineage, owner and required groups, and whether an admin made it.
	Annotations map[string]string `json:"annotations"`
	// Tenant is the parent's.
	Tenant logicalcluster.ID `json:"tenant,omitempty"`
}

func blueprintOf(parent *directory.Info, ws *tenancy.Workspace) blueprint {
	var kept metav1.ObjectMeta
	object.KeepAnnotations(ws, &kept, lineageAnnotation, ownerAnnotation, directory.RequiredGroupsAnnotation, madeByAdminAnnotation)
	return blueprint{parent.Path.Join(ws.Name), kept.Annotations, parent.Tenant}
}

func ownerOf(parent logicalcluster.ID, ws *tenancy.Workspace) core.LogicalClusterOwner {
	return core.LogicalClusterOwner{
		APIVersion: tenancy.SchemeGroupVersion.String(), Resource: "workspaces", Name: ws.Name, Cluster: string(parent), UID: ws.UID,
	}
}

// createFor makes a Workspace's LogicalCluster on this shard, or says what stands in the way.
func (t *Tree) createFor(tx *kv.Tx, id logicalcluster.ID, owner core.LogicalClusterOwner, plan blueprint) (obstacle string, err error) {
	types, err := t.loadPinned(tx.WithoutPreconditions(), pinnedTypes(plan.Annotations))
	if missing, ok := errors.AsType[typeError](err); ok {
		return missing.Error(), nil
	} else if err != nil {
		return "", err
	}
	creator, err := decodeOwner(plan.Annotations)
	if err != nil {
		return "", err
	}
	if taken, err := tx.Get(t.clusters.Key(id)); err != nil {
		return "", err
	} else if taken != nil {
		return "", apierrors.NewConflict(t.workspaces.Resource.GroupResource(), owner.Name, fmt.Errorf("the id %s is in use", id))
	}
	for _, found := range types {
		if err := t.env.Copies.Keep(&tx.Reader, directory.ReplicationSet(found.home.ID), found.id().unit()); err != nil {
			return "", err
		}
	}
	lc := t.newLogicalCluster(plan.Path, types, creator)
	lc.Spec.Owner = &owner
	if groups, required := plan.Annotations[directory.RequiredGroupsAnnotation]; required {
		object.Annotate(lc, directory.RequiredGroupsAnnotation, groups)
	}
	if plan.Annotations[madeByAdminAnnotation] != "" {
		object.Annotate(lc, directory.TenantAnnotation, "true")
	}
	inherit(lc, plan.Tenant)
	return "", t.create(tx, id, lc)
}

func (t *Tree) newLogicalCluster(path logicalcluster.Path, types lineage, owner *core.UserInfo) *core.LogicalCluster {
	lc := &core.LogicalCluster{
		ObjectMeta: metav1.ObjectMeta{Name: core.LogicalClusterName, Annotations: map[string]string{
			core.PathAnnotation: string(path), typeAnnotation: types.own().String(),
			lineageAnnotation: types.pinned(), shardAnnotation: t.env.Peers.Self.Name,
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
func (t *Tree) create(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) error {
	if err := t.Manifests.expect(tx, id, lc); err != nil {
		return err
	}
	if err := t.clusters.Store.Put(tx, id, lc); err != nil {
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
