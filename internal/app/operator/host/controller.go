package host

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

// Controller is what each controller has of the host cluster.
type Controller struct {
	Client client.Client
	// Live never reads from the cache.
	Live         client.Reader
	Dependencies *Dependencies
	// Backoff spaces the attempts at something that cannot be done yet.
	Backoff workqueue.TypedRateLimiter[reconcile.Request]

	events events.EventRecorder
}

// NewController returns those of one controller.
func NewController(mgr manager.Manager) Controller {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 10*time.Second)
	return Controller{mgr.GetClient(), mgr.GetAPIReader(), newDependencies(mgr.GetScheme()), backoff, mgr.GetEventRecorder(FieldManager)}
}

// Report returns the Report for an object, whose status has the progress.
func (c Controller) Report(obj client.Object, progress *v1alpha1.Progress) Report {
	return Report{obj, progress, c.events}
}

// Soon is the result for an object of which the cache has an outdated copy.
var Soon = reconcile.Result{RequeueAfter: 20 * time.Millisecond}

// Result is for a reconciliation that ended with a write to its own object. That it has changed or gone meanwhile is no fault.
func Result(result reconcile.Result, err error) (reconcile.Result, error) {
	switch {
	case apierrors.IsConflict(err):
		return Soon, nil
	case err != nil:
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return result, nil
}
