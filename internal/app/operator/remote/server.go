package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Server is one installation, with one set of credentials.
type Server struct {
	url  string
	http *http.Client
}

func newServer(config *rest.Config) (*Server, error) {
	config.UserAgent = host.FieldManager
	config.Dial = failFast((&net.Dialer{Timeout: 5 * time.Second}).DialContext, 15*time.Second)
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("the credentials cannot be used: %w", err)
	}
	// The transport would send a token to wherever a redirect leads.
	stay := func(*http.Request, []*http.Request) error { return errors.New("redirects are not followed") }
	return &Server{config.Host, &http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

// Workspace is a client for one path, which may lead nowhere.
type Workspace struct {
	*dynamic.DynamicClient
	Path logicalcluster.Path

	server *Server
	rest   retryOnce
}

// Workspace sends no request.
func (s *Server) Workspace(path logicalcluster.Path) (*Workspace, error) {
	// A warning could quote a Secret, and would be logged.
	config := &rest.Config{Host: s.url + "/clusters/" + string(path), QPS: -1, WarningHandlerWithContext: rest.NoWarnings{}}
	c, err := rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(config), s.http)
	if err != nil {
		return nil, err
	}
	requests := retryOnce{c, runtime.ContentTypeJSON}
	return &Workspace{dynamic.New(requests), path, s, requests}, nil
}

// metadata returns a client that gets only metadata, as a PartialObjectMetadata or a list of them.
func (w *Workspace) metadata(kind string) dynamic.Interface {
	return dynamic.New(retryOnce{w.rest.Interface, "application/json;g=meta.k8s.io;v=v1;as=" + kind + ",application/json"})
}

// retryOnce repeats a read once, where the library would go on for ten seconds.
// A worker that waits for a shard which is down keeps the other shards' objects waiting.
type retryOnce struct {
	rest.Interface
	accept string
}

func (c retryOnce) Get() *rest.Request {
	return c.Interface.Get().MaxRetries(1).SetHeader("Accept", c.accept)
}

// IsAbsent reports whether the API server itself has answered 404, and not some proxy in front of it.
func IsAbsent(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// Resource is where a kind is served.
type Resource struct {
	schema.GroupVersionResource
	Namespaced bool
}

// ErrNotServed means that a workspace has no such kind.
var ErrNotServed = errors.New("is not served")

// Discover asks for the resource of a kind. Nothing is cached, so a new API is found at once.
func (w *Workspace) Discover(ctx context.Context, kind schema.GroupVersionKind) (Resource, error) {
	var list metav1.APIResourceList
	if err := w.discover(ctx, &list, kind.Group, kind.Version); err != nil {
		return Resource{}, err
	}
	i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool {
		return r.Kind == kind.Kind && !strings.Contains(r.Name, "/")
	})
	if i < 0 {
		return Resource{}, fmt.Errorf("the kind %s of %s %w in %s", kind.Kind, kind.GroupVersion(), ErrNotServed, w.Path)
	}
	return Resource{kind.GroupVersion().WithResource(list.APIResources[i].Name), list.APIResources[i].Namespaced}, nil
}

// DiscoverAnyVersion is Discover that falls back on the group's other versions.
func (w *Workspace) DiscoverAnyVersion(ctx context.Context, kind schema.GroupVersionKind) (Resource, error) {
	resource, err := w.Discover(ctx, kind)
	if !errors.Is(err, ErrNotServed) {
		return resource, err
	}
	group := metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}
	if kind.Group != "" {
		if err := w.discover(ctx, &group, kind.Group, ""); err != nil {
			return Resource{}, err
		}
	}
	for _, other := range group.Versions {
		if resource, err = w.Discover(ctx, kind.GroupKind().WithVersion(other.Version)); !errors.Is(err, ErrNotServed) {
			break
		}
	}
	return resource, err
}

// discover leaves the document as it is if the server has none.
func (w *Workspace) discover(ctx context.Context, document any, group, version string) error {
	prefix := "/apis"
	if group == "" {
		prefix = "/api"
	}
	result := w.rest.Get().AbsPath(prefix, group, version).Do(ctx)
	// kube-apiserver's own 404 for an unknown group is plain text, and kcp's too.
	if err := result.Error(); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	body, _ := result.Raw() // its error is the one above
	return json.Unmarshal(body, document)
}
