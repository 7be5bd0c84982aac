package object

import (
	"context"
	"fmt"
	"sync/atomic"

	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"

	"errors"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Store reads and writes objects. It is safe for concurrent use after Freeze.
type Store struct {
	DB *kv.DB
	// Transformer returns what encrypts a resource at rest. It, or its result, may be nil.
	Transformer func(Resource) value.Transformer

	pipeline *Pipeline
	kinds    map[Resource]KindHooks
	// derivations are those of the pipeline. Objects are being read already when that is frozen.
	derivations atomic.Pointer[[]Derivation]

	counts kv.Memo[int64] // of the entries in a range at a revision
	recent recentVersions
}

// Get returns the object, or nil.
func (s *Store) Get(r *kv.Reader, ref Ref) (*Stored, error) {
	entry, err := r.Get(ref.Key())
	if err != nil {
		return nil, err
	}
	stored, err := s.Open(r.Context(), entry)
	if stored != nil {
		entry.Opened = stored
	}
	return stored, err
}

// Open reads an entry's header, decrypts its data and applies the derivations. It returns nil for nil.
func (s *Store) Open(ctx context.Context, entry *kv.Entry) (*Stored, error) {
	if entry == nil {
		return nil, nil
	}
	if stored, opened := entry.Opened.(*Stored); opened {
		if stored.Revision != entry.Revision { // it has been committed since
			stored = new(*stored)
			stored.Revision = entry.Revision
		}
		return stored, nil
	}
	stored, err := s.OpenAsStored(ctx, entry)
	if err != nil {
		return nil, err
	}
	return s.derive(ctx, stored)
}

// GetAsStored is Get without the derivations, for their own use.
func (s *Store) GetAsStored(r *kv.Reader, ref Ref) (*Stored, error) {
	entry, err := r.Get(ref.Key())
	if entry == nil {
		return nil, err
	}
	return s.OpenAsStored(r.Context(), entry)
}

// OpenAsStored is Open without the derivations, for an entry that is not nil.
func (s *Store) OpenAsStored(ctx context.Context, entry *kv.Entry) (*Stored, error) {
	if err := entry.Err(); err != nil {
		return nil, err
	}
	stored := &Stored{Ref: RefOf(entry.Key), Revision: entry.Revision}
	var err error
	if stored.Value, err = unmarshalValue(entry.Value); err != nil {
		if entry.HasChecksum() && !errors.Is(err, errDamagedHeader) {
			// It is as a later release wrote it, so it must not be offered for deletion as damaged.
			return nil, storage.NewInternalError(fmt.Errorf("cannot read %s: %w", stored.Ref, err))
		}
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
