package serviceaccount

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	tokenjwt "k8s.io/apiserver/pkg/authentication/token/jwt"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var errNotOurs = errors.New("this server did not issue the token")

// state is what a token needs to know of its account or Secret. It is zero once that is gone or going.
type state struct {
	uid       types.UID
	tokenHash string
	// requester is the value of the requesterAnnotation.
	requester string
}

func accountState(account *corev1.ServiceAccount) (state, error) {
	if account == nil || object.Terminating(account) {
		return state{}, nil
	}
	return state{uid: account.UID}, nil
}

func secretState(secret *corev1.Secret) (state, error) {
	if secret == nil || object.Terminating(secret) {
		return state{}, nil
	}
	return state{secret.UID, kv.Hash(string(secret.Data[corev1.ServiceAccountTokenKey])), secret.Annotations[requesterAnnotation]}, nil
}

// AuthenticateToken implements authenticator.Token. Only the check of the
// signature is remembered; whether the token still holds is asked each time.
func (a *Accounts) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	if strings.Count(token, ".") != 2 {
		return nil, false, nil
	}
	r, hash := a.deps.Objects.DB.Read(ctx), kv.Hash(token)
	c, err := a.verified.Get(r, hash, func(r *kv.Reader) (*claims, int, error) {
		c, err := a.verify(r, token)
		return c, len(token), err
	})
	if errors.Is(err, errNotOurs) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	if err := a.lifetimes.Validate(c); err != nil {
		return nil, false, fmt.Errorf("service account token: %w", err)
	}
	if c.ExpiresAt != nil && time.Now().After(c.ExpiresAt.Time) {
		return nil, false, fmt.Errorf("service account token: %w", jwt.ErrTokenExpired)
	}
	audiences, err := a.matchAudiences(ctx, c)
	if err != nil {
		return nil, false, err
	}
	if err := a.checkHolder(r, c, hash); err != nil {
		return nil, false, err
	}
	h := c.holder()
	info := serviceaccount.ServiceAccountInfo{
		Namespace: h.Namespace, Name: h.Account.Name, UID: string(h.Account.UID), CredentialID: tokenjwt.CredentialIDForJTI(c.ID),
	}
	return &authenticator.Response{
		User: userinfo.Confine(userinfo.WithDefaultHome(info.UserInfo(), h.Cluster), h.Cluster), Audiences: audiences,
	}, true, nil
}

// verify checks what never changes: the issuer and the signature.
func (a *Accounts) verify(r *kv.Reader, token string) (*claims, error) {
	c := &claims{}
	_, err := jwt.ParseWithClaims(token, c, func(*jwt.Token) (any, error) { return a.keysFor(r, c) },
		jwt.WithValidMethods(methodNames), jwt.WithoutClaimsValidation())
	if errors.Is(err, kv.ErrUnavailable) {
		return nil, err
	}
	if err != nil || c.holder().Cluster == "" {
		return nil, errNotOurs
	}
	return c, nil
}

func (a *Accounts) matchAudiences(ctx context.Context, c *claims) (authenticator.Audiences, error) {
	wanted, chosen := authenticator.AudiencesFrom(ctx)
	if !chosen {
		wanted = a.config.Audiences
	}
	own := authenticator.Audiences(c.Audience)
	if c.isLegacy() {
		own = a.config.Audiences
	}
	if common := own.Intersect(wanted); len(common) > 0 {
		return common, nil
	}
	return nil, fmt.Errorf("service account token: its audiences %q include none of %q", own, wanted)
}

func (a *Accounts) checkHolder(r *kv.Reader, c *claims, tokenHash string) error {
	h := c.holder()
	account, err := a.accounts.Get(r, a.table.Key(h.Cluster, h.Namespace, h.Account.Name))
	switch {
	case err != nil:
		return err
	case account.uid == "" || account.uid != h.Account.UID:
		return fmt.Errorf("service account token: the account %s/%s in %s has been deleted", h.Namespace, h.Account.Name, h.Cluster)
	case h.Secret == nil:
		return nil
	}
	secret, err := a.secrets.Get(r, a.core.Secrets.Key(h.Cluster, h.Namespace, h.Secret.Name))
	holds := secret.uid != "" && secret.uid == h.Secret.UID
	if c.isLegacy() {
		holds = secret.tokenHash == tokenHash
	}
	switch {
	case err != nil:
		return err
	case !holds:
		return fmt.Errorf("service account token: the Secret %s/%s in %s has been deleted or changed",
			h.Namespace, h.Secret.Name, h.Cluster)
	case c.isLegacy() && secret.requester != "":
		return a.checkRequester(r.Context(), h, secret.requester)
	}
	return nil
}

func referenceTo(obj metav1.Object) reference { return reference{obj.GetName(), obj.GetUID()} }
