package login

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"k8s.io/client-go/transport"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
)

// callTimeout bounds each request to the provider.
const callTimeout = 30 * time.Second

// provider is an issuer whose discovery document has been read.
type provider struct {
	http     *http.Client
	config   oauth2.Config
	verifier *oidc.IDTokenVerifier
	// revocation is empty if the provider has no such endpoint.
	revocation string
}

func isHTTPS(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Scheme == "https" && parsed.Host != ""
}

// httpsOnly keeps a discovery document or a redirect from sending a token in the clear.
type httpsOnly struct{ http.RoundTripper }

func (h httpsOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" {
		return nil, errors.New("the provider's addresses must start with https://")
	}
	return h.RoundTripper.RoundTrip(req)
}

func discover(ctx context.Context, at access.Login) (*provider, error) {
	trips, err := transport.New(&transport.Config{UserAgent: "coppice", TLS: transport.TLSConfig{CAData: []byte(at.CertificateAuthority)}})
	if err != nil {
		return nil, fmt.Errorf("the authority of the issuer %q: %w", at.Issuer, err)
	}
	p := &provider{http: &http.Client{Transport: httpsOnly{trips}, Timeout: callTimeout}}
	found, err := oidc.NewProvider(p.with(ctx), at.Issuer)
	var document struct {
		Scopes     []string `json:"scopes_supported"`
		Revocation string   `json:"revocation_endpoint"`
	}
	if err == nil {
		err = found.Claims(&document)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the issuer %q: %w", at.Issuer, err)
	}
	p.config = oauth2.Config{ClientID: at.ClientID, Endpoint: found.Endpoint(), Scopes: slices.Clone(at.Scopes)}
	p.config.Endpoint.AuthStyle = oauth2.AuthStyleInParams // trying both styles would spend a code or a refresh token on the first
	for _, scope := range at.OptionalScopes {
		if slices.Contains(document.Scopes, scope) {
			p.config.Scopes = append(p.config.Scopes, scope)
		}
	}
	// Whether a token has expired is for the server to say, since this machine's clock may be wrong.
	p.verifier, p.revocation = found.Verifier(&oidc.Config{ClientID: at.ClientID, SkipExpiryCheck: true}), document.Revocation
	return p, nil
}

// with has both libraries use the provider's client.
func (p *provider) with(ctx context.Context) context.Context { return oidc.ClientContext(ctx, p.http) }

// revoke follows RFC 7009.
func (p *provider) revoke(ctx context.Context, refreshToken string) error {
	if p.revocation == "" {
		return errors.New("the provider offers no revocation")
	}
	form := url.Values{"client_id": {p.config.ClientID}, "token": {refreshToken}, "token_type_hint": {"refresh_token"}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.revocation, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := p.http.Do(req)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the provider has answered %d", response.StatusCode)
	}
	return errors.Join(err, response.Body.Close())
}
