package object

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// MaxIndexKeys caps the index keys of one object, so that replacing all of
// them still fits in one transaction.
const MaxIndexKeys = 32

// Store reads and writes objects. Its guards, rules and indexes are set while
// the server is assembled, before any request.
type Store struct {
	DB *kv.DB
	// Transformer returns what encrypts a resource at rest. It, or its result, may be nil.
	Transformer func(Resource) value.Transformer
	// Mark, if set, has the last word on each object that is written. It returns
	// the object with the marks that say which providers see it.
	Mark func(r *kv.Reader, next *Stored) (*Stored, error)
	// CheckWrite, if set, may refuse a client's write that leaves an object in the store,
	// but for the mark of deletion. Old is nil for a create.
	CheckWrite func(ctx context.Context, old, next *Stored) error
	// CheckBytes, if set, may refuse room for what the server keeps for a workspace beside its objects.
	CheckBytes func(ctx context.Context, cluster logicalcluster.ID, bytes int) error

	guards    []Guard
	rules     map[Resource]rules
	indexes   []Index
	observers []Observer

	counts kv.Memo[int64] // of the entries in a range at a revision
	recent recentVersions
}

// Guard refuses a new object whose container is missing or going. It reads the
// container through r, so that a transaction depends on its staying as it is.
type Guard func(r *kv.Reader, ref Ref) error

// AddGuard checks each new object of every resource.
func (s *Store) AddGuard(guard Guard) { s.guards = append(s.guards, guard) }

// CheckContainers runs the guards for an object that is about to be created.
func (s *Store) CheckContainers(r *kv.Reader, ref Ref) error {
	for _, guard := range s.guards {
		if err := guard(r, ref); err != nil {
			return err
		}
	}
	return nil
}

// Index returns the keys, below kv.Indexes, that exist for as long as the object looks like this.
type Index func(*Stored) ([]kv.Key, error)

// AddIndex keeps an index over the objects of every resource.
func (s *Store) AddIndex(index Index) { s.indexes = append(s.indexes, index) }

// Observer sees a change in its transaction, after the object's own rules, and
// may write other keys or refuse. Old is nil for a create, and next for a delete.
type Observer func(tx *kv.Tx, ref Ref, old, next *Stored) error

// AddObserver watches the objects of every resource, so it should return at once for most.
func (s *Store) AddObserver(observer Observer) { s.observers = append(s.observers, observer) }

func (s *Store) observe(tx *kv.Tx, ref Ref, old, next *Stored) error {
	for _, observer := range s.observers {
		if err := observer(tx, ref, old, next); err != nil {
			return err
		}
	}
	return nil
}

// Get returns the object, or nil.
func (s *Store) Get(r *kv.Reader, ref Ref) (*Stored, error) {
	entry, err := r.Get(ref.Key())
	if err != nil {
		return nil, err
	}
	return s.Open(r.Context(), entry)
}

// Open reads an entry's header and decrypts its data. It returns nil for nil.
func (s *Store) Open(ctx context.Context, entry *kv.Entry) (*Stored, error) {
	if entry == nil {
		return nil, nil
	}
	if err := entry.Err(); err != nil {
		return nil, err
	}
	stored := &Stored{Ref: RefOf(entry.Key), Revision: entry.Revision}
	var err error
	if stored.Value, err = unmarshalValue(entry.Value); err != nil {
		return nil, s.damaged(entry.Key)
	}
	if transformer := s.transformer(stored.Resource); transformer != nil {
		if stored.Data, stored.stale, err = transformer.TransformFromStorage(ctx, stored.Data, sealedTo(entry.Key)); err != nil {
			return nil, storage.NewInternalError(fmt.Errorf("cannot read %s: %w", stored.Ref, err))
		}
	}
	if !entry.HasChecksum() && !stored.wellFormed() {
		return nil, s.damaged(entry.Key)
	}
	return stored, nil
}

