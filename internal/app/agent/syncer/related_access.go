package syncer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// reach is what a tenant's rule may do in a namespace of the service cluster.
type reach int

const (
	// own is a namespace of the tenant's, all of which is within reach.
	own reach = iota
	// shared is one that the provider has chosen, or the scope of the cluster. Only the tenant's objects there are within reach.
	shared
	// absent is one that does not exist, or is another's. A tenant cannot tell which.
	absent
)

func (r *relatedSync) reachOf(ctx context.Context, name string) (reach, error) {
	if name == "" {
		return shared, nil
	}
	withCopy := name == r.primary.Copy.GetNamespace()
	if !withCopy {
		r.follow(v1alpha1.Service, namespaces, "", name)
	}
	namespace, err := find(ctx, r.cluster.Resource(namespaces), name)
	switch {
	case err != nil || namespace == nil || namespace.GetDeletionTimestamp() != nil:
		return absent, err
	case r.isTenants(namespace):
		return own, nil
	case withCopy || r.namesOutright(name):
		return shared, nil
	}
	return absent, nil
}

// namesOutright reports a namespace of the service cluster that the rule has chosen, whatever the tenant writes.
func (r *relatedSync) namesOutright(name string) bool {
	locator := r.rule.Namespaces
	return locator != nil && locator.Fixed && (locator.Constant == name || locator.Constant == "" && r.rule.Origin == v1alpha1.Service)
}

// mayRead reports whether an object outside the tenant's namespaces is the tenant's, or is meant for everyone.
func (r *relatedSync) mayRead(source *unstructured.Unstructured) bool {
	if o, isCopy := ownerOf(source); isCopy {
		return o.Cluster == r.Cluster
	}
	names := r.rule.Names
	return names.Constant != "" || names.Fixed && r.namesOutright(source.GetNamespace()) || r.bearsID(source.GetName()) ||
		slices.Contains(slices.Collect(maps.Values(source.GetLabels())), r.Cluster) ||
		slices.ContainsFunc(source.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return o.UID == r.primary.Copy.GetUID() })
}

// bearsID reports a name that starts with the consumer's id. Anywhere else in a name, a tenant might have put another's.
func (r *relatedSync) bearsID(name string) bool { return strings.HasPrefix(name, r.Cluster+"-") }

// prepareToWrite refuses a place in the service cluster at which two tenants could meet. It reports false for one that is not ready.
func (r *relatedSync) prepareToWrite(ctx context.Context, place types.NamespacedName) (bool, error) {
	reach, err := r.reachOf(ctx, place.Namespace)
	switch {
	case err != nil:
		return false, err
	case reach == shared && !r.bearsID(place.Name):
		return false, fault.Problemf(rules.Failed,
			"the %s %s is not copied: where tenants share a namespace, the provider's rule must start its name with %s-",
			r.to.Kind, place.Name, r.Cluster)
	case reach == shared || reach == own && place.Namespace == r.primary.Copy.GetNamespace():
		return true, nil
	case r.namesOutright(place.Namespace):
		return false, fault.Problemf(refused, "the service cluster has no namespace %s", place.Namespace)
	}
	return r.joinNamespace(ctx, place.Namespace, false)
}

// describe returns a rule's resource on one side.
func (p *pass) describe(ctx context.Context, side v1alpha1.Side, rule *rules.Related) (publish.Endpoint, error) {
	k, resource := p.kind, rule.Resources[side]
	if inCluster, ok := k.Related[resource]; side == v1alpha1.Service || ok && resource.Group == "" {
		return inCluster, nil
	}
	k.engine.mu.Lock()
	found, ok := k.discovered[resource]
	k.engine.mu.Unlock()
	if ok {
		return found, nil
	}
	virtual, err := publish.NewCluster(k.engine.coppice.in(p.url, "*"))
	if err == nil {
		found, err = virtual.Find(ctx, resource)
	}
	if err == nil {
		k.engine.mu.Lock()
		defer k.engine.mu.Unlock()
		k.discovered[resource] = found
	}
	return found, err
}

// get returns nil for a related object that does not exist.
func (p *pass) get(
	ctx context.Context, side v1alpha1.Side, resource schema.GroupVersionResource, namespace, name string,
) (*unstructured.Unstructured, error) {
	object, err := find(ctx, p.objects(side, resource, namespace), name)
	return object, p.explainRead(ctx, side, resource, namespace, err)
}

func (p *pass) list(
	ctx context.Context, side v1alpha1.Side, resource schema.GroupVersionResource, namespace string, options metav1.ListOptions,
) ([]unstructured.Unstructured, error) {
	list, err := p.objects(side, resource, namespace).List(ctx, options)
	if err != nil {
		return nil, p.explainRead(ctx, side, resource, namespace, err)
	}
	return list.Items, nil
}

// explainRead also mends the cause if it can, for the next attempt.
func (p *pass) explainRead(
	ctx context.Context, side v1alpha1.Side, resource schema.GroupVersionResource, namespace string, err error,
) error {
	switch {
	case side == v1alpha1.Workspace:
		return needsClaim(resource, err)
	case resource == secrets && apierrors.IsForbidden(err):
		return errors.Join(err, p.kind.engine.AllowSecrets(ctx, namespace))
	}
	return err
}
