package object

import (
	"context"
	"maps"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
)

// SpareAnnotations keeps the server's annotations from counting against the limit on an object's. The registry checks that limit
// between a strategy's preparation and its warnings, so an object that would fail goes without them for that long.
// A custom object goes without its managedFields too, if they are known to be valid.
func SpareAnnotations(store *registry.Store, isServers func(key string) bool) {
	store.CreateStrategy, store.UpdateStrategy = sparingCreate{store.CreateStrategy,
		isServers}, sparingUpdate{store.UpdateStrategy, isServers}
}

type sparingCreate struct {
	rest.RESTCreateStrategy
	isServers func(string) bool
}

func (s sparingCreate) PrepareForCreate(ctx context.Context, obj runtime.Object) {
	s.RESTCreateStrategy.PrepareForCreate(ctx, obj)
	TargetFrom(ctx).putAside(obj, nil, s.isServers)
}

func (s sparingCreate) WarningsOnCreate(ctx context.Context, obj runtime.Object) []string {
	TargetFrom(ctx).putBack(obj.(metav1.Object))
	return s.RESTCreateStrategy.WarningsOnCreate(ctx, obj)
}

type sparingUpdate struct {
	rest.RESTUpdateStrategy
	isServers func(string) bool
}

func (s sparingUpdate) PrepareForUpdate(ctx context.Context, obj, old runtime.Object) {
	s.RESTUpdateStrategy.PrepareForUpdate(ctx, obj, old)
	TargetFrom(ctx).putAside(obj, old, s.isServers)
}

func (s sparingUpdate) WarningsOnUpdate(ctx context.Context, obj, old runtime.Object) []string {
	TargetFrom(ctx).putBack(obj.(metav1.Object))
	return s.RESTUpdateStrategy.WarningsOnUpdate(ctx, obj, old)
}

func (t *Target) putAside(next, old runtime.Object, isServers func(string) bool) {
	t.hideManagedFields(next, old)
	obj := next.(metav1.Object)
	t.annotations = nil
	if all := obj.GetAnnotations(); apivalidation.ValidateAnnotationsSize(all) != nil {
		own := maps.Clone(all)
		maps.DeleteFunc(own, func(key, _ string) bool { return isServers(key) })
		t.annotations = all
		obj.SetAnnotations(own)
	}
}

func (t *Target) putBack(obj metav1.Object) {
	t.showManagedFields()
	if t.annotations != nil {
		obj.SetAnnotations(t.annotations)
	}
}
