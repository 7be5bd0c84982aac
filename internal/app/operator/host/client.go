package host

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

// NewClient returns a client that reads WorkspaceObjects and Metadata from the
// manager's cache, and all else from the server. So the cluster's Secrets are never held in memory.
func NewClient(config *rest.Config, options client.Options) (client.Client, error) {
	cache := options.Cache.Reader
	options.Cache = nil
	live, err := client.New(config, options)
	return splitClient{live, cache}, err
}

type splitClient struct {
	client.Client
	cache client.Reader
}

func (c splitClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	switch obj.(type) {
	case *metav1.PartialObjectMetadata, *v1alpha1.WorkspaceObject:
		return c.cache.Get(ctx, key, obj, options...)
	}
	return c.Client.Get(ctx, key, obj, options...)
}

func (c splitClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if _, ok := list.(*v1alpha1.WorkspaceObjectList); ok {
		return c.cache.List(ctx, list, options...)
	}
	return c.Client.List(ctx, list, options...)
}

// TrimForCache drops what is large and never read. A Secret's annotations can hold its data.
func TrimForCache(item any) (any, error) {
	if obj, ok := item.(metav1.Object); ok {
		obj.SetManagedFields(nil)
	}
	if obj, ok := item.(*metav1.PartialObjectMetadata); ok {
		obj.Annotations = nil
	}
	return item, nil
}
