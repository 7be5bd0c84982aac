package object

import (
	"context"
	"fmt"

	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"github.com/coppice-dev/coppice/internal/store"
)

// Secret returns the secret at a key of the server's own, which is encrypted as Secrets
// are. If there is none, it stores what generate makes: of several servers that start
// on an empty store, the first to commit decides.
func (s *Store) Secret(ctx context.Context, key store.Key, generate func() ([]byte, error)) (text []byte, _ error) {
	sealer := s.transformer(BuiltIn("", "secrets"))
	if sealer == nil {
		sealer = identity.NewEncryptCheckTransformer()
	}
	_, err := s.DB.Update(ctx, func(tx *store.Tx) error {
		entry, err := tx.Get(key)
		if err != nil {
			return err
		}
		unsaved := entry == nil
		if unsaved {
			text, err = generate()
		} else if text, unsaved, err = sealer.TransformFromStorage(ctx, entry.Value, sealedTo(key)); err != nil {
			err = fmt.Errorf("--encryption-provider-config must be able to read it, as it does Secrets: %w", err)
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
