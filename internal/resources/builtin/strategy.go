package builtin

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// strategy presents a Behaviour as the upstream registry's strategies.
type strategy[T any] struct {
	runtime.ObjectTyper
	names.NameGenerator
	kind      *Kind[T]
	behaviour Behaviour[T]
}

func (k *Kind[T]) strategy(r *Registry, behaviour Behaviour[T]) strategy[T] {
	return strategy[T]{r.Scheme, names.SimpleNameGenerator, k, behaviour}
}

// typed returns nil for nil.
func typed[T any](obj runtime.Object) *T {
	t, _ := any(obj).(*T)
	return t
}

func (s strategy[T]) NamespaceScoped() bool                    { return s.kind.Namespaced }
func (s strategy[T]) AllowCreateOnUpdate(context.Context) bool { return s.kind.CreateOnUpdate }
func (s strategy[T]) Canonicalize(runtime.Object)              {}

func (s strategy[T]) AllowUnconditionalUpdate(context.Context) bool {
	return !s.kind.RequireResourceVersion
}

func (s strategy[T]) PrepareForCreate(ctx context.Context, obj runtime.Object) {
	s.PrepareForUpdate(ctx, obj, nil)
}

func (s strategy[T]) PrepareForUpdate(ctx context.Context, obj, old runtime.Object) {
	// Objects from the store have no kind, and this one will be compared with them.
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	if s.behaviour.Prepare != nil {
		s.behaviour.Prepare(ctx, typed[T](obj), typed[T](old))
	}
}

func (s strategy[T]) Validate(ctx context.Context, obj runtime.Object) field.ErrorList {
	return s.ValidateUpdate(ctx, obj, nil)
}

func (s strategy[T]) ValidateUpdate(ctx context.Context, obj, old runtime.Object) field.ErrorList {
	if s.behaviour.Validate == nil {
		return nil
	}
	return s.behaviour.Validate(ctx, typed[T](obj), typed[T](old))
}

func (s strategy[T]) WarningsOnCreate(ctx context.Context, obj runtime.Object) []string {
	return s.WarningsOnUpdate(ctx, obj, nil)
}

func (s strategy[T]) WarningsOnUpdate(ctx context.Context, obj, old runtime.Object) []string {
	if s.behaviour.Warnings == nil {
		return nil
	}
	return s.behaviour.Warnings(ctx, typed[T](obj), typed[T](old))
}

func (s strategy[T]) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	if len(s.behaviour.Resets) == 0 {
		return nil
	}
	set := fieldpath.NewSet()
	for _, dotted := range s.behaviour.Resets {
		var path fieldpath.Path
		for name := range strings.SplitSeq(dotted, ".") {
			path = append(path, fieldpath.PathElement{FieldName: &name})
		}
		set.Insert(path)
	}
	return map[fieldpath.APIVersion]*fieldpath.Set{fieldpath.APIVersion(s.kind.GroupVersion.String()): set}
}
