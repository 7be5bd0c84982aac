// Command agent stands in for a database operator. It runs in an ordinary cluster, and knows nothing of Coppice.
// For each Database it makes a password, and reports that the database is ready.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/signal"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	controllerlog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

var databaseKind = schema.GroupVersionKind{Group: "example.io", Version: "v1", Kind: "Database"}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	controllerlog.SetLogger(klog.Background())
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{Metrics: metrics.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	if err := builder.ControllerManagedBy(mgr).For(newDatabase()).Complete(operator{mgr.GetClient()}); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newDatabase() *unstructured.Unstructured {
	database := &unstructured.Unstructured{}
	database.SetGroupVersionKind(databaseKind)
	return database
}

type operator struct{ client.Client }

// Reconcile leaves the deletion of the Secret to the garbage collector.
func (o operator) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	database := newDatabase()
	if err := o.Get(ctx, request.NamespacedName, database); err != nil || database.GetDeletionTimestamp() != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	name, _, err := unstructured.NestedString(database.Object, "spec", "secretName")
	if err != nil {
		return reconcile.Result{}, err
	}
	err = o.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: request.Namespace, Name: name,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(database, databaseKind)},
		},
		StringData: map[string]string{"password": rand.Text()},
	})
	if client.IgnoreAlreadyExists(err) != nil {
		return reconcile.Result{}, err
	}
	status := fmt.Appendf(nil, `{"status": {"phase": "Ready", "observedGeneration": %d}}`, database.GetGeneration())
	return reconcile.Result{}, o.Status().Patch(ctx, database, client.RawPatch(types.MergePatchType, status))
}
