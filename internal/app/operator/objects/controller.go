package objects

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/remote"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

const (
	finalizer = "operator.kcp.io/workspaceobject-cleanup"
	workers   = 16
	// patience bounds the requests that one reconciliation sends to an installation.
	patience = 20 * time.Second
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type reconciler struct {
	host.Controller
	connections *remote.Connections
	watches     remote.Watches
	backstop    time.Duration

	memos    sync.Map // of *memo, by the WorkspaceObject's UID
	arrivals atomic.Uint64
}

// memo saves requests. Losing it, as a restart does, changes no outcome.
type memo struct {
	// arrival orders objects that were created in the same second. It does not change; the rest belongs to the object's worker.
	arrival uint64
	// written is the object's resource version after our last write, which the cache may not have yet.
	written string
	// resource holds for one generation and server.
	generation int64
	server     *remote.Server
	resource   remote.Resource
	// applied is the target's resource version after the last apply of this generation.
	applied string
}

// Add starts the controller with the manager. Each object is also checked every backstop, in case a watch has missed a change.
func Add(ctx context.Context, mgr manager.Manager, connections *remote.Connections, backstop time.Duration) error {
	r := &reconciler{Controller: host.NewController(mgr), connections: connections, backstop: backstop}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.WorkspaceObject{}, claimIndex, claimKeys); err != nil {
		return err
	}
	followed := []schema.GroupVersionKind{host.Secrets}
	// Beside no operator of shards there may be no such kind.
	if _, err := mgr.GetRESTMapper().RESTMapping(host.RootShards.GroupKind(), host.RootShards.Version); err == nil {
		followed = append(followed, host.RootShards)
	} else if !meta.IsNoMatchError(err) {
		return err
	}
	return r.Dependencies.Watch(builder.ControllerManagedBy(mgr).Named("workspaceobject"), followed...).
		Watches(&v1alpha1.WorkspaceObject{}, r.ownEvents()).
		WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
			r.watches.Wake = func(request reconcile.Request) {
				r.Backoff.Forget(request)
				q.Add(request)
			}
			return nil
		})).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(r)
}

// Reconcile takes one look at a WorkspaceObject and its target.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	obj := &v1alpha1.WorkspaceObject{}
	if err := r.Client.Get(ctx, request.NamespacedName, obj); apierrors.IsNotFound(err) {
		r.Dependencies.Track(request, r.Client)
		r.watches.Renew(request).Close()
		r.Backoff.Forget(request)
		return reconcile.Result{}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	memo := r.memo(obj.UID)
	if memo == nil {
		return host.Soon, nil // the event that announces or ends it is on its way
	}
	if order, err := resourceversion.CompareResourceVersion(obj.ResourceVersion, memo.written); err == nil && order < 0 {
		return host.Soon, nil
	}
	if memo.generation != obj.Generation {
		memo.generation, memo.server, memo.applied = obj.Generation, nil, ""
		r.Backoff.Forget(request)
	}
	p := &pass{
		reconciler: r, obj: obj, memo: memo, saved: obj.Status.DeepCopy(), reader: r.Dependencies.Track(request, r.Client),
		subscription: r.watches.Renew(request), report: r.Report(obj, &obj.Status.Progress),
	}
	defer p.subscription.Close()
	settled, err := p.run(ctx)
	memo.written = obj.ResourceVersion

	// Neither retries nor the backstop hold up what has just changed.
	result := reconcile.Result{RequeueAfter: wait.Jitter(r.backstop, 0.2), Priority: new(handler.LowPriority)}
	if settled || p.subscription.New {
		r.Backoff.Forget(request)
	}
	if !settled {
		result.RequeueAfter = r.Backoff.When(request)
	}
	return host.Result(result, err)
}

func (r *reconciler) memo(uid types.UID) *memo {
	known, _ := r.memos.Load(uid)
	m, _ := known.(*memo)
	return m
}

// pass is one reconciliation.
type pass struct {
	*reconciler
	obj          *v1alpha1.WorkspaceObject
	memo         *memo
	saved        *v1alpha1.WorkspaceObjectStatus
	reader       client.Client
	subscription *remote.Subscription
	report       host.Report

	// unwatched is why the target could not be followed.
	unwatched error
}

// hostError is a failed request to the host cluster, which no condition can report.
type hostError struct{ error }

// run reports whether a watch will tell of whatever is still to happen. Its errors are the host cluster's.
func (p *pass) run(ctx context.Context) (settled bool, err error) {
	if p.obj.DeletionTimestamp != nil {
		return p.finalize(ctx)
	}
	if err := p.holdFinalizer(ctx); err != nil {
		return false, err
	}
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	live, drift, err := p.sync(bounded)
	if ctx.Err() != nil { // the operator is stopping, which says nothing about the target
		return false, nil
	}
	if settled, err = p.conclude(live, drift, err); err != nil {
		return false, err
	}
	return settled, p.save(ctx)
}

// holdFinalizer keeps the finalizer exactly while there is something to delete, so that no other object depends on the operator to go.
func (p *pass) holdFinalizer(ctx context.Context) error {
	return host.SetFinalizer(ctx, p.Client, p.obj, finalizer, mustDelete(p.obj))
}

// save writes the status if it has changed. It fails if the object has, so nothing is done on an outdated spec.
func (p *pass) save(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.saved, &p.obj.Status) {
		return nil
	}
	err := p.Client.Status().Update(ctx, p.obj)
	p.saved = p.obj.Status.DeepCopy()
	return err
}
