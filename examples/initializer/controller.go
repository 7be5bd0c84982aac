package main

import (
	"context"
	"fmt"
	"log"
	"path"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

// virtualWorkspace shows the workspaces that wait for one type's initializer.
type virtualWorkspace struct {
	config *rest.Config
	// initializer is this controller's entry in status.initializers, and the last segment of the URL.
	initializer string
}

// run serves a type until ctx ends. config points at the type's workspace.
func run(ctx context.Context, config *rest.Config, typeName string) error {
	v, err := findVirtualWorkspace(ctx, config, typeName)
	if err != nil {
		return err
	}
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	context.AfterFunc(ctx, queue.ShutDown)
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := v.watch(ctx, queue.Add); err != nil && ctx.Err() == nil {
			log.Print(err)
		}
	}, time.Second)

	for {
		id, stopped := queue.Get()
		if stopped {
			return nil
		}
		if err := v.initialize(ctx, id); err != nil {
			log.Printf("workspace %s: %v", id, err)
			queue.AddRateLimited(id)
		} else {
			queue.Forget(id)
		}
		queue.Done(id)
	}
}

func findVirtualWorkspace(ctx context.Context, config *rest.Config, typeName string) (*virtualWorkspace, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	found, err := client.Resource(tenancy.SchemeGroupVersion.WithResource("workspacetypes")).Get(ctx, typeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	var workspaceType tenancy.WorkspaceType
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, &workspaceType); err != nil {
		return nil, err
	}
	for _, published := range workspaceType.Status.VirtualWorkspaces {
		if published.Type == "initializing" {
			v := &virtualWorkspace{config: rest.CopyConfig(config), initializer: path.Base(published.URL)}
			v.config.Host = published.URL
			return v, nil
		}
	}
	return nil, fmt.Errorf("the type %s publishes no URL for its initializer", typeName)
}

// in addresses one waiting workspace by its id, or all of them by "*".
func (v *virtualWorkspace) in(id string) *rest.Config {
	config := rest.CopyConfig(v.config)
	config.Host += "/clusters/" + id
	return config
}

func (v *virtualWorkspace) logicalClusters(id string) (dynamic.ResourceInterface, error) {
	client, err := dynamic.NewForConfig(v.in(id))
	if err != nil {
		return nil, err
	}
	return client.Resource(core.SchemeGroupVersion.WithResource("logicalclusters")), nil
}

// watch reports each waiting workspace: first those that wait already, and then new ones.
func (v *virtualWorkspace) watch(ctx context.Context, report func(id string)) error {
	all, err := v.logicalClusters("*")
	if err != nil {
		return err
	}
	events, err := all.Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		if event.Type == watch.Added {
			// Every LogicalCluster is named "cluster", so they are told apart by this annotation.
			report(event.Object.(metav1.Object).GetAnnotations()[core.ClusterAnnotation])
		}
	}
	return nil
}

// initialize is safe to repeat, since it may be interrupted at any point.
func (v *virtualWorkspace) initialize(ctx context.Context, id string) error {
	clusters, err := v.logicalClusters(id)
	if err != nil {
		return err
	}
	cluster, err := clusters.Get(ctx, core.LogicalClusterName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil // it no longer waits
	} else if err != nil {
		return err
	}
	if err := populate(ctx, v.in(id), cluster.GetAnnotations()[core.PathAnnotation]); err != nil {
		return err
	}

	// If another initializer finishes meanwhile, the update conflicts and is tried again.
	pending, _, err := unstructured.NestedStringSlice(cluster.Object, "status", "initializers")
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(pending, func(name string) bool { return name == v.initializer })
	if err := unstructured.SetNestedStringSlice(cluster.Object, others, "status", "initializers"); err != nil {
		return err
	}
	_, err = clusters.UpdateStatus(ctx, cluster, metav1.UpdateOptions{})
	return err
}

// populate is the part to replace with your own.
func populate(ctx context.Context, config *rest.Config, workspacePath string) error {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	options := metav1.ApplyOptions{FieldManager: "project-initializer"}
	if _, err := client.Namespaces().Apply(ctx, applycorev1.Namespace("apps"), options); err != nil {
		return err
	}
	settings := applycorev1.ConfigMap("settings", "apps").WithData(map[string]string{"workspace": workspacePath})
	_, err = client.ConfigMaps("apps").Apply(ctx, settings, options)
	return err
}
