// Package admissionchain is the one admission chain, through which every write by a client passes.
package admissionchain

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Chain admits a write in this order: the containers exist; the mutating
// plugins; reserved metadata; the kind's Mutate, which so has the last word;
// the stock validation; the kind's Validate; the validating plugins.
type Chain struct {
	objects  *object.Store
	clusters *directory.Directory
	kinds    map[object.Resource]kindRules

	mutating   []admission.MutationInterface
	validating []admission.ValidationInterface
}

var (
	_ admission.MutationInterface   = (*Chain)(nil)
	_ admission.ValidationInterface = (*Chain)(nil)
)

// NewChain returns a chain with no plugins and no rules.
func NewChain(clusters *directory.Directory) *Chain {
	return &Chain{objects: clusters.Store.Objects(), clusters: clusters, kinds: map[object.Resource]kindRules{}}
}

// AddMutating appends a plugin that sees every resource. It finds the
// workspace with logicalcluster.From, and the resource with catalog.EntryFrom.
func (c *Chain) AddMutating(plugin admission.MutationInterface) {
	c.mutating = append(c.mutating, plugin)
}

// AddValidating is AddMutating for the second phase.
func (c *Chain) AddValidating(plugin admission.ValidationInterface) {
	c.validating = append(c.validating, plugin)
}

// Handles implements admission.Interface.
func (*Chain) Handles(admission.Operation) bool { return true }

// Admit implements admission.MutationInterface.
func (c *Chain) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return object.APIError(c.admit(ctx, a, o))
}

func (c *Chain) admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	target, r := object.TargetFrom(ctx), c.objects.DB.Read(ctx)
	kind := c.kinds[target.Resource]
	obj := storedObject(a, target)
	if obj != nil {
		object.Annotate(obj, core.ClusterAnnotation, string(target.Cluster))
	}
	if obj != nil && a.GetOperation() == admission.Create {
		// The store checks again, but a dry run never gets there, and a doomed object should reach no webhook.
		if err := c.objects.CheckContainers(r, target.Resource.Ref(target.Cluster, obj.GetNamespace(), obj.GetName())); err != nil {
			return err
		}
	}
	if prepare := termsOf(ctx).Prepare; prepare != nil && obj != nil && a.GetSubresource() == "" {
		if err := prepare(a, obj); err != nil {
			return err
		}
	}
	if err := c.runMutating(ctx, a, o); err != nil {
		return err
	}
	obj = storedObject(a, target)
	if obj == nil {
		return nil
	}
	if err := protectReserved(a, obj, kind); err != nil {
		return err
	}
	if kind.mutate != nil && a.GetSubresource() == "" {
		if err := kind.mutate(c.fresh(ctx), a, o); err != nil {
			return err
		}
	}
	return c.stamp(r, target, obj, kind.hasPath)
}

// fresh is the reader of a kind's rules, which may decide by what has just been written on another shard.
func (c *Chain) fresh(ctx context.Context) *kv.Reader {
	return c.objects.DB.Read(ctx).WithConsistency(kv.Fresh)
}

// runMutating runs the plugins, and once more if one asks for it because the object has changed.
func (c *Chain) runMutating(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	for reinvocation := a.GetReinvocationContext(); ; reinvocation.SetIsReinvoke() {
		for _, plugin := range c.mutating {
			if plugin.Handles(a.GetOperation()) {
				if err := plugin.Admit(ctx, a, o); err != nil {
					return err
				}
			}
		}
		if reinvocation.IsReinvoke() || !reinvocation.ShouldReinvoke() {
			return nil
		}
	}
}

// storedObject returns the object that the request will store, or nil: for a
// delete, a review, or a subresource of another kind such as a Scale.
func storedObject(a admission.Attributes, target *object.Target) metav1.Object {
	subresource := a.GetSubresource()
	if a.GetObject() == nil || target.Resource == (object.Resource{}) || subresource == "scale" ||
		(subresource != "" && a.GetOperation() != admission.Update) {
		return nil
	}
	obj, err := meta.Accessor(a.GetObject())
	if err != nil {
		return nil
	}
	return obj
}

// stamp makes the two annotations true that say where an object lives.
func (c *Chain) stamp(r *kv.Reader, target *object.Target, obj metav1.Object, hasPath bool) error {
	object.Annotate(obj, core.ClusterAnnotation, string(target.Cluster))
	if _, carries := obj.GetAnnotations()[core.PathAnnotation]; (!carries && !hasPath) || target.Resource == c.clusters.Store.Resource {
		return nil
	}
	info, err := c.clusters.Get(r, target.Cluster)
	path := logicalcluster.Path(target.Cluster)
	if info != nil {
		path = info.Path
	}
	object.Annotate(obj, core.PathAnnotation, string(path))
	return err
}

// Validate implements admission.ValidationInterface.
func (c *Chain) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	if check := termsOf(ctx).Check; check != nil {
		if err := check(a); err != nil {
			return object.APIError(err)
		}
	}
	for _, validate := range c.kinds[object.TargetFrom(ctx).Resource].validate {
		if err := validate(c.fresh(ctx), a, o); err != nil {
			return object.APIError(err)
		}
	}
	for _, plugin := range c.validating {
		if plugin.Handles(a.GetOperation()) {
			if err := plugin.Validate(ctx, a, o); err != nil {
				return object.APIError(err)
			}
		}
	}
	return nil
}

// WriteConstraints are further conditions on the writes of one request. Either may be nil.
type WriteConstraints struct {
	// Prepare may change the object that will be stored, before any plugin sees it. It sees no subresources.
	Prepare func(a admission.Attributes, obj metav1.Object) error
	// Check comes before any other validation of the chain.
	Check func(admission.Attributes) error
	// ByProvider marks a provider's write of its own resource through its view, which the consumer's policies do not see.
	ByProvider bool
}

type termsKey struct{}

// WithConstraints returns a context whose writes are held to the terms.
func WithConstraints(ctx context.Context, terms WriteConstraints) context.Context {
	return context.WithValue(ctx, termsKey{}, terms)
}

// ThroughVirtualWorkspace reports a request that a virtual workspace has let in, and not, or not only, its workspace's own roles.
func ThroughVirtualWorkspace(ctx context.Context) bool { return ctx.Value(termsKey{}) != nil }

// ByProvider reports the Terms' field of that name.
func ByProvider(ctx context.Context) bool { return termsOf(ctx).ByProvider }

func termsOf(ctx context.Context) WriteConstraints {
	terms, _ := ctx.Value(termsKey{}).(WriteConstraints)
	return terms
}
