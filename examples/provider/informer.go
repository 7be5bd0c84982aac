package main

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
)

// client-go keys its caches by namespace and name, which two consumers may have
// in common. So objects get their workspace's id into their namespace on arrival.
const separator = "|"

func qualify(obj metav1.Object) {
	obj.SetNamespace(obj.GetAnnotations()[core.ClusterAnnotation] + separator + obj.GetNamespace())
}

// split returns the two parts of a qualified namespace.
func split(qualified string) (cluster, namespace string) {
	cluster, namespace, _ = strings.Cut(qualified, separator)
	return cluster, namespace
}

// newInformer returns an informer across consumers, which calls changed for each object that comes, changes or goes.
func newInformer(resource dynamic.ResourceInterface, changed func(metav1.Object)) (cache.Store, cache.Controller) {
	report := func(obj any) {
		if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = missed.Obj
		}
		changed(obj.(metav1.Object))
	}
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: report, UpdateFunc: func(_, obj any) { report(obj) }, DeleteFunc: report},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				list, err := resource.List(ctx, options)
				if err != nil {
					return nil, err
				}
				for i := range list.Items {
					qualify(&list.Items[i])
				}
				return list, nil
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				events, err := resource.Watch(ctx, options)
				if err != nil {
					return nil, err
				}
				return watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
					if obj, ok := event.Object.(metav1.Object); ok {
						qualify(obj)
					}
					return event, true
				}), nil
			},
		},
	})
}
