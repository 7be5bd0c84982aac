package members

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/coppice-dev/coppice/internal/app/operator/authority"
	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/remote"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// rootShardCondition says whether a Shard or FrontProxy has found its installation.
const rootShardCondition = "RootShard"

type reconciler struct {
	kind schema.GroupVersionKind
	host.Controller
	connections *remote.Connections
	image       Image
}

// Image is that of the pods whose object names no other.
type Image struct {
	Name       string
	PullPolicy corev1.PullPolicy
}

// Add starts the controller of one of the three kinds with the manager.
func Add(mgr manager.Manager, kind schema.GroupVersionKind, connections *remote.Connections, image Image) error {
	r := &reconciler{kind, host.NewController(mgr), connections, image}
	b := builder.ControllerManagedBy(mgr).Named(strings.ToLower(kind.Kind)).
		For(host.Metadata(kind), builder.OnlyMetadata, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4})
	b = r.Dependencies.Watch(b, host.RootShards, host.Shards)
	return r.Dependencies.Watch(b, host.Secrets, host.ConfigMaps, host.Services, host.Deployments,
		host.StatefulSets, host.DisruptionBudgets).Complete(r)
}

// Reconcile makes what one shard or proxy needs to run.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	c := r.Dependencies.Track(request, r.Client)
	empty, err := c.Scheme().New(r.kind)
	if err != nil {
		return reconcile.Result{}, err
	}
	obj := empty.(client.Object)
	if err := r.Client.Get(ctx, request.NamespacedName, obj); err != nil {
		r.Backoff.Forget(request)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	m := describe(obj)
	if obj.GetDeletionTimestamp() == nil && m.finalizer != "" {
		if err := host.SetFinalizer(ctx, c, obj, m.finalizer, true); err != nil {
			return host.Result(reconcile.Result{}, err)
		}
	}
	before := obj.DeepCopyObject()
	report := r.Report(obj, &m.status.Progress)

	var due time.Time
	if obj.GetDeletionTimestamp() == nil {
		due, err = r.provide(ctx, c, m, report)
	} else if err = r.dismiss(ctx, c, m, report); err == nil && m.finalizer != "" {
		return host.Result(reconcile.Result{}, host.SetFinalizer(ctx, c, obj, m.finalizer, false))
	}
	if apierrors.IsConflict(err) {
		return host.Soon, nil
	}
	var result reconcile.Result
	if !due.IsZero() {
		result.RequeueAfter = authority.Recheck(due)
	}
	if err != nil {
		report.Warn(v1alpha1.Ready, fault.ReasonOf(err, "ReconcileFailed"), err.Error())
		result.RequeueAfter = r.Backoff.When(request)
	} else {
		r.Backoff.Forget(request)
	}
	if equality.Semantic.DeepEqual(before, obj) {
		return result, nil
	}
	return host.Result(result, c.Status().Update(ctx, obj))
}

// provide returns when the first certificate is due. A workload that runs is left as it is while its object has a problem.
func (r *reconciler) provide(ctx context.Context, c client.Client, m *server, report host.Report) (due time.Time, err error) {
	existing := m.emptyWorkload()
	found, err := host.ReadOwned(ctx, c, m.obj, m.name, existing)
	if err != nil || !found {
		existing = nil
	}
	ignored := m.ignoredFields(existing)
	if err == nil {
		due, err = r.write(ctx, c, m, report, &existing, &ignored)
	}
	report.Ignored(ignored)

	state := rolloutOf(existing)
	m.status.Phase = "Provisioning"
	if state.available() {
		m.status.Phase = "Running"
		report.True(v1alpha1.Available, "ReplicasUp")
	} else {
		report.False(v1alpha1.Available, state.reason(), state.String())
	}
	switch {
	case err != nil:
	case state.available() && state.current:
		report.True(v1alpha1.Ready, "ReplicasUp")
	default:
		report.False(v1alpha1.Ready, state.reason(), state.String())
	}
	return due, err
}

// write replaces the workload with the one that it has written.
func (r *reconciler) write(
	ctx context.Context, c client.Client, m *server, report host.Report, workload *client.Object, ignored *host.Fields,
) (due time.Time, err error) {
	root, authorities, err := installationOf(ctx, c, m, report, ignored)
	if err != nil {
		return due, err
	}
	at := m.address(root)
	due, err = writeJoinSecret(ctx, c, m, root, at, authorities)
	if err == nil && root == m.obj {
		var ownDue time.Time
		if ownDue, err = writeOperatorSecrets(ctx, c, root, authorities); ownDue.Before(due) {
			due = ownDue
		}
	}
	var shards []v1alpha1.Shard
	if err == nil && m.shard != nil {
		err = ensureKey(ctx, c, m, *workload)
	} else if err == nil {
		shards, err = shardsOf(ctx, c, root)
	}
	if err != nil {
		return due, err
	}
	command, err := commandOf(m, root, shards)
	if err != nil {
		return due, err
	}
	digest, err := mountedDigest(ctx, c, m, command.files)
	if err != nil {
		return due, err
	}
	service := renderService(m, at.servicePort)
	if _, err := host.ReadOwned(ctx, c, m.obj, m.name, &corev1.Service{}); err != nil {
		return due, err
	}
	rendered := renderWorkload(m, renderPod(m, command, r.image, digest), *workload)
	errService, errWorkload := host.Apply(ctx, c, m.obj, service), host.Apply(ctx, c, m.obj, rendered)
	if errWorkload == nil {
		*workload = rendered
	}
	if err := cmp.Or(errService, errWorkload); err != nil {
		return due, err
	}
	if set, ok := rendered.(*appsv1.StatefulSet); ok {
		return due, replaceStuckPod(ctx, c, set)
	}
	return due, writeBudget(ctx, c, m)
}

// installationOf returns the member's RootShard, which may be the member itself, and the authorities.
func installationOf(
	ctx context.Context, c client.Client, m *server, report host.Report, ignored *host.Fields,
) (*v1alpha1.RootShard, authority.Set, error) {
	root, isRoot := m.obj.(*v1alpha1.RootShard)
	var err error
	if isRoot {
		err = errors.Join(listShards(ctx, c, root), ensureAuthorities(ctx, c, root, ignored))
	} else {
		root = &v1alpha1.RootShard{}
		if err = host.Get(ctx, c, m.obj.GetNamespace(), m.rootShard, root); err == nil {
			report.True(rootShardCondition, "Valid")
		} else if fault.ReasonOf(err, "") == host.InvalidReference {
			report.False(rootShardCondition, host.InvalidReference, err.Error())
		}
	}
	if err != nil {
		return nil, authority.Set{}, err
	}
	authorities, err := authority.Load(ctx, c, root)
	return root, authorities, err
}
