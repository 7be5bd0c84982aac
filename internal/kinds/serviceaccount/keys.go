package serviceaccount

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/golang-jwt/jwt/v5"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/client-go/util/keyutil"

	"github.com/coppice-dev/coppice/internal/store"
)

// storedKey holds the signing key as PEM, so that all replicas, and a restored backup, agree on it.
var storedKey = store.Meta.Key("service-account-key")

// keyring does not change once the server runs.
type keyring struct {
	// bound signs requested tokens, and legacy those in Secrets.
	bound, legacy *signer
	others        []jwt.VerificationKey
}

func (k *keyring) accepted() jwt.VerificationKeySet {
	keys := []jwt.VerificationKey{k.bound.key.Public()}
	if k.legacy != k.bound {
		keys = append(keys, k.legacy.key.Public())
	}
	return jwt.VerificationKeySet{Keys: append(keys, k.others...)}
}

type signer struct {
	key    crypto.Signer
	method jwt.SigningMethod
	id     string
}

var (
	curveMethods = map[string]jwt.SigningMethod{"P-256": jwt.SigningMethodES256, "P-384": jwt.SigningMethodES384, "P-521": jwt.SigningMethodES512}
	methodNames  = []string{"RS256", "ES256", "ES384", "ES512"}
)

func parseSigner(text []byte) (*signer, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM(text)
	if err != nil {
		return nil, err
	}
	s := &signer{}
	switch key := parsed.(type) {
	case *rsa.PrivateKey:
		s.key, s.method = key, jwt.SigningMethodRS256
	case *ecdsa.PrivateKey:
		s.key, s.method = key, curveMethods[key.Params().Name]
	}
	if s.method == nil {
		return nil, errors.New("the key must be RSA, or ECDSA on P-256, P-384 or P-521")
	}
	public, err := x509.MarshalPKIXPublicKey(s.key.Public())
	sum := sha256.Sum256(public)
	s.id = base64.RawURLEncoding.EncodeToString(sum[:])
	return s, err
}

func (s *signer) sign(c *claims) (string, error) {
	token := jwt.NewWithClaims(s.method, c)
	token.Header["kid"] = s.id
	return token.SignedString(s.key)
}

// storedSigner returns the key in the store. Of several servers that start on
// an empty one, the first to commit decides. The key is sealed as Secrets are.
func (a *Accounts) storedSigner(ctx context.Context) (*signer, error) {
	objects, sealedTo := a.env.Objects, value.DefaultContext(storedKey)
	var sealer value.Transformer
	if objects.Transformer != nil {
		sealer = objects.Transformer(a.core.Secrets.Resource)
	}
	if sealer == nil {
		sealer = identity.NewEncryptCheckTransformer()
	}
	var text []byte
	_, err := objects.DB.Update(ctx, func(tx *store.Tx) error {
		entry, err := tx.Get(storedKey)
		if err != nil {
			return err
		}
		unsaved := entry == nil
		if unsaved {
			text, err = keyutil.MakeEllipticPrivateKeyPEM()
		} else if text, unsaved, err = sealer.TransformFromStorage(ctx, entry.Value, sealedTo); err != nil {
			err = fmt.Errorf("--encryption-provider-config must be able to read it, as it does Secrets: %w", err)
		}
		if err != nil || !unsaved {
			return err
		}
		sealed, err := sealer.TransformToStorage(ctx, text, sealedTo)
		tx.Put(storedKey, sealed)
		return err
	})
	if err != nil {
		return nil, err
	}
	return parseSigner(text)
}
