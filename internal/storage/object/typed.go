package object

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Object is a pointer to the Go type of a kind.
type Object interface {
	runtime.Object
	metav1.Object
}

// TypedStore is how the server itself reads and writes one resource, by its Go
// type. Its writes skip validation and admission, but not the write pipeline.
type TypedStore[T any] struct {
	Resource Resource
	Codec    Codec

	objects *Store
}

// NewTypedStore returns the typed store of a resource. It adds kcp.io/cluster to the codec.
func NewTypedStore[T any, _ interface {
	*T
	Object
}](objects *Store, resource Resource, codec Codec) *TypedStore[T] {
	return &TypedStore[T]{Resource: resource, Codec: Annotated(codec), objects: objects}
}

// Objects returns the store that the store belongs to.
func (t *TypedStore[T]) Objects() *Store { return t.objects }

// asObject cannot fail: NewTypedStore has checked the type.
func asObject[T any](obj *T) Object { return any(obj).(Object) }

// Key returns where an object lies.
func (t *TypedStore[T]) Key(cluster logicalcluster.ID, namespace, name string) kv.Key {
	return t.Resource.Ref(cluster, namespace, name).Key()
}

// Get returns the object, or nil.
func (t *TypedStore[T]) Get(r *kv.Reader, cluster logicalcluster.ID, namespace, name string) (*T, error) {
	stored, err := t.objects.Get(r, t.Resource.Ref(cluster, namespace, name))
	if err == nil && r.InTransaction() {
		err = t.remember(stored) // since a write is likely to follow, whose hooks want it again
	}
	if err != nil {
		return nil, err
	}
	return t.Open(stored)
}

// List returns the committed objects of a cluster, or of one namespace in it.
func (t *TypedStore[T]) List(r *kv.Reader, cluster logicalcluster.ID, namespace string) ([]*T, error) {
	var all []*T
	for entry, err := range r.Scan(t.Resource.In(cluster, namespace)) {
		if err != nil {
			return nil, err
		}
		obj, err := t.Decode(r.Context(), entry)
		if err != nil {
			return nil, err
		}
		all = append(all, obj)
	}
	return all, nil
}

// Decode returns the object in an entry. It returns nil for nil.
func (t *TypedStore[T]) Decode(ctx context.Context, entry *kv.Entry) (*T, error) {
	stored, err := t.objects.Open(ctx, entry)
	if err != nil {
		return nil, err
	}
	return t.Open(stored)
}

// Open decodes a stored object. It returns nil for nil.
func (t *TypedStore[T]) Open(stored *Stored) (*T, error) {
	if stored == nil {
		return nil, nil
	}
	if obj, known := any(stored.typed).(*T); known {
		copied := asObject(obj).DeepCopyObject().(Object)
		Annotate(copied, core.ClusterAnnotation, string(stored.Cluster))
		return any(copied).(*T), versioner.UpdateObject(copied, uint64(stored.Revision))
	}
	obj := new(T)
	if err := decode(t.Codec, stored, stored.Revision, asObject(obj)); err != nil {
		return nil, err
	}
	return obj, nil
}

// Put creates or replaces an object. A new one gets its UID and creation time.
func (t *TypedStore[T]) Put(tx *kv.Tx, cluster logicalcluster.ID, typed *T) error {
	obj := asObject(typed)
	ref := t.Resource.Ref(cluster, obj.GetNamespace(), obj.GetName())
	old, err := t.objects.Get(&tx.Reader, ref)
	if err != nil {
		return err
	}
	if old == nil {
		obj.SetUID(uuid.NewUUID())
		obj.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
		if t.isJSON() { // only such kinds count generations
			obj.SetGeneration(1)
		}
	}
	if t.isJSON() && t.objects.kinds[t.Resource] != nil && (old == nil || old.SchemaHash == "") {
		// The kind's hooks encode it, once they have made their changes.
		_, err = t.objects.Write(tx, old, &Stored{Ref: ref, typed: obj.DeepCopyObject().(Object)})
		return err
	}
	next, err := encode(t.Codec, ref, obj)
	if err == nil {
		next, err = t.keepEmpty(old, next)
	}
	if err == nil {
		_, err = t.objects.Write(tx, old, next)
	}
	return err
}

