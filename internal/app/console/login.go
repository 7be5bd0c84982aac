package console

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/login"
	"github.com/coppice-dev/coppice/internal/policy/sessions"
)

const (
	// loginCookie ties the issuer's answer to the browser that has asked for it.
	loginCookie = "__Secure-coppice-login"
	loginLife   = 15 * time.Minute
	// strangers is the payer of all who are not signed in yet.
	strangers = ""
)

// attempt is the content of loginCookie.
type attempt struct {
	login.Attempt
	Then string `json:"then"`
}

// issuer returns nil if the installation has none.
func (v *visit) issuer(ctx context.Context) (*access.Login, error) {
	anyone, err := v.clientWith(http.Header{}, nil)
	if err != nil {
		return nil, err
	}
	at, err := client.Receive[access.Login](ctx, anyone.ServerRequest(access.LoginPath))
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return at, err
}

// ownPage returns an address of the console's, whatever it is given.
func ownPage(address string) string {
	parsed, err := url.ParseRequestURI(address)
	if err != nil || len(address) > 2000 || !strings.HasPrefix(address, base+"/") || strings.Contains(address, `\`) ||
		!strings.HasPrefix(path.Clean(parsed.Path), base+"/") {
		return base + "/"
	}
	return address
}

func (v *visit) showSignIn() error {
	var body struct{ Login, Issuer string }
	if at, err := v.issuer(v.ctx); v.got("the issuer", err) && at != nil {
		body.Login = withQuery(base+"/login", "then", v.req.URL.Query().Get("then"))
		body.Issuer = strings.TrimPrefix(at.Issuer, "https://")
	}
	return v.show(page{Template: "sign-in", Title: "Sign in", Body: body})
}

// atIssuer runs a step that calls the issuer.
func (v *visit) atIssuer(step func(access.Login) error) error {
	release, err := v.turns.take(v.ctx, strangers)
	if err != nil {
		return err
	}
	defer release()
	at, err := v.issuer(v.ctx)
	if at == nil {
		return cmp.Or(err, refusal(http.StatusNotFound, "This installation has no OIDC issuer. Sign in with coppice console."))
	}
	return step(*at)
}

func (v *visit) callbackURL() string { return "https://" + v.req.Host + base + "/callback" }

func (v *visit) beginLogin() error {
	return v.atIssuer(func(at access.Login) error {
		begun := attempt{login.NewAttempt(), ownPage(v.req.URL.Query().Get("then"))}
		address, err := begun.Address(v.ctx, at, v.callbackURL())
		if err != nil {
			return refusal(http.StatusBadGateway, "%v", err)
		}
		encoded, err := json.Marshal(begun)
		if err != nil {
			return err
		}
		v.setCookie(loginCookie, base64.RawURLEncoding.EncodeToString(encoded), loginLife)
		return v.redirect(address)
	})
}

func (v *visit) finishLogin() error {
	var begun attempt
	answer := v.req.URL.Query()
	encoded, err := base64.RawURLEncoding.DecodeString(v.cookie(loginCookie))
	if err != nil || json.Unmarshal(encoded, &begun) != nil || !begun.IsAnswered(answer) {
		return refusal(http.StatusBadRequest, "This sign-in was not started in this browser, or has taken too long. Start again.")
	}
	v.setCookie(loginCookie, "", -time.Second)
	return v.atIssuer(func(at access.Login) error {
		tokens, err := begun.Finish(v.ctx, at, v.callbackURL(), answer)
		if err != nil {
			return refusal(http.StatusForbidden, "%v", err)
		}
		tokens.Login.CertificateAuthority = "" // it may be large, and may change
		c := &credential{Workspace: rootPath, Login: tokens}
		own, err := v.clientOf(c)
		if err == nil {
			c.User, err = v.whoIs(own, rootPath)
		}
		if apierrors.IsUnauthorized(err) {
			return refusal(http.StatusForbidden, "The server does not accept the issuer's token. Its log says why.")
		} else if err != nil {
			return err
		}
		return v.signIn(c, ownPage(begun.Then))
	})
}

// renewed returns the credential with a new ID token if that is due. One that the issuer no longer renews lasts until it expires.
func (v *visit) renewed(secret sessions.Secret, c *credential) (*credential, error) {
	if c.Login.RefreshToken == "" || time.Now().Before(c.Login.RenewAt) {
		return c, nil
	}
	// An issuer may end the whole login when it sees a refresh token twice, so a page that is left does not stop this.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.ctx), 30*time.Second)
	defer cancel()
	_, failure, _ := v.renewals.Do(string(secret), func() (any, error) { return nil, v.renew(ctx, secret) })
	c, err := opened(v.sessions.Read(v.ctx, sessions.Session, secret))
	if err == nil && failure != nil && !errors.Is(failure, login.ErrEnded) && time.Now().After(c.Login.ExpiresAt) {
		return nil, refusal(http.StatusBadGateway, "%v", failure)
	}
	return c, err
}

func (v *visit) renew(ctx context.Context, secret sessions.Secret) error {
	c, err := opened(v.sessions.Read(ctx, sessions.Session, secret))
	if err != nil || time.Now().Before(c.Login.RenewAt) {
		return err
	}
	at, err := v.issuer(ctx)
	if at == nil || at.Issuer != c.Login.Login.Issuer {
		return cmp.Or(err, login.ErrEnded)
	}
	tokens, spent := *c.Login, c.Login.RefreshToken
	tokens.Login.CertificateAuthority = at.CertificateAuthority
	return tokens.Renew(ctx, func(next *login.Session) error {
		// A refusal must not undo the renewal of another member, which has spent the same refresh token first.
		if now, err := opened(v.sessions.Read(ctx, sessions.Session, secret)); err != nil ||
			(next.RefreshToken == "" && now.Login.RefreshToken != spent) {
			return err
		}
		*c.Login = *next
		c.Login.Login.CertificateAuthority = ""
		content, err := json.Marshal(c)
		if err != nil {
			return err
		}
		return v.sessions.Replace(ctx, sessions.Session, secret, content)
	})
}
