package console

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/login"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/sessions"
)

const (
	// sessionCookie is sent only to the console's own paths.
	sessionCookie = "__Secure-coppice-session"
	sessionLife   = 12 * time.Hour
)

var errSignedOut = errors.New("not signed in")

// credential is what a session or a link holds. Each request to the API shows it again, so it is worth no more than it is now.
type credential struct {
	// User is who it stood for at first, and Workspace one that let them in.
	User      authenticationv1.UserInfo `json:"user"`
	Workspace logicalcluster.Path       `json:"workspace"`

	Token string `json:"token,omitempty"`
	// Certificates are the chain of a client that has proved that it has the key.
	Certificates [][]byte `json:"certificates,omitempty"`
	// Login has the tokens of someone who has signed in at the issuer.
	Login *login.Session `json:"login,omitempty"`
}

func (v *visit) clientOf(c *credential) (*client.Client, error) {
	header, connection, token := http.Header{}, &tls.ConnectionState{}, c.Token
	if c.Login != nil {
		token = c.Login.IDToken
	}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	for _, raw := range c.Certificates {
		certificate, err := x509.ParseCertificate(raw)
		if err != nil {
			return nil, err
		}
		connection.PeerCertificates = append(connection.PeerCertificates, certificate)
	}
	return v.clientWith(header, connection)
}

var selfReviews = client.Resource[authenticationv1.SelfSubjectReview](
	authenticationv1.SchemeGroupVersion.WithResource("selfsubjectreviews"))

func (v *visit) whoIs(c *client.Client, in logicalcluster.Path) (authenticationv1.UserInfo, error) {
	review, err := selfReviews.In(c, in).Create(v.ctx, &authenticationv1.SelfSubjectReview{})
	if err != nil {
		return authenticationv1.UserInfo{}, err
	}
	return review.Status.UserInfo, nil
}

func (v *visit) keep(kind sessions.Kind, c *credential, life time.Duration) (sessions.Secret, error) {
	content, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	owner := &user.DefaultInfo{Name: c.User.Username, UID: c.User.UID, Groups: c.User.Groups, Extra: map[string][]string{}}
	for key, values := range c.User.Extra {
		owner.Extra[key] = values
	}
	return v.sessions.Add(v.ctx, kind, owner, content, life)
}

// opened takes what the store has answered.
func opened(content []byte, err error) (*credential, error) {
	if err != nil {
		return nil, err
	}
	c := &credential{}
	return c, json.Unmarshal(content, c)
}

// setCookie deletes the cookie if its life is negative.
func (v *visit) setCookie(name, value string, life time.Duration) {
	http.SetCookie(v.w, &http.Cookie{
		Name: name, Value: value, Path: base, MaxAge: int(life.Seconds()), Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
}

func (v *visit) cookie(name string) string {
	cookie, err := v.req.Cookie(name)
	if err != nil {
		return ""
	}
	return cookie.Value
}

// signIn starts a session in place of any that the browser has.
func (v *visit) signIn(c *credential, then string) error {
	if err := v.endSession(); err != nil {
		return err
	}
	secret, err := v.keep(sessions.Session, c, sessionLife)
	if err != nil {
		return err
	}
	v.setCookie(sessionCookie, string(secret), sessionLife)
	return v.redirect(then)
}

func (v *visit) endSession() error {
	_, err := v.sessions.Take(v.ctx, sessions.Session, sessions.Secret(v.cookie(sessionCookie)))
	if errors.Is(err, sessions.ErrGone) {
		return nil
	}
	return err
}

func (v *visit) signOut() error {
	// Even if the session cannot be ended just now, this browser forgets it.
	v.setCookie(sessionCookie, "", -time.Second)
	if err := v.endSession(); err != nil {
		return err
	}
	return v.redirect(base + "/sign-in?done=signed-out")
}

// resume finds the session's user and takes their turn. It ends a session whose credential no longer stands for them.
func (v *visit) resume() error {
	secret := sessions.Secret(v.cookie(sessionCookie))
	c, err := opened(v.sessions.Read(v.ctx, sessions.Session, secret))
	if err == nil && c.Login != nil {
		c, err = v.renewed(secret, c)
	}
	if errors.Is(err, sessions.ErrGone) {
		return errSignedOut
	} else if err != nil {
		return err
	}
	own, err := v.clientOf(c)
	if err != nil {
		return err
	}
	// Any other error is about that one workspace. The page's own requests are authenticated all the same.
	if who, err := v.whoIs(own, c.Workspace); apierrors.IsUnauthorized(err) || (err == nil && who.Username != c.User.Username) {
		return cmp.Or(v.endSession(), errSignedOut)
	}
	if v.release, err = v.turns.take(v.ctx, secret.Payer()); err == nil {
		v.client, v.user, v.entrance = own, c.User.Username, c.Workspace
	}
	return err
}
