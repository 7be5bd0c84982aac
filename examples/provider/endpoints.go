package main

import (
	"context"
	"log"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
)

// followEndpoints runs serve for each URL in a slice, for as long as it is listed, until ctx ends.
// There is one for each shard that has consumers. config points at the slice's workspace.
func followEndpoints(ctx context.Context, config *rest.Config, slice string, serve func(context.Context, *rest.Config) error) error {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	var servers sync.WaitGroup
	defer servers.Wait()
	start := func(url string) context.CancelFunc {
		log.Print("serving ", url)
		endpoint := rest.CopyConfig(config)
		endpoint.Host = url
		ctx, stop := context.WithCancel(ctx)
		servers.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				if err := serve(ctx, endpoint); err != nil {
					log.Printf("%s: %v", url, err)
				}
			}, time.Second)
		})
		return stop
	}

	running := map[string]context.CancelFunc{}
	keep := func(urls []string) {
		for url, stop := range running {
			if !slices.Contains(urls, url) {
				stop()
				delete(running, url)
			}
		}
		for _, url := range urls {
			if running[url] == nil {
				running[url] = start(url)
			}
		}
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(client,
		apis.SchemeGroupVersion.WithResource("apiexportendpointslices"), "", 0, nil,
		func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector("metadata.name", slice).String()
		}).Informer()
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { keep(urlsIn(obj)) },
		UpdateFunc: func(_, obj any) { keep(urlsIn(obj)) },
		DeleteFunc: func(any) { keep(nil) },
	})
	if err == nil {
		informer.RunWithContext(ctx)
	}
	return err
}

func urlsIn(obj any) (urls []string) {
	var slice apis.APIExportEndpointSlice
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.(*unstructured.Unstructured).Object, &slice); err != nil {
		log.Print("the slice cannot be read: ", err)
	}
	for _, endpoint := range slice.Status.Endpoints {
		urls = append(urls, endpoint.URL)
	}
	return urls
}
