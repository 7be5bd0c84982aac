package object

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func (s *Store) secretSealer() value.Transformer {
	if sealer := s.transformer(BuiltIn("", "secrets")); sealer != nil {
		return sealer
	}
	return identity.NewEncryptCheckTransformer()
}

// Secret returns the secret at a key of the server's own, which is encrypted as Secrets
// are. If there is none, it stores what generate makes: of several servers that start
// on an empty store, the first to commit decides.
func (s *Store) Secret(ctx context.Context, key kv.Key, generate func() ([]byte, error)) (text []byte, _ error) {
	sealer := s.secretSealer()
	_, err := s.DB.Update(ctx, func(tx *kv.Tx) error {
		entry, err := tx.Get(key)
		if err != nil {
			return err
		}
		unsaved := entry == nil
		if unsaved {
			text, err = generate()
		} else {
			text, unsaved, err = sealer.TransformFromStorage(ctx, entry.Value, sealedTo(key))
		}
		if err != nil || !unsaved {
			return err
		}
		sealed, err := sealer.TransformToStorage(ctx, text, sealedTo(key))
		tx.Put(key, sealed)
		return err
	})
	return text, err
}

// EditSecret changes one that exists.
func (s *Store) EditSecret(tx *kv.Tx, key kv.Key, change func(text []byte) ([]byte, error)) error {
	entry, err := tx.Get(key)
	if err != nil || entry == nil {
		return cmp.Or(err, fmt.Errorf("%s is missing", key))
	}
	text, _, err := s.secretSealer().TransformFromStorage(tx.Context(), entry.Value, sealedTo(key))
	if err == nil {
		text, err = change(text)
	}
	if err != nil {
		return err
	}
	sealed, err := s.secretSealer().TransformToStorage(tx.Context(), text, sealedTo(key))
	tx.Put(key, sealed)
	return err
}

// Reseal returns an entry's value as the present key encrypts it, or nil if it is so already. The entry is an
// object, a key that was copied from another shard or a deleted workspace, or one of Secret. If it is not readable, the error says why.
func (s *Store) Reseal(ctx context.Context, entry *kv.Entry) (sealed []byte, readable bool, _ error) {
	key := entry.Key
	if kv.Meta.Contains(key) {
		text, stale, err := s.secretSealer().TransformFromStorage(ctx, entry.Value, sealedTo(key))
		if err != nil || !stale {
			return nil, err == nil, err
		}
		sealed, err = s.secretSealer().TransformToStorage(ctx, text, sealedTo(key))
		return sealed, true, err
	}
	key, _ = kv.Original(key)
	if !kv.Objects.Contains(key) {
		return nil, true, nil
	}
	stored, err := s.Open(ctx, &kv.Entry{Key: key, Value: entry.Value})
	if err != nil || !stored.stale {
		return nil, err == nil, err
	}
	sealed, err = s.Seal(ctx, stored)
	return sealed, true, err
}
