package builtin

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// A storage's verbs are the interfaces that it implements. These types show a part of a store.

type withoutDeleteCollection struct{ singleObjectVerbs }

type singleObjectVerbs interface {
	rest.Storage
	rest.Scoper
	rest.SingularNameProvider
	rest.ResetFieldsStrategy
	rest.CreaterUpdater
	rest.Getter
	rest.Lister
	rest.Watcher
	rest.GracefulDeleter
	rest.MayReturnFullObjectDeleter
}

// writePart updates one part of an existing object.
type writePart struct{ store *registry.Store }

func (p writePart) New() runtime.Object { return p.store.New() }
func (p writePart) Destroy()            {}

func (p writePart) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return p.store.GetResetFields()
}

func (p writePart) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validateUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	const neverCreate = false
	return p.store.Update(ctx, name, info, validateCreate, validateUpdate, neverCreate, options)
}

// readWritePart adds get, and with it patch.
type readWritePart struct{ writePart }

func (p readWritePart) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return p.store.Get(ctx, name, options)
}

func (p readWritePart) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	return p.store.ConvertToTable(ctx, obj, options)
}
