package workspaceissuer

import (
	"cmp"
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

const (
	// fetchTimeout is for the discovery document and the key set together.
	fetchTimeout = 5 * time.Second
	// fetchPause is the least time between two fetches, since anyone can send a token with an unknown key.
	fetchPause = 10 * time.Second
	// Keys are fetched again in the background after freshFor. While that fails, they serve until usableFor.
	freshFor, usableFor = 5 * time.Minute, time.Hour

	maxDocumentBytes = 256 << 10
	// These bound the work for one token.
	maxKeys, maxKeyBits = 32, 8192

	// Size is about the most memory that a Verifier's keys take.
	Size = maxKeys * (maxKeyBits/8 + 512)
)

// keySet is the keys of one issuer.
type keySet struct {
	issuer, discoveryURL string
	client               *http.Client
	now                  func() time.Time

	mu                 sync.Mutex
	keys               []jose.JSONWebKey
	fetchedAt, triedAt time.Time
	failure            error
	// fetching is closed when the last fetch has ended.
	fetching chan struct{}
}

func newKeySet(issuer tenancy.Issuer, client *http.Client) *keySet {
	return &keySet{
		issuer: issuer.URL, client: client, now: time.Now,
		discoveryURL: cmp.Or(issuer.DiscoveryURL, strings.TrimSuffix(issuer.URL, "/")+"/.well-known/openid-configuration"),
	}
}

// matching returns the keys that may have signed a token with that id. The lock must be held.
func (k *keySet) matching(id string) (found []jose.JSONWebKey) {
	for _, key := range k.keys {
		if (id == "" || key.KeyID == id) && k.now().Sub(k.fetchedAt) < usableFor {
			found = append(found, key)
		}
	}
	return found
}

// prepare starts a fetch if one is due, and waits for it only if there is no key with that id.
func (k *keySet) prepare(ctx context.Context, id string) error {
	k.mu.Lock()
	known := len(k.matching(id)) > 0
	if now := k.now(); (!known || now.Sub(k.fetchedAt) > freshFor) && now.Sub(k.triedAt) > fetchPause {
		k.triedAt, k.fetching = now, make(chan struct{})
		go k.refresh(k.fetching) //nolint:gosec,contextcheck // Other requests wait for it too.
	}
	fetching := k.fetching
	k.mu.Unlock()
	if known {
		return nil
	}
	select {
	case <-fetching:
	case <-ctx.Done():
		return ctx.Err()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.failure
}

func (k *keySet) refresh(done chan<- struct{}) {
	defer close(done)
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	keys, err := k.fetch(ctx)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.failure = err; err == nil {
		k.keys, k.fetchedAt = keys, k.now()
	}
}

func (k *keySet) fetch(ctx context.Context) (keys []jose.JSONWebKey, _ error) {
	var discovery, set document
	if err := k.get(ctx, k.discoveryURL, &discovery); err != nil {
		return nil, err
	}
	if discovery.Issuer != k.issuer {
		return nil, fmt.Errorf("%s is that of the issuer %.200q", k.discoveryURL, discovery.Issuer)
	}
	if err := k.get(ctx, discovery.KeysURL, &set); err != nil {
		return nil, err
	}
	for _, text := range set.Keys {
		// A set may have keys of kinds that are not known here, or not for signing.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) != nil || !key.IsPublic() || key.Use == "enc" || len(key.KeyID) > 256 {
			continue
		}
		if public, isRSA := key.Key.(*rsa.PublicKey); (!isRSA || public.N.BitLen() <= maxKeyBits) && len(keys) < maxKeys {
			keys = append(keys, jose.JSONWebKey{Key: key.Key, KeyID: key.KeyID})
		}
	}
	return keys, nil
}

// document has the fields of both that are fetched.
type document struct {
	Issuer  string            `json:"issuer"`
	KeysURL string            `json:"jwks_uri"`
	Keys    []json.RawMessage `json:"keys"`
}

func (k *keySet) get(ctx context.Context, address string, into *document) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := k.client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }() // nothing is lost if that fails
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%.200q answers %d", address, response.StatusCode)
	}
	if err := json.NewDecoder(http.MaxBytesReader(nil, response.Body, maxDocumentBytes)).Decode(into); err != nil {
		return fmt.Errorf("%.200q: %w", address, err)
	}
	return nil
}

var algorithms = func() (all []jose.SignatureAlgorithm) {
	for _, name := range oidc.AllValidSigningAlgorithms() {
		all = append(all, jose.SignatureAlgorithm(name))
	}
	return all
}()

// VerifySignature is the library's KeySet. It uses only the keys that are here.
func (k *keySet) VerifySignature(_ context.Context, token string) ([]byte, error) {
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	keys := k.matching(signed.Signatures[0].Header.KeyID)
	k.mu.Unlock()
	for _, key := range keys {
		if payload, err := signed.Verify(key.Key); err == nil {
			return payload, nil
		}
	}
	return nil, errors.New("none of the issuer's keys has signed the token")
}
