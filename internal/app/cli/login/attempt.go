package login

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net/url"
	"strings"

	oidc "github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
)

// Attempt is one sign-in through a browser. Whoever has begun it keeps it secret until the browser comes back.
type Attempt struct {
	State    string `json:"state"`
	Verifier string `json:"verifier"`
	Nonce    string `json:"nonce"`
}

// NewAttempt returns one that nobody can guess.
func NewAttempt() Attempt { return Attempt{rand.Text(), oauth2.GenerateVerifier(), rand.Text()} }

// Address returns the provider's page, from which the browser is sent to redirect.
func (a Attempt) Address(ctx context.Context, at access.Login, redirect string) (string, error) {
	p, err := discover(ctx, at)
	if err != nil {
		return "", err
	}
	return a.address(p, redirect)
}

func (a Attempt) address(p *provider, redirect string) (string, error) {
	if !isHTTPS(p.config.Endpoint.AuthURL) {
		return "", fmt.Errorf("the provider has named the page %q, which is not at https://", p.config.Endpoint.AuthURL)
	}
	p.config.RedirectURL = redirect
	return p.config.AuthCodeURL(a.State, oauth2.S256ChallengeOption(a.Verifier), oidc.Nonce(a.Nonce)), nil
}

// IsAnswered reports whether the query with which a browser has come back belongs to this attempt. Any page can send others.
func (a Attempt) IsAnswered(answer url.Values) bool {
	return a.State != "" && subtle.ConstantTimeCompare([]byte(answer.Get("state")), []byte(a.State)) == 1
}

// Finish returns the session of an attempt that IsAnswered.
func (a Attempt) Finish(ctx context.Context, at access.Login, redirect string, answer url.Values) (*Session, error) {
	p, err := discover(ctx, at)
	if err != nil {
		return nil, err
	}
	p.config.RedirectURL = redirect
	tokens, err := a.exchange(p.with(ctx), p, answer)
	if err != nil {
		return nil, err
	}
	s := &Session{Login: at, RefreshToken: tokens.RefreshToken}
	return s, s.accept(ctx, p, tokens, a.Nonce)
}

func (a Attempt) exchange(ctx context.Context, p *provider, answer url.Values) (*oauth2.Token, error) {
	if answer.Has("error") {
		return nil, fmt.Errorf("the provider has refused: %.300q",
			strings.TrimSpace(answer.Get("error")+" "+answer.Get("error_description")))
	}
	return p.config.Exchange(ctx, answer.Get("code"), oauth2.VerifierOption(a.Verifier))
}
