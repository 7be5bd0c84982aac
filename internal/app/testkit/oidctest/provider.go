// Package oidctest runs a real OpenID provider for a test: ZITADEL's certified library, with its own storage in memory.
// It has the code flow, which demands PKCE, the device flow, refresh tokens that work only once, and revocation.
//
// Start with Start. Only the page at which a person signs in is ours.
package oidctest

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	// ClientID is the one client, which is public. It may redirect to any port and path on loopback.
	ClientID = "coppice"
	// Password is that of every user.
	Password = "secret"

	signInPath = "/sign-in"
)

// Provider listens on loopback until its test ends. A browser is sent to a page with the inputs #username and #password, and one button.
type Provider struct {
	// URL is the issuer, and CA its certificate as PEM.
	URL string
	CA  []byte
	// Lifetime is that of the ID tokens to come, in seconds. It starts as an hour.
	Lifetime atomic.Int64
	// Refreshes counts the attempts to use a refresh token.
	Refreshes atomic.Int64

	t      testing.TB
	server *httptest.Server
}

// Start returns a provider that knows these users, each with their groups. A token has the user's name as sub, and the claim groups.
func Start(t testing.TB, users map[string][]string) *Provider {
	t.Helper()
	mux := http.NewServeMux()
	p := &Provider{t: t, server: httptest.NewTLSServer(mux)}
	t.Cleanup(p.server.Close)
	p.URL, p.CA = p.server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	p.Lifetime.Store(int64(time.Hour.Seconds()))

	store := newStore(p, users)
	provider, err := op.NewProvider(&op.Config{
		CodeMethodS256: true, GrantTypeRefreshToken: true, SupportedScopes: append(slices.Clone(op.DefaultSupportedScopes), groupsScope),
		DeviceAuthorization: op.DeviceAuthorizationConfig{
			Lifetime: 5 * time.Minute, PollInterval: time.Second, UserFormPath: signInPath, UserCode: op.UserCodeBase20,
		},
	}, store, op.StaticIssuer(p.URL), op.WithLogger(slog.New(slog.DiscardHandler)))
	kit.Must(t, err)
	mux.Handle("/", provider)
	mux.HandleFunc("GET "+signInPath, func(w http.ResponseWriter, req *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><title>Sign in</title><form method="post" action="%s"><input id="username" name="username">`+
			`<input id="password" name="password" type="password"><button>Sign in</button></form>`, html.EscapeString(req.RequestURI))
	})
	mux.HandleFunc("POST "+signInPath, func(w http.ResponseWriter, req *http.Request) {
		name, password, request := req.FormValue("username"), req.FormValue("password"), req.FormValue("request")
		err := store.CheckUsernamePasswordSimple(name, password)
		if err == nil && request == "" {
			err = store.CompleteDeviceAuthorization(req.Context(), req.FormValue("user_code"), name)
		} else if err == nil {
			err = store.CheckUsernamePassword(name, password, request)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
		} else if request != "" {
			http.Redirect(w, req, op.AuthCallbackURL(provider)(op.ContextWithIssuer(req.Context(), p.URL), request), http.StatusFound)
		}
	})
	return p
}

// Flags have a server accept the provider's tokens, with names and groups as they are.
func (p *Provider) Flags() []string {
	return []string{
		"--oidc-issuer-url", p.URL, "--oidc-client-id", ClientID, "--oidc-ca-file", kit.WriteFile(p.t, "provider.crt", string(p.CA)),
		"--oidc-username-prefix", "-", "--oidc-groups-claim", "groups",
	}
}

// SignIn does what a person does with the address that a program shows: it opens it, fills in the form, and follows the redirects.
// It returns the last page, which must be a success.
func (p *Provider) SignIn(address, user string) string {
	p.t.Helper()
	page, _ := p.send(http.MethodGet, address, nil)
	_, text := p.send(http.MethodPost, page.String(), url.Values{"username": {user}, "password": {Password}})
	return text
}

func (p *Provider) send(method, address string, form url.Values) (*url.URL, string) {
	p.t.Helper()
	request, err := http.NewRequestWithContext(p.t.Context(), method, address, strings.NewReader(form.Encode()))
	kit.Must(p.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := p.server.Client().Do(request)
	kit.Must(p.t, err)
	body, err := io.ReadAll(response.Body)
	kit.Must(p.t, errors.Join(err, response.Body.Close()))
	if response.StatusCode != http.StatusOK {
		p.t.Fatalf("%s: %s: %s", response.Request.URL, response.Status, body)
	}
	return response.Request.URL, string(body)
}

// Token returns a user's ID token, from the device flow.
func (p *Provider) Token(user string) string {
	p.t.Helper()
	var answer struct {
		DeviceCode string `json:"device_code"`
		Address    string `json:"verification_uri_complete"`
		Token      string `json:"id_token"`
	}
	post := func(path string, form url.Values) {
		form.Set("client_id", ClientID)
		_, text := p.send(http.MethodPost, p.URL+path, form)
		kit.Must(p.t, json.Unmarshal([]byte(text), &answer))
	}
	post("/device_authorization", url.Values{"scope": {"openid " + groupsScope}})
	p.SignIn(answer.Address, user)
	post("/oauth/token", url.Values{"grant_type": {string(oidc.GrantTypeDeviceCode)}, "device_code": {answer.DeviceCode}})
	return answer.Token
}
