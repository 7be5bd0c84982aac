package publish

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// Endpoint is a kind as one side serves it, in the version that the agent syncs with. It is stored in the export.
type Endpoint struct {
	Resource   schema.GroupVersionResource `json:"resource"`
	Kind       string                      `json:"kind"`
	Namespaced bool                        `json:"namespaced,omitempty"`
	// HasStatus says that there is a /status subresource.
	HasStatus bool `json:"hasStatus,omitempty"`
}

// Cluster is the service cluster. It remembers nothing, so each answer is fresh.
type Cluster struct{ rest rest.Interface }

// NewCluster makes no request.
func NewCluster(config *rest.Config) (*Cluster, error) {
	untyped, err := newREST(config)
	return &Cluster{untyped}, err
}

// newREST returns a client for any path, whose requests have a timeout.
func newREST(config *rest.Config) (rest.Interface, error) {
	untyped, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	return untyped.RESTClient(), nil
}

func get[T any](ctx context.Context, from rest.Interface, segments ...string) (*T, error) {
	return client.Receive[T](ctx, from.Get().AbsPath(segments...).SetHeader("Accept", "application/json"))
}

func pathOf(version schema.GroupVersion) string {
	if version.Group == "" {
		return path.Join("/api", version.Version)
	}
	return path.Join("/apis", version.Group, version.Version)
}

// Find looks a resource up in discovery.
func (c *Cluster) Find(ctx context.Context, resource schema.GroupVersionResource) (Endpoint, error) {
	all, err := c.discover(ctx, resource.GroupVersion())
	if err != nil {
		return Endpoint{}, err
	}
	i := slices.IndexFunc(all, func(d discovered) bool { return d.Name == resource.Resource })
	if i < 0 {
		return Endpoint{}, fault.Problemf(KindNotFound, "no resource %q is served in %s", resource.Resource, resource.GroupVersion())
	}
	return Endpoint{Resource: resource, Kind: all[i].Kind, Namespaced: all[i].Namespaced, HasStatus: all[i].hasStatus}, nil
}

// discovered is one version of a resource. Its group and version are filled in.
type discovered struct {
	metav1.APIResource
	hasStatus, hasScale bool
}

// discover returns nothing for a version that is not served.
func (c *Cluster) discover(ctx context.Context, version schema.GroupVersion) (all []discovered, _ error) {
	list, err := get[metav1.APIResourceList](ctx, c.rest, pathOf(version))
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot discover %s: %w", version, err)
	}
	has := func(name string) bool {
		return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == name })
	}
	for _, resource := range list.APIResources {
		if !strings.Contains(resource.Name, "/") {
			resource.Group, resource.Version = version.Group, version.Version
			all = append(all, discovered{resource, has(resource.Name + "/status"), has(resource.Name + "/scale")})
		}
	}
	return all, nil
}

// discoverKind returns at least one version of a kind, with the preferred one first.
func (c *Cluster) discoverKind(ctx context.Context, kind schema.GroupKind) (found []discovered, _ error) {
	versions := []metav1.GroupVersionForDiscovery{{Version: "v1"}}
	if kind.Group != "" {
		group, err := get[metav1.APIGroup](ctx, c.rest, "/apis", kind.Group)
		if apierrors.IsNotFound(err) {
			return nil, fault.Problemf(KindNotFound,
				"the cluster has no API group %q: install its CRD, or correct resource.apiGroup", kind.Group)
		} else if err != nil {
			return nil, fmt.Errorf("cannot discover %s: %w", kind.Group, err)
		}
		versions = group.Versions
	}
	for _, version := range versions {
		all, err := c.discover(ctx, schema.GroupVersion{Group: kind.Group, Version: version.Version})
		if err != nil {
			return nil, err
		}
		found = append(found, slices.DeleteFunc(all, func(d discovered) bool { return d.Kind != kind.Kind })...)
	}
	if len(found) == 0 {
		return nil, fault.Problemf(KindNotFound, "the cluster has no kind %s: install its CRD, or correct resource.kind", kind)
	}
	return found, nil
}
