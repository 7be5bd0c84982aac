package kinds

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func newWidget() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": widgets.apiVersion, "kind": widgets.kind}}
}

// reconcileWidget gives a Widget a ConfigMap that says who wrote it, an event and a status.
func reconcileWidget(manager ctrl.Manager, author string) reconcile.Func {
	c, recorder := manager.GetClient(), manager.GetEventRecorder("example.io/widgets")
	return func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		widget := newWidget()
		if err := c.Get(ctx, request.NamespacedName, widget); err != nil || widget.GetDeletionTimestamp() != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		owned := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
		outcome, err := controllerutil.CreateOrUpdate(ctx, c, owned, func() error {
			owned.Data = map[string]string{"author": author}
			return ctrl.SetControllerReference(widget, owned, manager.GetScheme())
		})
		if err != nil {
			return ctrl.Result{}, err
		}
		if outcome == controllerutil.OperationResultCreated {
			recorder.Eventf(widget, owned, corev1.EventTypeNormal, "Furnished", "Create", "made its ConfigMap")
		}
		widget.Object["status"] = widget.Object["spec"]
		return ctrl.Result{}, c.Status().Update(ctx, widget)
	}
}

// startManager returns the function that stops it, which also runs when the test ends.
func startManager(t *testing.T, ws space, name string, hooks webhook.Server) (stop func()) {
	t.Helper()
	manager, err := ctrl.NewManager(ws.Workspace.Config(), ctrl.Options{
		LeaderElection: true, LeaderElectionID: "widgets", LeaderElectionNamespace: metav1.NamespaceDefault,
		LeaderElectionReleaseOnCancel: true,
		Metrics:                       metrics.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	kit.Must(t, err)
	kit.Must(t, ctrl.NewControllerManagedBy(manager).For(newWidget()).Owns(&corev1.ConfigMap{}).Complete(reconcileWidget(manager, name)))
	if hooks != nil {
		kit.Must(t, manager.Add(hooks))
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := manager.Start(ctx); err != nil && ctx.Err() == nil {
			t.Errorf("the manager %s failed: %v", name, err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

// replicasWebhook refuses odd numbers of replicas. It returns its configuration too.
func replicasWebhook(t *testing.T) (webhook.Server, string) {
	t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	kit.Must(t, err)
	port, both := kit.FreePort(t), kit.WriteFile(t, "tls.pem", string(certificate)+string(key))
	server := webhook.NewServer(webhook.Options{
		Host: "127.0.0.1", Port: port, CertDir: filepath.Dir(both), CertName: "tls.pem", KeyName: "tls.pem",
	})
	server.Register("/even",
		&webhook.Admission{Handler: admission.HandlerFunc(func(_ context.Context, request admission.Request) admission.Response {
			widget := newWidget()
			err := widget.UnmarshalJSON(request.Object.Raw)
			replicas, _, malformed := unstructured.NestedInt64(widget.Object, "spec", "replicas")
			if err := errors.Join(err, malformed); err != nil {
				return admission.Errored(http.StatusBadRequest, err)
			}
			return admission.ValidationResponse(replicas%2 == 0, "widgets come in pairs")
		})})
	return server, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: even},
		webhooks: [{name: even.example.io, admissionReviewVersions: [v1], sideEffects: None,
    clientConfig: {url: "https://127.0.0.1:%d/even", caBundle: %q},
		rules: [{operations: [CREATE], apiGroups: [example.io], apiVersions: [v1], resources: [widgets]}]}]}`,
		port, base64.StdEncoding.EncodeToString(certificate))
}

func TestControllerRuntimeManager(t *testing.T) {
	t.Parallel()
	ctrl.SetLogger(logr.Discard())
	ws := newSpace(t)
	ws.Create(scalable).OK()
	hooks, configuration := replicasWebhook(t)
	stopFirst := startManager(t, ws, "first", hooks)
	kit.Eventually(t, func() error { return hooks.StartedChecker()(nil) })
	ws.Create(configuration).OK()

	const (
		manifest = `{apiVersion: example.io/v1, kind: Widget, metadata: {name: a}, spec: {replicas: %d}}`
		owned    = kit.ConfigMaps + "/a"
	)
	ws.Create(fmt.Sprintf(manifest, 3)).Want(http.StatusForbidden, "widgets come in pairs")
	ws.Create(fmt.Sprintf(manifest, 2)).OK()
	ws.Await(widgets.url+"/a", ".status.replicas", "2")
	ws.Await(coreEvents+"?fieldSelector=reason%3DFurnished", ".items[*].message", "made its ConfigMap")

	startManager(t, ws, "second", nil)
	ws.Delete(owned).OK()
	ws.Await(owned, ".data.author", "first").Has(ownerNames, "a")
	stopFirst()
	ws.Await(owned, ".data.author", "second")

	ws.Delete(widgets.url + "/a?propagationPolicy=Foreground").OK()
	ws.AwaitCode(widgets.url+"/a", http.StatusNotFound)
	ws.AwaitCode(owned, http.StatusNotFound)
}
