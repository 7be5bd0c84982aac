package admissionchain

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Chain admits a write in this order: the create checks; the mutating plugins; reserved metadata; the kind's Mutate,
// which therefore has the last word; the upstream validation; the kind's Validate; the validating plugins.
type Chain struct {
	objects  *object.Store
	clusters *directory.Directory
	kinds    map[object.Resource]KindHooks

	mutating, validating []Plugin
}

// New returns a chain that admits nothing before Freeze.
func New(clusters *directory.Directory) *Chain {
	return &Chain{objects: clusters.Store.Objects(), clusters: clusters}
}

// Config is all that a chain runs.
type Config struct {
	// Kinds has at most one entry for a resource, so their order does not matter.
	Kinds []KindHooks
	// Mutating and Validating run in the order given.
	Mutating, Validating []Plugin
}

// Freeze gives the chain its hooks and plugins, once. They come after New because the kinds that
// bring them ask ServerOwns, at request time, which metadata is reserved.
func (c *Chain) Freeze(config Config) error {
	if c.kinds != nil {
		return errors.New("the admission chain is frozen already")
	}
	kinds := map[object.Resource]KindHooks{}
	for _, kind := range config.Kinds {
		if _, again := kinds[kind.resource]; again {
			return fmt.Errorf("%s has been given admission hooks twice", kind.resource)
		}
		kinds[kind.resource] = kind
	}
	c.kinds, c.mutating, c.validating = kinds, config.Mutating, config.Validating
	return nil
}

func (c *Chain) admit(w *Write) error {
	if c.kinds == nil {
		return errors.New("a write has come before the admission chain was frozen")
	}
	a, target, r := w.Attributes, w.Target, w.Reader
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
	if w.Virtual != nil && w.Virtual.Prepare != nil && obj != nil && a.GetSubresource() == "" {
		if err := w.Virtual.Prepare(a, obj); err != nil {
			return err
		}
	}
	if err := c.runMutating(w); err != nil {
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
		if err := kind.mutate(w); err != nil {
			return err
		}
	}
	return c.annotateLocation(r, target, obj, kind.hasPath)
}

// runMutating runs the plugins, and once more if one asks for it because the object has changed.
func (c *Chain) runMutating(w *Write) error {
	for reinvocation := w.GetReinvocationContext(); ; reinvocation.SetIsReinvoke() {
		if err := runPlugins(c.mutating, w); err != nil {
			return err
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

// annotateLocation makes the two annotations true that say where an object lives.
func (c *Chain) annotateLocation(r *kv.Reader, target *object.Target, obj metav1.Object, hasPath bool) error {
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

func (c *Chain) validate(w *Write) error {
	if w.Virtual != nil && w.Virtual.Check != nil {
		if err := w.Virtual.Check(w.Attributes); err != nil {
			return err
		}
	}
	if validate := c.kinds[w.Target.Resource].validate; validate != nil {
		if err := validate(w); err != nil {
			return err
		}
	}
	return runPlugins(c.validating, w)
}

func runPlugins(plugins []Plugin, w *Write) error {
	for _, plugin := range plugins {
		if !plugin.For.Has(w.Target.Resource) {
			continue
		}
		if err := plugin.Run(w); err != nil {
			return err
		}
	}
	return nil
}
