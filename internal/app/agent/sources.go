package agent

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

var endpointSlices = apisv1alpha1.SchemeGroupVersion.WithResource("apiexportendpointslices")

// sources reads what the agent is to do. Each answer is fresh.
type sources struct {
	*link
	inCluster, inWorkspace rest.Interface
	kinds                  *publish.Cluster
}

func newSources(l *link) (*sources, error) {
	cluster, errCluster := discovery.NewDiscoveryClientForConfig(l.cluster)
	workspace, errWorkspace := discovery.NewDiscoveryClientForConfig(l.workspace())
	kinds, errKinds := publish.NewCluster(l.cluster)
	return &sources{l, cluster.RESTClient(), workspace.RESTClient(), kinds}, errors.Join(errCluster, errWorkspace, errKinds)
}

func pathOf(resource schema.GroupVersionResource) string {
	return "/apis/" + resource.Group + "/" + resource.Version + "/" + resource.Resource
}

func (s *sources) publishedResources(ctx context.Context) ([]v1alpha1.PublishedResource, error) {
	list, err := client.Receive[v1alpha1.PublishedResourceList](ctx,
		s.inCluster.Get().AbsPath(pathOf(v1alpha1.PublishedResources)).Param("labelSelector", s.Selector))
	switch {
	case apierrors.IsNotFound(err):
		return nil, errors.New("the service cluster does not serve PublishedResources: apply the manifest of coppice connect, " +
			"or the CRD in deploy/chart/definitions")
	case err != nil:
		return nil, fmt.Errorf("cannot list the PublishedResources: %w", err)
	}
	return list.Items, nil
}

func (s *sources) slice(ctx context.Context) (*apisv1alpha1.APIExportEndpointSlice, error) {
	slice, err := client.Receive[apisv1alpha1.APIExportEndpointSlice](ctx, s.inWorkspace.Get().AbsPath(pathOf(endpointSlices), s.Slice))
	if err != nil {
		return nil, fmt.Errorf("cannot read the endpoint slice %s at %s: %w%s", s.Slice, s.workspace().Host, err, adviceOn(err))
	}
	return slice, nil
}

func adviceOn(err error) string {
	switch {
	case apierrors.IsUnauthorized(err):
		return " (its token has expired or been revoked: run coppice connect again)"
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
		return " (check that --kcp-kubeconfig is what coppice connect wrote for that export)"
	}
	return ""
}

// checkNamespace fails only if the agent's own is known to be missing.
func (s *sources) checkNamespace(ctx context.Context) error {
	if apierrors.IsNotFound(s.inCluster.Get().AbsPath("/api/v1/namespaces", s.Namespace).Do(ctx).Error()) {
		return fmt.Errorf("the service cluster has no namespace %s, in which the agent is to keep its renewed token", s.Namespace)
	}
	return nil
}

// urlsIn returns those that can be used, and an error for any other.
func urlsIn(slice *apisv1alpha1.APIExportEndpointSlice) (urls []string, err error) {
	for _, endpoint := range slice.Status.Endpoints {
		if problem := syncer.CheckEndpoint(endpoint.URL); problem != nil {
			err = problem
		} else {
			urls = append(urls, endpoint.URL)
		}
	}
	return urls, err
}

// exportWorkspace leads to the workspace of the slice's export.
func (s *sources) exportWorkspace(slice *apisv1alpha1.APIExportEndpointSlice) *rest.Config {
	config := s.workspace()
	if path := slice.Spec.Export.Path; path != "" {
		config.Host = client.BaseOf(config.Host) + "/clusters/" + path
	}
	return config
}

// kindOf compiles a PublishedResource, and looks its resources up.
func (s *sources) kindOf(ctx context.Context, resource *v1alpha1.PublishedResource) (*syncer.Kind, *publish.API, error) {
	compiled, err := rules.Compile(&resource.Spec)
	if err != nil {
		return nil, nil, err
	}
	api, err := s.kinds.Describe(ctx, &resource.Spec)
	if err != nil {
		return nil, nil, err
	}
	kind := &syncer.Kind{
		Revision: fmt.Sprint(resource.UID, "/", resource.Generation), Source: api.Source, Exported: api.Exported, BuiltIn: api.BuiltIn,
		Rules: compiled, Related: map[schema.GroupVersionResource]publish.Endpoint{},
	}
	for _, rule := range compiled.Related {
		related := rule.Resources[v1alpha1.Service]
		if kind.Related[related], err = s.kinds.Find(ctx, related); err != nil {
			return nil, nil, fmt.Errorf("the related resource %s: %w", rule.Identifier, err)
		}
	}
	return kind, api, errors.Join(kind.Check(), compiled.CheckPaths(api.Fields))
}

// removalKind returns a kind that only removes what was made, so that a mistake in the rules does not hold up tenants' deletions.
func (s *sources) removalKind(
	ctx context.Context, resource *v1alpha1.PublishedResource, source, exported publish.Endpoint,
) (*syncer.Kind, error) {
	kind := &syncer.Kind{
		Revision: fmt.Sprint("removal ", resource.Generation), Source: source, Exported: exported,
		Rules: rules.ForRemoval(&resource.Spec), Related: map[schema.GroupVersionResource]publish.Endpoint{},
	}
	var served []*rules.Related
	for _, rule := range kind.Rules.Related {
		related := rule.Resources[v1alpha1.Service]
		if found, err := s.kinds.Find(ctx, related); err == nil {
			kind.Related[related], served = found, append(served, rule)
		} else if fault.ReasonOf(err, "") == "" {
			return nil, err
		}
	}
	kind.Rules.Related = served
	return kind, nil
}