// sealedTo binds ciphertext to its key, but not to --etcd-prefix: a backup can be restored under another.
func sealedTo(key kv.Key) value.Context { return value.DefaultContext(key) }

func (s *Store) transformer(resource Resource) value.Transformer {
	if s.Transformer == nil {
		return nil
	}
	return s.Transformer(resource)
}

// Write changes an object from old, which was read through tx, to next. Old is
// nil for a create, and next for a delete. Write returns next as the kind's
// rules left it. A terminating object that nothing holds any more is deleted.
func (s *Store) Write(tx *kv.Tx, old, next *Stored) (written *Stored, _ error) {
	err := tx.Nest(cmp.Or(next, old).Key(), func() (err error) {
		written, err = s.write(tx, old, next)
		return err
	})
	return written, err
}

func (s *Store) write(tx *kv.Tx, old, next *Stored) (*Stored, error) {
	if next == nil {
		return nil, s.delete(tx, old)
	}
	if old == nil {
		if err := s.CheckContainers(&tx.Reader, next.Ref); err != nil {
			return nil, err
		}
	}
	held := false
	if rules := s.rules[next.Resource]; rules != nil {
		var err error
		if next, held, err = rules.write(tx, old, next); err != nil {
			return nil, err
		}
	}
	meta, err := next.Meta()
	if err != nil {
		return nil, err
	}
	if old != nil && Terminating(meta) && len(meta.Finalizers) == 0 && !held {
		return next, s.delete(tx, old)
	}
	if s.Mark != nil {
		if next, err = s.Mark(&tx.Reader, next); err != nil {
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
	return next, s.observe(tx, next.Ref, old, next)
}

// Remove does what a DELETE would: it deletes the object, which was read through
// tx, or marks it if it has finalizers or its kind needs time to go.
func (s *Store) Remove(tx *kv.Tx, old *Stored) error {
	meta, err := old.Meta()
	if err != nil || Terminating(meta) {
		return err
	}
	var next *Stored
	if len(meta.Finalizers) > 0 || s.DeletesGracefully(old.Resource) {
		next, err = old.marked()
	}
	if err == nil {
		_, err = s.Write(tx, old, next)
	}
	return err
}

// DeletesGracefully reports whether the resource's objects are marked before they go, even without finalizers.
func (s *Store) DeletesGracefully(resource Resource) bool {
	rules := s.rules[resource]
	return rules != nil && rules.lingers()
}

// Touch writes an object again as it is, so that all who guard on it start over.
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
		tx.Put(next.Key(), raw)
	}
	return err
}

// Seal is the inverse of Open: it returns the value that this store keeps for an object.
func (s *Store) Seal(ctx context.Context, stored *Stored) ([]byte, error) {
	sealed := stored.Value
	if transformer := s.transformer(stored.Resource); transformer != nil {
		var err error
		if sealed.Data, err = transformer.TransformToStorage(ctx, stored.Data, sealedTo(stored.Key())); err != nil {
			return nil, storage.NewInternalError(fmt.Errorf("cannot encrypt %s: %w", stored.Ref, err))
		}
	}
	return sealed.marshal()
}

func (s *Store) delete(tx *kv.Tx, old *Stored) error {
	tx.Delete(old.Key())
	if rules := s.rules[old.Resource]; rules != nil {
		if err := rules.delete(tx, old); err != nil {
			return err
		}
	}
	if err := s.reindex(tx, old, nil); err != nil {
		return err
	}
	return s.observe(tx, old.Ref, old, nil)
}

func (s *Store) reindex(tx *kv.Tx, old, next *Stored) error {
	before, err := s.indexKeys(old)
	if err != nil {
		return err
	}
	after, err := s.indexKeys(next)
	if err != nil {
		return err
	}
	if len(after) > MaxIndexKeys {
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

func (s *Store) indexKeys(stored *Stored) (keys []kv.Key, err error) {
	if stored == nil {
		return nil, nil
	}
	for _, index := range s.indexes {
		more, err := index(stored)
		if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	return keys, nil
}
