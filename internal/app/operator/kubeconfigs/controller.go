package kubeconfigs

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

const (
	finalizer      = "operator.kcp.io/cleanup-rbac"
	ownerLabel     = "operator.kcp.io/kubeconfig"
	referenceValid = "ReferenceValid"
)

type reconciler struct {
	host.Controller
	connections *remote.Connections
	backstop    time.Duration
}

// Add starts the controller with the manager. Role bindings are checked every backstop.
func Add(mgr manager.Manager, connections *remote.Connections, backstop time.Duration) error {
	r := &reconciler{host.NewController(mgr), connections, backstop}
	b := builder.ControllerManagedBy(mgr).
		For(&v1alpha1.Kubeconfig{}, builder.OnlyMetadata, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4})
	return r.Dependencies.Watch(b, host.Secrets, host.RootShards, host.Shards, host.FrontProxies).Complete(r)
}

// pass is one reconciliation.
type pass struct {
	*reconciler
	obj    *v1alpha1.Kubeconfig
	saved  *v1alpha1.KubeconfigStatus
	reader client.Client
	report host.Report
}

// Reconcile writes a Kubeconfig's Secret and its role bindings.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	obj, reader := &v1alpha1.Kubeconfig{}, r.Dependencies.Track(request, r.Client)
	if err := r.Client.Get(ctx, request.NamespacedName, obj); err != nil {
		r.Backoff.Forget(request)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	p := &pass{r, obj, obj.Status.DeepCopy(), reader, r.Report(obj, &obj.Status.Progress)}
	var (
		wait time.Duration
		err  error
	)
	if obj.DeletionTimestamp == nil {
		wait, err = p.provide(ctx)
	} else if err = p.unbind(ctx); err == nil {
		return host.Result(reconcile.Result{}, host.SetFinalizer(ctx, r.Client, obj, finalizer, false))
	}
	if apierrors.IsConflict(err) {
		return host.Soon, nil
	}
	if err == nil {
		r.Backoff.Forget(request)
		obj.Status.Phase = "Ready"
		p.report.True(v1alpha1.Available, "SecretsReady")
		p.report.True(v1alpha1.Ready, "SecretsReady")
	} else {
		wait, obj.Status.Phase = r.Backoff.When(request), "Provisioning"
		reason := fault.ReasonOf(err, "ClientCertificateSecretError")
		if reason == authority.InvalidSpec || reason == host.NameTaken || reason == referenceNotFound {
			obj.Status.Phase = "Failed"
		}
		p.report.Warn(v1alpha1.Available, reason, err.Error())
		p.report.False(v1alpha1.Ready, reason, err.Error())
	}
	return host.Result(reconcile.Result{RequeueAfter: wait}, p.save(ctx))
}

// provide returns how soon to look again.
func (p *pass) provide(ctx context.Context) (time.Duration, error) {
	p.report.Ignored(ignoredFields(p.obj))
	to, err := p.resolve(ctx)
	if err != nil {
		if fault.ReasonOf(err, "") == host.InvalidReference {
			p.report.False(referenceValid, referenceNotFound, err.Error())
			err = fault.Problemf(referenceNotFound, "%v", err)
		}
		// Rights that the spec has dropped must not outlast a target that is gone.
		if at := p.obj.Status.Authorization; at != nil {
			err = errors.Join(err, p.bind(ctx, at.RootShard))
		}
		return 0, err
	}
	p.report.True(referenceValid, referenceValid)
	// Neither waits for the other: a certificate is renewed while the server is down,
	// and a role is withdrawn whatever became of the Secret.
	due, errSecret := p.writeSecret(ctx, to)
	err = errors.Join(errSecret, p.bind(ctx, to.root.Name))
	if p.obj.Spec.Authorization != nil {
		return min(authority.Recheck(due), p.backstop), err
	}
	return authority.Recheck(due), err
}

func (p *pass) save(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.saved, &p.obj.Status) {
		return nil
	}
	err := p.Client.Status().Update(ctx, p.obj)
	if err == nil {
		p.saved = p.obj.Status.DeepCopy()
	}
	return err
}