func (t *TypedStore[T]) isJSON() bool {
	_, is := t.Codec.(annotated).Codec.(JSONCodec)
	return is
}

// remember has a stored object, which may be nil, keep its Go type: a copy of that costs a tenth of decoding JSON again.
func (t *TypedStore[T]) remember(stored *Stored) error {
	if stored == nil || stored.typed != nil || !t.isJSON() {
		return nil
	}
	obj, err := t.Open(stored)
	if err == nil {
		t.attach(stored, obj)
	}
	return err
}

// attach gives a stored object the Go type that it was made from, which nobody may use afterwards.
func (t *TypedStore[T]) attach(stored *Stored, typed *T) {
	if !t.isJSON() {
		return
	}
	meta := any(typed).(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
	delete(meta.Annotations, core.ClusterAnnotation)
	if len(meta.Annotations) == 0 {
		meta.Annotations = nil
	}
	meta.ResourceVersion = ""
	stored.typed, stored.meta = asObject(typed), meta
}

// encodeOver returns an object, which nobody may use afterwards, as it is stored in place of source.
func (t *TypedStore[T]) encodeOver(source *Stored, typed *T) (*Stored, error) {
	next, err := encode(t.Codec, source.Ref, asObject(typed))
	if err == nil {
		next, err = t.keepEmpty(source, next)
	}
	if err == nil {
		t.attach(next, typed)
	}
	return next, err
}

// Ensure creates the object unless one of its name exists.
func (t *TypedStore[T]) Ensure(tx *kv.Tx, cluster logicalcluster.ID, typed *T) error {
	obj := asObject(typed)
	if entry, err := tx.Get(t.Key(cluster, obj.GetNamespace(), obj.GetName())); err != nil || entry != nil {
		return err
	}
	return t.Put(tx, cluster, typed)
}

// Edit writes an object back as change leaves it. It does nothing if there is no such object.
func (t *TypedStore[T]) Edit(tx *kv.Tx, cluster logicalcluster.ID, namespace, name string, change func(*T) error) error {
	obj, err := t.Get(&tx.Reader, cluster, namespace, name)
	if err != nil || obj == nil {
		return err
	}
	if err := change(obj); err != nil {
		return err
	}
	return t.Put(tx, cluster, obj)
}

// Refresh writes an object back unchanged, so that its rules run again.
func (t *TypedStore[T]) Refresh(tx *kv.Tx, cluster logicalcluster.ID, namespace, name string) error {
	return t.Edit(tx, cluster, namespace, name, func(*T) error { return nil })
}

// Remove does what a DELETE would. It does nothing if there is no such object.
func (t *TypedStore[T]) Remove(tx *kv.Tx, cluster logicalcluster.ID, namespace, name string) error {
	old, err := t.objects.Get(&tx.Reader, t.Resource.Ref(cluster, namespace, name))
	if err != nil || old == nil {
		return err
	}
	return t.objects.Remove(tx, old)
}

// decodedSizeFactor is about how much larger an object is in memory than stored.
const decodedSizeFactor = 3

// Projection caches what project makes of single objects. project gets nil for an
// absent one, and its result must be no larger than the object.
func Projection[T, V any](t *TypedStore[T], project func(*T) (V, error)) *kv.KeyProjection[V] {
	return kv.NewKeyProjection(func(ctx context.Context, entry *kv.Entry) (none V, size int, err error) {
		obj, err := t.Decode(ctx, entry)
		if err != nil {
			return none, 0, err
		}
		if entry != nil {
			size = decodedSizeFactor * len(entry.Value)
		}
		projected, err := project(obj)
		return projected, size, err
	})
}

// ListProjection caches what project makes of all objects below a prefix, such as
// those of one cluster. Its result must be no larger than the objects.
func ListProjection[T, V any](t *TypedStore[T], project func([]*T) (V, error)) *kv.PrefixProjection[V] {
	return kv.NewPrefixProjection(func(ctx context.Context, entries []*kv.Entry) (none V, size int, err error) {
		objs := make([]*T, len(entries))
		for i, entry := range entries {
			if objs[i], err = t.Decode(ctx, entry); err != nil {
				return none, 0, err
			}
			size += decodedSizeFactor * len(entry.Value)
		}
		projected, err := project(objs)
		return projected, size, err
	})
}
