package object

import (
	"context"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Derivation keeps a part of many objects in step with something that they share, such as a shard's URL, without writing them.
// It is applied to each object that is read. To clients, all of those objects have changed at the revision of the Epoch.
type Derivation struct {
	resource Resource
	epoch    kv.Key
	apply    func(r *kv.Reader, stored *Stored) (*Stored, error)
}

// Derived describes a Derivation of one kind.
type Derived[T any] struct {
	// Epoch is a key below kv.Epochs. The transaction that changes what is shared must write it.
	Epoch kv.Key
	// Concerns, if set, chooses the objects. Outdated reports whether Update may change one. Both must be quick, and so decode nothing.
	Concerns func(*Stored) bool
	Outdated func(r *kv.Reader, stored *Stored) (bool, error)
	Update   func(r *kv.Reader, ref Ref, obj *T) error
}

var epochs = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (int64, int, error) {
	if entry == nil {
		return 0, 0, nil
	}
	return entry.Revision, 0, nil
})

// Derive returns an entry of Pipeline.Derivations.
func (t *TypedStore[T]) Derive(derived Derived[T]) Derivation {
	return Derivation{t.Resource, derived.Epoch, func(r *kv.Reader, stored *Stored) (*Stored, error) {
		if derived.Concerns != nil && !derived.Concerns(stored) {
			return stored, nil
		}
		// The epoch is read first, so that a version never stands for older content than its own.
		epoch, err := epochs.Get(r, derived.Epoch)
		if err != nil || epoch == 0 {
			return stored, err
		}
		if stored.Revision != 0 {
			stored.Revision = max(stored.Revision, epoch)
		}
		if outdated, err := derived.Outdated(r, stored); err != nil || !outdated {
			return stored, err
		}
		obj, err := t.Open(stored)
		if err == nil {
			err = derived.Update(r, stored.Ref, obj)
		}
		if err != nil {
			return nil, err
		}
		next, err := t.encodeOver(stored, obj)
		if err != nil {
			return nil, err
		}
		next.Revision, next.Export, next.stale = stored.Revision, stored.Export, stored.stale
		return next, nil
	}}
}

// derive may change the object that it is given.
func (s *Store) derive(ctx context.Context, stored *Stored) (_ *Stored, err error) {
	derivations := s.derivations.Load()
	for i := 0; derivations != nil && i < len(*derivations) && err == nil; i++ {
		if derivation := &(*derivations)[i]; derivation.resource == stored.Resource {
			stored, err = derivation.apply(s.DB.Read(ctx), stored)
		}
	}
	return stored, err
}

// epochsOf returns the keys at whose writes the objects of a resource, of any origin, change with no event.
func (s *Store) epochsOf(resource Resource) (keys []kv.Range) {
	derivations := s.derivations.Load()
	for i := 0; derivations != nil && i < len(*derivations); i++ {
		if derivation := &(*derivations)[i]; derivation.resource.GroupResource() == resource.GroupResource() {
			keys = append(keys, derivation.epoch)
		}
	}
	return keys
}

// versionOf returns the resourceVersion of an entry's object. If that cannot be read, whoever opens it next finds out.
func (s *Store) versionOf(ctx context.Context, entry *kv.Entry) int64 {
	if resource, _, _ := PlaceOf(entry.Key); len(s.epochsOf(resource)) > 0 {
		if stored, err := s.Open(ctx, entry); err == nil {
			return stored.Revision
		}
	}
	return entry.Revision
}
