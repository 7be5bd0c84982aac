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

	"github.com/golang-jwt/jwt/v5"
	"k8s.io/client-go/util/keyutil"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// StoredKey holds the signing key as PEM, so that all replicas, and a restored backup, agree on it.
var StoredKey = kv.Meta.Key("service-account-key")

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
	curveMethods = map[string]jwt.SigningMethod{
		"P-256": jwt.SigningMethodES256, "P-384": jwt.SigningMethodES384, "P-521": jwt.SigningMethodES512,
	}
	methodNames = []string{"RS256", "ES256", "ES384", "ES512"}
)

func parseSigner(text []byte) (*signer, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM(text)
	if err != nil {
		return nil, err
	}
	key, signs := parsed.(crypto.Signer)
	if !signs || methodOf(key.Public()) == nil {
		return nil, errors.New("the key must be RSA, or ECDSA on P-256, P-384 or P-521")
	}
	id, err := keyID(key.Public())
	return &signer{key, methodOf(key.Public()), id}, err
}

// methodOf returns nil for a key that signs no tokens.
func methodOf(public crypto.PublicKey) jwt.SigningMethod {
	switch key := public.(type) {
	case *rsa.PublicKey:
		return jwt.SigningMethodRS256
	case *ecdsa.PublicKey:
		return curveMethods[key.Params().Name]
	}
	return nil
}

func keyID(public crypto.PublicKey) (string, error) {
	encoded, err := x509.MarshalPKIXPublicKey(public)
	sum := sha256.Sum256(encoded)
	return base64.RawURLEncoding.EncodeToString(sum[:]), err
}

func (s *signer) sign(c *claims) (string, error) {
	token := jwt.NewWithClaims(s.method, c)
	token.Header["kid"] = s.id
	return token.SignedString(s.key)
}

func (a *Accounts) storedSigner(ctx context.Context) (*signer, error) {
	text, err := a.deps.Objects.Secret(ctx, StoredKey, keyutil.MakeEllipticPrivateKeyPEM)
	if err != nil {
		return nil, err
	}
	return parseSigner(text)
}
