package builtin

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Writer lets the server prepare, validate and store the objects of a kind whose Go type it does not know.
type Writer struct {
	Resource object.Resource
	Strategy rest.RESTCreateUpdateStrategy
	// Open and Put are those of the kind's table. Open must not be given nil.
	Open func(*object.Stored) (object.Object, error)
	Put  func(tx *kv.Tx, cluster logicalcluster.ID, obj object.Object) error
}

// Writer returns nil unless the kind is served and stored.
func (r *Registry) Writer(kind schema.GroupVersionKind) *Writer { return r.writers[kind] }

func (k *Kind[T]) writer(r *Registry) *Writer {
	return &Writer{
		Resource: k.Store.Resource,
		Strategy: k.strategy(r, k.Behaviour),
		Open: func(stored *object.Stored) (object.Object, error) {
			obj, err := k.Store.Open(stored)
			return any(obj).(object.Object), err
		},
		Put: func(tx *kv.Tx, cluster logicalcluster.ID, obj object.Object) error {
			return k.Store.Put(tx, cluster, typed[T](obj))
		},
	}
}
