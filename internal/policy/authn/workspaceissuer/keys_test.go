package workspaceissuer

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

// rotating is an issuer whose key, health and clock a test sets.
type rotating struct {
	*testing.T
	*Verifier
	url     string
	answer  atomic.Pointer[http.HandlerFunc]
	fetches atomic.Int64
	elapsed atomic.Int64
}

func startRotating(t *testing.T) *rotating {
	r := &rotating{T: t}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/keys" {
			r.fetches.Add(1)
			(*r.answer.Load())(w, req)
		} else {
			_, _ = fmt.Fprintf(w, `{"issuer": "https://%[1]s", "jwks_uri": "https://%[1]s/keys"}`, req.Host)
		}
	}))
	t.Cleanup(server.Close)
	var err error
	r.Verifier, err = New(tenancy.JWTAuthenticator{
		Issuer:        tenancy.Issuer{URL: server.URL, Audiences: []string{"org"}},
		ClaimMappings: tenancy.ClaimMappings{Username: tenancy.PrefixedClaimOrExpression{Claim: "sub"}},
	}, server.Client())
	r.must(err)
	r.url, r.keys.now = server.URL, func() time.Time { return time.Now().Add(time.Duration(r.elapsed.Load())) }
	return r
}

func (r *rotating) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rotating) serve(answer http.HandlerFunc) { r.answer.Store(&answer) }

// rotate publishes only a new key, after some padding, and returns a token that it has signed.
func (r *rotating) rotate(padding int) *Token {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	r.must(err)
	id := rand.Text()
	public, err := json.Marshal(jose.JSONWebKey{Key: key.Public(), KeyID: id})
	r.must(err)
	r.serve(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"keys": [{"kty": "unheard of"}, %*s]}`, padding, public)
	})
	token := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{"iss": r.url, "aud": "org", "sub": "ann", "exp": 1 << 32})
	token.Header["kid"] = id
	raw, err := token.SignedString(key)
	r.must(err)
	return Parse(raw)
}

// want also waits for a fetch that the token has started in the background.
func (r *rotating) want(what string, token *Token, accepted bool, fetches int64) {
	r.Helper()
	err := r.Prepare(r.Context(), token)
	<-r.keys.fetching
	if err == nil {
		_, err = r.Verify(r.Context(), token, "org")
	}
	if (err == nil) != accepted || r.fetches.Load() != fetches {
		r.Errorf("%s: %v after %d fetches, but want accepted=%v after %d", what, err, r.fetches.Load(), accepted, fetches)
	}
}

func (r *rotating) pass(span time.Duration) { r.elapsed.Add(int64(span + time.Second)) }

func TestKeysFollowTheIssuerAtABoundedRate(t *testing.T) {
	r := startRotating(t)
	first := r.rotate(0)
	r.want("the first token", first, true, 1)
	second := r.rotate(0)
	for range 3 {
		r.want("an unknown key, too soon", second, false, 1)
	}
	r.pass(fetchPause)
	r.want("a new key", second, true, 2)
	r.want("the key before", first, false, 2)

	third := r.rotate(0)
	r.pass(freshFor)
	r.want("a key that has been withdrawn without a successor's token", second, false, 3)

	r.serve(http.NotFound)
	r.pass(freshFor)
	r.want("while the issuer is down", third, true, 4)
	r.pass(usableFor)
	r.want("when it has been down for long", third, false, 5)

	r.pass(fetchPause)
	r.want("a key set that is too large", r.rotate(maxDocumentBytes), false, 6)
}

func TestASilentIssuerIsGivenUp(t *testing.T) {
	t.Parallel()
	r := startRotating(t)
	token := r.rotate(0)
	r.serve(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	if err := r.Prepare(t.Context(), token); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
