package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	databaseKind = "Database"
	workers      = 4
)

var databases = schema.GroupVersionResource{Group: "example.io", Version: "v1", Resource: "databases"}

// controller serves the consumers behind one URL.
type controller struct {
	endpoint  *rest.Config
	databases cache.Store
	queue     workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

// in addresses one consumer by its id, or all of them by "*".
func (c *controller) in(cluster string) *rest.Config {
	config := rest.CopyConfig(c.endpoint)
	config.Host += "/clusters/" + cluster
	return config
}

// serve runs a controller until ctx ends.
func serve(ctx context.Context, endpoint *rest.Config) error {
	c := &controller{endpoint: endpoint}
	all, err := dynamic.NewForConfig(c.in("*"))
	if err != nil {
		return err
	}
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](50*time.Millisecond, 30*time.Second)
	c.queue = workqueue.NewTypedRateLimitingQueue(backoff)
	context.AfterFunc(ctx, c.queue.ShutDown)

	var databaseInformer cache.Controller
	c.databases, databaseInformer = newInformer(all.Resource(databases),
		func(database metav1.Object) { c.queue.Add(cache.MetaObjectToName(database)) })
	// A Secret that the claim no longer covers still names its owner.
	_, secretInformer := newInformer(all.Resource(corev1.SchemeGroupVersion.WithResource("secrets")), func(secret metav1.Object) {
		if owner := metav1.GetControllerOf(secret); owner != nil && owner.Kind == databaseKind {
			c.queue.Add(cache.NewObjectName(secret.GetNamespace(), owner.Name))
		}
	})

	var running sync.WaitGroup
	running.Go(func() { databaseInformer.RunWithContext(ctx) })
	running.Go(func() { secretInformer.RunWithContext(ctx) })
	for range workers {
		running.Go(func() { c.work(ctx) })
	}
	running.Wait()
	return nil
}

func (c *controller) work(ctx context.Context) {
	for {
		key, stopped := c.queue.Get()
		if stopped {
			return
		}
		err := c.reconcile(ctx, key)
		if err != nil && ctx.Err() == nil {
			log.Printf("%s: %v", key, err)
			c.queue.AddRateLimited(key)
		} else {
			c.queue.Forget(key)
		}
		c.queue.Done(key)
	}
}

// reconcile leaves the Secret of a deleted Database to the consumer's garbage collector.
func (c *controller) reconcile(ctx context.Context, key cache.ObjectName) error {
	cached, exists, err := c.databases.GetByKey(key.String())
	if err != nil || !exists {
		return err
	}
	database := cached.(*unstructured.Unstructured).DeepCopy()
	if database.GetDeletionTimestamp() != nil {
		return nil
	}
	cluster, namespace := split(key.Namespace)
	database.SetNamespace(namespace)

	name := database.GetName() + "-credentials"
	failure := ensureSecret(ctx, c.in(cluster), database, name)
	status := map[string]any{"phase": "Ready", "secretName": name}
	if failure != nil {
		// The consumer can read why, such as that it has yet to accept the claim.
		status = map[string]any{"phase": "Pending", "message": failure.Error()}
	}
	if reflect.DeepEqual(database.Object["status"], status) {
		return failure
	}
	database.Object["status"] = status
	client, err := dynamic.NewForConfig(c.in(cluster))
	if err == nil {
		_, err = client.Resource(databases).Namespace(namespace).UpdateStatus(ctx, database, metav1.UpdateOptions{})
	}
	if apierrors.IsConflict(err) {
		return failure // the cache is behind, and the newer Database is on its way
	}
	return errors.Join(failure, err)
}

// ensureSecret is the part to replace with your own. The server adds the labels that the consumer's selector asks for.
func ensureSecret(ctx context.Context, consumer *rest.Config, database *unstructured.Unstructured, name string) error {
	client, err := corev1client.NewForConfig(consumer)
	if err != nil {
		return err
	}
	secrets := client.Secrets(database.GetNamespace())
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	switch {
	case err == nil && !metav1.IsControlledBy(secret, database):
		return fmt.Errorf("the Secret %s belongs to something else", name)
	case !apierrors.IsNotFound(err):
		return err
	}
	user, _, err := unstructured.NestedString(database.Object, "spec", "user")
	if err != nil {
		return err
	}
	_, err = secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{{
			APIVersion: database.GetAPIVersion(), Kind: databaseKind, Name: database.GetName(),
			UID: database.GetUID(), Controller: new(true),
		}}},
		StringData: map[string]string{"user": user, "password": rand.Text()},
	}, metav1.CreateOptions{})
	return err
}
