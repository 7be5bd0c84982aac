package objects

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/remote"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// finalize releases the WorkspaceObject once its target is gone, or is to be left.
func (p *pass) finalize(ctx context.Context) (settled bool, err error) {
	if !controllerutil.ContainsFinalizer(p.obj, finalizer) {
		return true, nil
	}
	if mustDelete(p.obj) {
		bounded, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		err = p.deleteTarget(bounded)
	}
	if failure, ok := errors.AsType[hostError](err); ok {
		return false, failure.error
	}
	switch reason := fault.ReasonOf(err, deletionFailed); {
	case errors.Is(err, remote.ErrGone), reason == conflictReason:
		p.report.Event("TargetLeft", "The target was not deleted, because "+err.Error())
	case reason == targetTerminating:
		return p.fail(reason, err), p.save(ctx)
	case err != nil:
		return p.fail(deletionFailed, err), p.save(ctx)
	}
	return true, host.SetFinalizer(ctx, p.Client, p.obj, finalizer, false)
}

// deleteTarget returns nil once the recorded target is known to be gone.
func (p *pass) deleteTarget(ctx context.Context) error {
	target := p.obj.Status.Target
	server, err := p.connections.ServerForCleanup(ctx, p.reader, p.Live, p.obj.Namespace, p.obj.Spec.RootShard)
	if err != nil {
		return err
	}
	if err := p.checkRivals(ctx, target); err != nil {
		return err
	}
	at := place{identity: recordedIdentity(target)}
	if at.workspace, err = server.Workspace(logicalcluster.Path(p.obj.Spec.Workspace.Path)); err != nil {
		return err
	}
	at.cluster, err = p.locate(ctx, at.workspace)
	if awaited, ok := errors.AsType[*remote.Awaited](err); ok && awaited.Empty() {
		return nil
	} else if err != nil || target.UID == "" && at.cluster.UID != target.ClusterUID {
		return err
	}
	at.resource, err = at.workspace.DiscoverAnyVersion(ctx, schema.FromAPIVersionAndKind(target.APIVersion, target.Kind))
	if errors.Is(err, remote.ErrNotServed) {
		return nil
	} else if err != nil {
		return err
	}
	live, err := p.read(ctx, at)
	if err != nil || live == nil || target.UID != "" && target.UID != string(live.GetUID()) {
		return err
	}
	if !hasCreated(p.obj, live) && !adopts(p.obj) {
		return nil
	}
	if live.GetDeletionTimestamp() != nil {
		return terminating(at.identity, live)
	}

	// After a crash that followed the create, the UID has yet to be recorded.
	target.UID = string(live.GetUID())
	if err := p.save(ctx); err != nil {
		return hostError{err}
	}
	// The policies of this moment count, and the cache's copy may be older.
	present := host.Metadata(host.WorkspaceObjects)
	if err := p.Live.Get(ctx, client.ObjectKeyFromObject(p.obj), present); err != nil {
		return hostError{err}
	} else if present.Generation != p.obj.Generation || present.UID != p.obj.UID {
		return fault.Problemf(targetTerminating, "the WorkspaceObject has just changed")
	}
	err = at.client().Delete(ctx, at.name, metav1.DeleteOptions{
		Preconditions: metav1.NewUIDPreconditions(target.UID), PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err != nil && !remote.IsAbsent(err) {
		return redact(at.GroupKind, err)
	}
	if after, err := p.read(ctx, at); err == nil && (after == nil || after.GetUID() != live.GetUID()) {
		return nil
	}
	return terminating(at.identity, live) // if that read has failed, the deletion's event brings another
}
