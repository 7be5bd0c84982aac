package serviceaccount

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"slices"

	"github.com/golang-jwt/jwt/v5"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Each shard signs with its own key. A workspace that moves takes along the public keys of the shards that it has been on,
// which then count for its own tokens only.

// formerIssuers is stored as JSON: fields may be added, but never changed.
type formerIssuers struct {
	Issuers []string `json:"issuers"`
	// Keys are in the form of PKIX.
	Keys [][]byte `json:"keys"`
}

// FormerIssuers has a key for each workspace that has come from another shard.
var FormerIssuers = kv.Indexes.In("issuers")

// FormerIssuersKey returns that of one workspace.
func FormerIssuersKey(id logicalcluster.ID) kv.Key { return FormerIssuers.Key(string(id)) }

// IsFormerIssuers reports such a key, also among what is kept of a deleted workspace.
func IsFormerIssuers(key kv.Key) bool {
	original, _ := kv.Original(key)
	return FormerIssuers.Contains(original)
}

// KeysOf returns the keys that a workspace's service accounts have beside their objects.
func KeysOf(id logicalcluster.ID) []kv.Range { return []kv.Range{FormerIssuersKey(id)} }

var formerProjection = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (former formerIssuers, size int, _ error) {
	if entry == nil {
		return former, 0, nil
	}
	err := json.Unmarshal(entry.Value, &former)
	return former, len(entry.Value), err
})

// Bequeath returns the key with which another shard can verify all tokens that this one accepts for a workspace.
func (a *Accounts) Bequeath(r *kv.Reader, id logicalcluster.ID) (*kv.Entry, error) {
	former, err := formerProjection.Get(r, FormerIssuersKey(id))
	if err != nil {
		return nil, err
	}
	all := formerIssuers{slices.Compact(slices.Sorted(slices.Values(slices.Concat(former.Issuers, a.config.Issuers)))),
		slices.Clone(former.Keys)}
	for _, key := range a.keys.accepted().Keys {
		encoded, err := x509.MarshalPKIXPublicKey(key)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(all.Keys, func(known []byte) bool { return bytes.Equal(known, encoded) }) {
			all.Keys = append(all.Keys, encoded)
		}
	}
	value, err := json.Marshal(all)
	return &kv.Entry{Key: FormerIssuersKey(id), Value: value}, err
}

// keysFor returns the keys that may have signed a token with these claims, which have yet to be verified.
func (a *Accounts) keysFor(r *kv.Reader, c *claims) (keys jwt.VerificationKeySet, _ error) {
	if c.isLegacy() || slices.Contains(a.config.Issuers, c.Issuer) {
		keys = a.keys.accepted()
	}
	if !logicalcluster.ValidName(string(c.holder().Cluster)) {
		return keys, nil
	}
	former, err := formerProjection.Get(r, FormerIssuersKey(c.holder().Cluster))
	for i := 0; err == nil && i < len(former.Keys) && (c.isLegacy() || slices.Contains(former.Issuers, c.Issuer)); i++ {
		var key crypto.PublicKey
		key, err = x509.ParsePKIXPublicKey(former.Keys[i])
		keys.Keys = append(keys.Keys, key)
	}
	return keys, err
}
