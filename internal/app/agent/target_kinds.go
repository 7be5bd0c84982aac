package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/confine"
	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
)

var syncTargets = workload.SchemeGroupVersion.WithResource("synctargets")

func (s *sources) syncTarget(ctx context.Context) (*workload.SyncTarget, error) {
	target, err := client.Receive[workload.SyncTarget](ctx, s.inWorkspace.Get().AbsPath(pathOf(syncTargets), s.SyncTarget))
	if apierrors.IsUnauthorized(err) || client.IsHidden(err) {
		err = fmt.Errorf("%w (--kcp-kubeconfig must be from coppice workload sync %s, and its token valid)", err, s.SyncTarget)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the SyncTarget %s at %s: %w", s.SyncTarget, s.workspace().Host, err)
	}
	return target, nil
}

// viewsOf returns the URLs of a target's view, with that on its own shard first.
func viewsOf(target *workload.SyncTarget) (urls []string, _ error) {
	for _, view := range target.Status.VirtualWorkspaces {
		if err := syncer.CheckEndpoint(view.SyncerURL); err != nil {
			return nil, err
		}
		urls = append(urls, view.SyncerURL)
	}
	if len(urls) == 0 {
		return nil, errors.New("the SyncTarget has no URL yet")
	}
	return urls, nil
}

// targetKinds returns the kinds that the cluster can take, by name, and says of each other resource why it cannot.
func (s *sources) targetKinds(
	ctx context.Context, target *workload.SyncTarget,
) (kinds map[string]*syncer.Kind, incompatible map[schema.GroupResource]string, _ error) {
	urls, err := viewsOf(target)
	if err != nil {
		return nil, nil, err
	}
	config := s.workspace()
	config.Host = urls[0] + "/clusters/*"
	view, err := publish.NewCluster(config)
	if err != nil {
		return nil, nil, err
	}
	placed := &syncer.Placed{
		Provider: logicalcluster.ID(target.Annotations[core.ClusterAnnotation]), Target: target.Name,
		Terms: confine.Terms{Allow: target.Spec.Allow, Quota: target.Spec.NamespaceQuota},
	}
	terms, err := json.Marshal(placed)
	if err != nil {
		return nil, nil, err
	}
	kinds, incompatible = map[string]*syncer.Kind{}, map[schema.GroupResource]string{}
	add := func(name string, source, exported publish.Endpoint) (err error) {
		kind := &syncer.Kind{Revision: fmt.Sprint(string(terms), source, exported), Source: source, Exported: exported, Placed: placed}
		kinds[name] = kind
		return addStockRules(kind)
	}
	for _, resource := range target.Status.SyncedResources {
		name := resource.GroupResource()
		source, err := s.findAny(ctx, resource)
		if fault.ReasonOf(err, "") != "" {
			incompatible[name] = err.Error()
			continue
		}
		var exported publish.Endpoint
		if err == nil {
			exported, err = view.Find(ctx, source.Resource)
		}
		if err == nil {
			err = add(name.String(), source, exported)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return kinds, incompatible, add(syncer.NamespacesKind, syncer.Namespaces, syncer.Namespaces)
}

// findAny returns the first version of a resource that the cluster serves, or a Problem.
func (s *sources) findAny(ctx context.Context, resource workload.SyncedResource) (publish.Endpoint, error) {
	for _, version := range resource.Versions {
		found, err := s.kinds.Find(ctx, resource.GroupResource().WithVersion(version))
		if err == nil && found.Namespaced || err != nil && fault.ReasonOf(err, "") == "" {
			return found, err
		}
	}
	return publish.Endpoint{}, fault.Problemf(publish.KindNotFound, "the cluster has no namespaced resource %s in the versions %v",
		resource.GroupResource(), resource.Versions)
}

// addStockRules has what the cluster fills into a spec come back in the status, and what a workload names travel with it.
func addStockRules(kind *syncer.Kind) (err error) {
	resource := kind.Source.Resource.GroupResource()
	var spec v1alpha1.PublishedResourceSpec
	for _, field := range stock.Allocated[resource] {
		spec.Mutation.Status = append(spec.Mutation.Status, v1alpha1.Mutation{CEL: &v1alpha1.CELMutation{
			Path: "status." + field.Name, Expression: fmt.Sprintf("self.spec.?%s.orValue(%s)", field.Name, field.Empty),
		}})
	}
	if kind.Rules, err = rules.Compile(&spec); err != nil || !stock.Refers(resource) {
		return err
	}
	kind.Related = map[schema.GroupVersionResource]publish.Endpoint{}
	for _, related := range []publish.Endpoint{
		{Resource: stock.Secrets.WithVersion("v1"), Kind: "Secret", Namespaced: true},
		{Resource: stock.ConfigMaps.WithVersion("v1"), Kind: "ConfigMap", Namespaced: true},
	} {
		kind.Related[related.Resource] = related
		kind.Rules.Related = append(kind.Rules.Related,
			rules.Named(related.Resource.Resource, func(original *unstructured.Unstructured) []string {
				data, _ := original.MarshalJSON() // it has come as JSON
				return stock.Parse(data).Names(related.Resource.GroupResource())
			}))
	}
	return nil
}
