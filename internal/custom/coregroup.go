package custom

import (
	"context"
	"maps"

	"k8s.io/apiextensions-apiserver/pkg/registry/customresource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
)

// standInGroup replaces the core group during validation, since the stock one
// demands the apiVersion "<group>/<version>" even if the group is empty.
const standInGroup = "core.invalid"

func inStandInGroup(obj runtime.Object) runtime.Object {
	u, ok := obj.(*unstructured.Unstructured)
	if !ok || u.GroupVersionKind().Group != "" {
		return obj
	}
	u = &unstructured.Unstructured{Object: maps.Clone(u.Object)}
	u.SetAPIVersion(standInGroup + "/" + u.GroupVersionKind().Version)
	return u
}

type coreGroupCreate struct{ rest.RESTCreateStrategy }

func (s coreGroupCreate) Validate(ctx context.Context, obj runtime.Object) field.ErrorList {
	return s.RESTCreateStrategy.Validate(ctx, inStandInGroup(obj))
}

type coreGroupUpdate struct{ rest.RESTUpdateStrategy }

func (s coreGroupUpdate) ValidateUpdate(ctx context.Context, obj, old runtime.Object) field.ErrorList {
	return s.RESTUpdateStrategy.ValidateUpdate(ctx, inStandInGroup(obj), inStandInGroup(old))
}

// coreGroupStatus brings a store of its own, because that of the stock /status cannot be reached.
type coreGroupStatus struct {
	*customresource.StatusREST
	store registry.Store
}

func (s *coreGroupStatus) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validateUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	const neverCreate = false
	return s.store.Update(ctx, name, info, validateCreate, validateUpdate, neverCreate, options)
}

// moveToCoreGroup takes strategies of standInGroup. /scale writes through the resource's own store.
func (s *storages) moveToCoreGroup(stock *customresource.StatusREST, create rest.RESTCreateStrategy, update, status rest.RESTUpdateStrategy) {
	store := s.resource.Store
	store.CreateStrategy, store.UpdateStrategy = coreGroupCreate{create}, coreGroupUpdate{update}
	if stock != nil {
		own := &coreGroupStatus{stock, *store}
		own.store.UpdateStrategy = coreGroupUpdate{status}
		s.status = own
	}
}
