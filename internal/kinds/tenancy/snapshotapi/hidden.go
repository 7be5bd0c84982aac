package snapshotapi

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Hide prepares a LogicalCluster that tx creates for a snapshot. Its job deletes the workspace unless batches keep coming.
func (a *API) Hide(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) {
	transfer.Seal{ID: id}.Put(tx)
	lc.Spec.Initializers = append(slices.Clip(lc.Spec.Initializers), workspace.RestoreInitializer)
	a.restoring.Add(tx, string(id))
}

// requireHidden is a precondition of each write of a batch.
func requireHidden(tx *kv.Tx, id logicalcluster.ID) error {
	err := transfer.Seal{ID: id}.Require(tx)
	if errors.Is(err, transfer.ErrSealBroken) {
		return apierrors.NewConflict(directory.Resource.GroupResource(), core.LogicalClusterName,
			errors.New("the workspace is not being restored: only a new one with the annotation "+snapshotv1alpha1.RestoreAnnotation+" is"))
	}
	return err
}

func (a *API) renewLease(call apiserver.Call) error {
	_, err := kv.Update(call.Reader, func(tx *kv.Tx) error {
		a.restoring.Add(tx, string(call.Cluster))
		return requireHidden(tx, call.Cluster)
	})
	return err
}

// unhide shows watches all of the workspace at once, and lets its initializers and the garbage collector begin.
func (a *API) unhide(tx *kv.Tx, id logicalcluster.ID) error {
	tx.Delete(kv.Hidden.Key(string(id)))
	tx.Delete(a.restoring.Key(string(id)))
	return errors.Join(a.deps.Collector.Revisit(tx, id), a.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
		if object.Terminating(lc) {
			return apierrors.NewConflict(directory.Resource.GroupResource(), lc.Name, errors.New("the workspace is being deleted"))
		}
		lc.Spec.Initializers = slices.DeleteFunc(slices.Clone(lc.Spec.Initializers), func(hook core.Hook) bool {
			return hook == workspace.RestoreInitializer
		})
		workspace.RemoveInitializer(lc, workspace.RestoreInitializer)
		return nil
	}))
}

var abandonMethod = rpc.Method[core.LogicalClusterOwner, struct{}]{Name: "abandon-restore"}

func (a *API) awaitRestore(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	lc, err := workspace.Cluster(job.Reader, a.deps.Clusters, id)
	if hidden, _ := job.DB().IsHidden(string(id)); err != nil || lc == nil || !hidden || object.Terminating(lc) {
		return err
	}
	if young, err := job.Age(snapshotv1alpha1.Lease); err != nil || young {
		job.WaitFor(kv.Hidden.Key(string(id)))
		return err
	}
	klog.InfoS("Deleting a workspace whose restore has been abandoned", "cluster", id)
	return job.RetryIfShardDown(a.deps.Placement.Ask(job.Context(), logicalcluster.ID(lc.Spec.Owner.Cluster),
		func(shard string) (err error) {
			if shard == a.deps.Peers.Self.Name {
				_, err = a.answerAbandon(job.Context(), a.deps.Peers.Self, *lc.Spec.Owner)
			} else {
				_, err = abandonMethod.Call(job.Context(), a.deps.Peers, shard, *lc.Spec.Owner)
			}
			return err
		}))
}

// answerAbandon spares a workspace whose restore has finished after all.
func (a *API) answerAbandon(ctx context.Context, _ joinfile.ID, owner core.LogicalClusterOwner) (struct{}, error) {
	parent := logicalcluster.ID(owner.Cluster)
	_, err := a.deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error {
		ws, err := a.deps.Workspaces.Get(&tx.Reader, parent, "", owner.Name)
		if err != nil || ws == nil || ws.UID != owner.UID || !slices.Contains(ws.Status.Initializers, workspace.RestoreInitializer) {
			return err
		}
		return a.deps.Workspaces.Remove(tx, parent, "", owner.Name)
	})
	return struct{}{}, err
}
