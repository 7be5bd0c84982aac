package customresource

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
)

// standInGroup replaces the core group during validation, since the upstream one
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
