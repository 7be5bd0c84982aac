package objects

import (
	"cmp"
	"context"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// claimIndex finds the WorkspaceObjects that would write a target, in all namespaces.
const claimIndex = "claim"

func hasClaim(obj *v1alpha1.WorkspaceObject) bool {
	return obj.Status.Target != nil && obj.Status.Target.Claimed
}

// claimKeys gives a writer that has found its workspace the keys of its target.
// One that has not could mean any target of that name.
func claimKeys(o client.Object) []string {
	obj := o.(*v1alpha1.WorkspaceObject)
	if !obj.Spec.ManagementPolicies.AllowWrites() {
		return nil
	}
	if obj.Status.Target != nil {
		return targetKeys(obj, obj.Status.Target)
	}
	manifest, err := manifestOf(obj)
	if err != nil {
		return nil
	}
	return []string{pendingKey(identityOf(manifest)), pathKey(obj, identityOf(manifest))}
}

func pendingKey(id identity) string { return "pending " + id.String() }

// pathKey holds while a workspace is replaced, and the rivals have not both found the new one.
func pathKey(obj *v1alpha1.WorkspaceObject, id identity) string {
	return host.Digest(installationKey(obj), obj.Spec.Workspace.Path, id)
}

func installationKey(obj *v1alpha1.WorkspaceObject) string {
	if ref := obj.Spec.RootShard.KubeconfigSecretRef; ref != nil {
		return obj.Namespace + " " + ref.Name + " " + ref.Key
	}
	return obj.Namespace + " " + obj.Spec.RootShard.Ref.Name
}

func targetKeys(obj *v1alpha1.WorkspaceObject, target *v1alpha1.Target) []string {
	id := recordedIdentity(target)
	keys := []string{pathKey(obj, id), host.Digest(target.ClusterUID, id)}
	if target.UID != "" { // for credentials that cannot tell the workspace
		keys = append(keys, target.UID)
	}
	return keys
}

// writers returns the cache's own copies: do not modify them.
func (r *reconciler) writers(ctx context.Context, key string) ([]v1alpha1.WorkspaceObject, error) {
	var list v1alpha1.WorkspaceObjectList
	err := r.Client.List(ctx, &list, client.MatchingFields{claimIndex: key}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// checkRivals returns a Problem if the target is another WorkspaceObject's to write.
func (p *pass) checkRivals(ctx context.Context, target *v1alpha1.Target) error {
	// The pending come first, so that none is missed as it moves from there to the other keys.
	pending := pendingKey(recordedIdentity(target))
	for _, key := range append([]string{pending}, targetKeys(p.obj, target)...) {
		rivals, err := p.writers(ctx, key)
		if err != nil {
			return hostError{err}
		}
		for i := range rivals {
			rival := &rivals[i]
			switch {
			case !p.precedes(rival, p.obj) || key == pending && !p.leadsTo(ctx, rival, target):
			case rival.Namespace == p.obj.Namespace:
				return fault.Problemf(conflictReason, "the older WorkspaceObject %s writes the same target", rival.Name)
			default:
				return fault.Problemf(conflictReason, "an older WorkspaceObject in another namespace writes the same target")
			}
		}
	}
	return nil
}

// precedes orders by age. Timestamps have whole seconds; within one, a claim that has been made stands.
func (r *reconciler) precedes(a, b *v1alpha1.WorkspaceObject) bool {
	rank := func(obj *v1alpha1.WorkspaceObject) uint64 {
		if hasClaim(obj) {
			return 0
		}
		return 1
	}
	arrival := func(obj *v1alpha1.WorkspaceObject) uint64 {
		if memo := r.memo(obj.UID); memo != nil {
			return memo.arrival
		}
		return math.MaxUint64
	}
	return a.UID != b.UID && cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
		cmp.Compare(rank(a), rank(b)), cmp.Compare(arrival(a), arrival(b))) < 0
}

// leadsTo reports whether the path of a rival that has no target yet is another name for the target's workspace.
// One that cannot reach its workspace cannot write there either, and is noticed when it can.
func (p *pass) leadsTo(ctx context.Context, rival *v1alpha1.WorkspaceObject, target *v1alpha1.Target) bool {
	ours, theirs := logicalcluster.Path(p.obj.Spec.Workspace.Path), logicalcluster.Path(rival.Spec.Workspace.Path)
	ourTop, _ := ours.Split()
	theirTop, _ := theirs.Split()
	if ourTop == theirTop && ours.Unaliased() != theirs.Unaliased() {
		return false // a workspace has one path from any ancestor
	}
	server, err := p.connections.Server(ctx, p.Client, rival.Namespace, rival.Spec.RootShard)
	if err != nil {
		return false
	}
	workspace, err := server.Workspace(theirs)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, patience/10) // their installation's outage is not ours
	defer cancel()
	cluster, err := workspace.Locate(ctx)
	return err == nil && cluster.UID == target.ClusterUID
}

// ownEvents queues a WorkspaceObject whose spec has changed, and its rivals when its claim has.
func (r *reconciler) ownEvents() handler.EventHandler {
	request := func(obj client.Object) reconcile.Request {
		return reconcile.Request{NamespacedName: client.ObjectKeyFromObject(obj)}
	}
	wakeRivals := func(ctx context.Context, changed client.Object, q queue) {
		obj := changed.(*v1alpha1.WorkspaceObject)
		for _, key := range claimKeys(obj) {
			rivals, _ := r.writers(ctx, key) // fails only at shutdown
			for i := range rivals {
				if rival := &rivals[i]; rival.UID != obj.UID && rival.Status.Target != nil {
					q.Add(request(rival))
				}
			}
		}
	}
	arrive := func(obj client.Object, q queue) {
		r.memos.LoadOrStore(obj.GetUID(), &memo{arrival: r.arrivals.Add(1)})
		q.Add(request(obj))
	}
	leave := func(ctx context.Context, obj client.Object, q queue) {
		r.memos.Delete(obj.GetUID())
		q.Add(request(obj))
		wakeRivals(ctx, obj, q)
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { arrive(e.Object, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { leave(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			old, now := e.ObjectOld.(*v1alpha1.WorkspaceObject), e.ObjectNew.(*v1alpha1.WorkspaceObject)
			if old.UID != now.UID { // replaced while the watch was down
				leave(ctx, old, q)
				arrive(now, q)
				return
			}
			lostFinalizer := slices.Contains(old.Finalizers, finalizer) && !slices.Contains(now.Finalizers, finalizer)
			if old.Generation != now.Generation || lostFinalizer {
				q.Add(request(now))
			}
			if old.Generation != now.Generation || !equality.Semantic.DeepEqual(old.Status.Target, now.Status.Target) {
				wakeRivals(ctx, old, q)
				wakeRivals(ctx, now, q)
			}
		},
	}
}
