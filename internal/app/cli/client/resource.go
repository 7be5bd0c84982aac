package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Resource is a resource whose objects have the Go type T. Commands know theirs, so they need no discovery.
type Resource[T any] schema.GroupVersionResource

// The resources that several commands use.
var (
	LogicalClusters = Resource[core.LogicalCluster](core.SchemeGroupVersion.WithResource("logicalclusters"))
	Workspaces      = Resource[tenancy.Workspace](tenancy.SchemeGroupVersion.WithResource("workspaces"))
	WorkspaceTypes  = Resource[tenancy.WorkspaceType](tenancy.SchemeGroupVersion.WithResource("workspacetypes"))
	Schemas         = Resource[apisv1alpha1.APIResourceSchema](apisv1alpha1.SchemeGroupVersion.WithResource("apiresourceschemas"))
	Exports         = Resource[apis.APIExport](apis.SchemeGroupVersion.WithResource("apiexports"))
	Bindings        = Resource[apis.APIBinding](apis.SchemeGroupVersion.WithResource("apibindings"))
	ClusterRoles    = Resource[rbacv1.ClusterRole](rbacv1.SchemeGroupVersion.WithResource("clusterroles"))
	ServiceAccounts = Resource[corev1.ServiceAccount](corev1.SchemeGroupVersion.WithResource("serviceaccounts"))
)

// Objects are those of one resource in one workspace.
type Objects[T any] struct {
	resource  Resource[T]
	client    *Client
	path      logicalcluster.Path
	namespace string
	dryRun    bool
	noRetries bool
}

// In returns the resource's objects in a workspace.
func (r Resource[T]) In(c *Client, path logicalcluster.Path) Objects[T] {
	return Objects[T]{resource: r, client: c, path: path}
}

// Namespace narrows the objects to one namespace.
func (o Objects[T]) Namespace(name string) Objects[T] {
	o.namespace = name
	return o
}

// DryRun has the server check writes without keeping them.
func (o Objects[T]) DryRun(on bool) Objects[T] {
	o.dryRun = on
	return o
}

// WithoutRetries gives up at the first Retry-After, where the library would go on for ten seconds.
func (o Objects[T]) WithoutRetries() Objects[T] {
	o.noRetries = true
	return o
}

// Describe names one object as kubectl accepts it.
func (o Objects[T]) Describe(name string) string { return o.resource.Resource + "/" + name }

// Request starts a request for the collection.
func (o Objects[T]) Request(method string) *rest.Request {
	prefix := "apis/" + o.resource.Group
	if o.resource.Group == "" {
		prefix = "api"
	}
	request := o.client.Request(method, o.path, prefix, o.resource.Version).
		NamespaceIfScoped(o.namespace, o.namespace != "").Resource(o.resource.Resource)
	if o.noRetries {
		request.MaxRetries(0)
	}
	if o.dryRun && method != http.MethodGet {
		request.Param("dryRun", metav1.DryRunAll)
	}
	return request
}

// Get returns one object.
func (o Objects[T]) Get(ctx context.Context, name string) (*T, error) {
	return Receive[T](ctx, o.Request(http.MethodGet).Name(name))
}

// Find is Get, but returns nil for an object that does not exist.
func (o Objects[T]) Find(ctx context.Context, name string) (*T, error) {
	found, err := o.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return found, err
}

// List returns all the objects.
func (o Objects[T]) List(ctx context.Context) ([]*T, error) {
	return list[*T](ctx, o.Request, "application/json")
}

// Names is List for names alone, which spares the server the rest.
func (o Objects[T]) Names(ctx context.Context) ([]string, error) {
	items, err := list[metav1.PartialObjectMetadata](ctx, o.Request, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
	names := make([]string, len(items))
	for i := range items {
		names[i] = items[i].Name
	}
	return names, err
}

// ListAs is List for another form of the objects, which accept asks for.
func ListAs[Item, T any](ctx context.Context, o Objects[T], accept string) ([]Item, error) {
	return list[Item](ctx, o.Request, accept)
}

func list[T any](ctx context.Context, start func(method string) *rest.Request, accept string) (all []T, err error) {
	type page struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []T             `json:"items"`
	}
	for next := ""; ; {
		got, err := Receive[page](ctx, start(http.MethodGet).SetHeader("Accept", accept).Param("limit", "1000").Param("continue", next))
		if err != nil {
			return nil, err
		}
		all, next = append(all, got.Items...), got.Metadata.Continue
		if next == "" {
			return all, nil
		}
	}
}

// Create returns the object as the server has it.
func (o Objects[T]) Create(ctx context.Context, object *T) (*T, error) {
	return Send(ctx, o.Request(http.MethodPost), object)
}

// Update replaces an object, if its resourceVersion is still the server's.
func (o Objects[T]) Update(ctx context.Context, name string, object *T) (*T, error) {
	return Send(ctx, o.Request(http.MethodPut).Name(name), object)
}

// Delete starts the deletion of an object.
func (o Objects[T]) Delete(ctx context.Context, name string) error {
	return o.Request(http.MethodDelete).Name(name).Do(ctx).Error()
}

// Send makes a request with an object, and returns the one in the answer.
func Send[T any](ctx context.Context, request *rest.Request, object *T) (*T, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return Receive[T](ctx, request.SetHeader("Content-Type", "application/json").Body(body))
}

// Receive makes a request, and returns the object in the answer.
func Receive[T any](ctx context.Context, request *rest.Request) (*T, error) {
	result := request.Do(ctx)
	body, err := result.Raw()
	if err != nil {
		return nil, result.Error() // which has read the server's Status
	}
	object := new(T)
	if err := json.Unmarshal(body, object); err != nil {
		return nil, fmt.Errorf("cannot read the answer of %s: %w", request.URL().Redacted(), err)
	}
	return object, nil
}

// IsHidden reports whether something is missing or forbidden, which a user often may not tell apart.
func IsHidden(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) }
