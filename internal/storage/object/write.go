package object

import (
	"cmp"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// MaxIndexKeys caps the index keys of one object, so that replacing all of
// them still fits in one transaction.
const MaxIndexKeys = 32

// Write changes an object from old, which was read through tx, to next. Old is
// nil for a create, and next for a delete. Write returns next as the kind's
// hooks left it. A terminating object whose last finalizer has gone is deleted.
func (s *Store) Write(tx *kv.Tx, old, next *Stored) (*Stored, error) {
	return s.writeFrom(tx, Origin{}, old, next)
}

func (s *Store) writeFrom(tx *kv.Tx, origin Origin, old, next *Stored) (written *Stored, _ error) {
	if s.pipeline == nil {
		return nil, errNoPipeline
	}
	err := tx.Nest(cmp.Or(next, old).Key(), func() (err error) {
		written, err = s.runPipeline(tx, origin, old, next)
		return err
	})
	return written, err
}

func (s *Store) runPipeline(tx *kv.Tx, origin Origin, old, next *Stored) (*Stored, error) {
	if next == nil {
		return nil, s.delete(tx, origin, old)
	}
	if old == nil {
		if err := s.CheckContainers(&tx.Reader, next.Ref); err != nil {
			return nil, err
		}
	}
	held := false
	if hooks := s.kinds[next.Resource]; hooks != nil {
		var err error
		if next, held, err = hooks.write(tx, old, next); err != nil {
			return nil, err
		}
	}
	meta, err := next.Meta()
	if err != nil {
		return nil, err
	}
	if old != nil && Terminating(meta) && len(meta.Finalizers) == 0 && !held {
		return next, s.delete(tx, origin, old)
	}
	if s.pipeline.Label != nil {
		if next, err = s.pipeline.Label(&tx.Reader, next); err != nil {
			return nil, err
		}
	}
	if same, err := changesNothing(old, next); err != nil || same {
		return old, err
	}
	if err := s.reindex(tx, old, next); err != nil {
		return nil, err
	}
	if err := s.put(tx, next); err != nil {
		return nil, err
	}
	return next, Notify(tx, s.pipeline.Observers, Change{next.Ref, old, next, origin})
}

// Place is Write for a sealed workspace, whose objects have passed the pipeline where they come from. It only keeps the indexes.
func (s *Store) Place(tx *kv.Tx, old, next *Stored, more ...Index) error {
	if err := s.reindex(tx, old, next, more...); err != nil {
		return err
	}
	if next == nil {
		tx.Delete(old.Key())
		return nil
	}
	return s.put(tx, next)
}

// WriteForClient is Write for an object that a client has asked for, which is held to quotas and limits.
func (s *Store) WriteForClient(tx *kv.Tx, old, next *Stored) error {
	written, err := s.writeFrom(tx, Origin{Client: true}, old, next)
	if err != nil {
		return err
	}
	return s.checkSpace(tx, old, written)
}

// CheckContainers runs the create checks for an object that is about to be created.
func (s *Store) CheckContainers(r *kv.Reader, ref Ref) error {
	for _, check := range s.pipeline.CreateChecks {
		if err := check(r, ref); err != nil {
			return err
		}
	}
	return nil
}

// Remove does what a DELETE would: it deletes the object, which was read through
// tx, or sets its deletionTimestamp if it has finalizers or its kind is deleted gracefully.
func (s *Store) Remove(tx *kv.Tx, old *Stored) error {
	meta, err := old.Meta()
	if err != nil || Terminating(meta) {
		return err
	}
	var next *Stored
	switch hooks := s.kinds[old.Resource]; {
	case len(meta.Finalizers) == 0 && !s.DeletesGracefully(old.Resource):
	case hooks != nil:
		next, err = hooks.terminating(old)
	default:
		next, err = old.withDeletionTimestamp()
	}
	if err == nil {
		_, err = s.Write(tx, old, next)
	}
	return err
}

// DeletesGracefully reports whether the resource's objects get a deletionTimestamp before they go, even without finalizers.
func (s *Store) DeletesGracefully(resource Resource) bool {
	hooks := s.kinds[resource]
	return hooks != nil && hooks.deletesGracefully()
}

// Touch writes an object again as it is, so that all transactions that have read it start over.
func (s *Store) Touch(tx *kv.Tx, ref Ref) error {
	entry, err := tx.Get(ref.Key())
	if entry != nil {
		tx.Put(entry.Key, entry.Value)
	}
	return err
}

func (s *Store) put(tx *kv.Tx, next *Stored) error {
	raw, err := s.Seal(tx.Context(), next)
	if err == nil {
		opened := *next
		opened.Revision, opened.stale = 0, false
		tx.PutOpened(next.Key(), raw, &opened)
	}
	return err
}

func (s *Store) delete(tx *kv.Tx, origin Origin, old *Stored) error {
	tx.Delete(old.Key())
	if hooks := s.kinds[old.Resource]; hooks != nil {
		if err := hooks.delete(tx, old); err != nil {
			return err
		}
	}
	if err := s.reindex(tx, old, nil); err != nil {
		return err
	}
	return Notify(tx, s.pipeline.Observers, Change{old.Ref, old, nil, origin})
}

func (s *Store) reindex(tx *kv.Tx, old, next *Stored, more ...Index) error {
	before, err := s.IndexKeys(old, more...)
	if err != nil {
		return err
	}
	after, err := s.IndexKeys(next, more...)
	if err != nil {
		return err
	}
	if len(after) > MaxIndexKeys && len(more) == 0 {
		return apierrors.NewForbidden(next.Resource.GroupResource(), next.Name,
			fmt.Errorf("it refers to %d other objects, such as owners, and the limit is %d", len(after), MaxIndexKeys))
	}
	for _, key := range before {
		if !slices.Contains(after, key) {
			tx.Delete(key)
		}
	}
	for _, key := range after {
		if !slices.Contains(before, key) {
			tx.Put(key, nil)
		}
	}
	return nil
}

// IndexKeys returns an object's keys in the pipeline's indexes, and in further ones. Nil has none.
func (s *Store) IndexKeys(stored *Stored, further ...Index) (keys []kv.Key, err error) {
	if stored == nil {
		return nil, nil
	}
	for _, index := range append(slices.Clip(s.pipeline.Indexes), further...) {
		if !index.For.Has(stored.Resource) {
			continue
		}
		more, err := index.Keys(stored)
		if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	return keys, nil
}
