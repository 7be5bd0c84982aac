package credentials

import (
	"time"

	"github.com/golang-jwt/jwt/v5"
	"k8s.io/apimachinery/pkg/types"
)

// token is a bearer token. Only one that a service account has, and that expires, has more than its text.
type token struct {
	text            string
	namespace, name string
	uid             types.UID
	life            time.Duration
	expires, due    time.Time
}

// parseToken checks no signature: that is for the server which gets the token.
func parseToken(text string) *token {
	var claims struct {
		jwt.RegisteredClaims
		Holder struct {
			Namespace string `json:"namespace"`
			Account   struct {
				Name string    `json:"name"`
				UID  types.UID `json:"uid"`
			} `json:"serviceaccount"`
		} `json:"kubernetes.io"`
	}
	_, _, err := jwt.NewParser().ParseUnverified(text, &claims)
	if err != nil || claims.Holder.Account.UID == "" || claims.IssuedAt == nil || claims.ExpiresAt == nil {
		return &token{text: text}
	}
	life := claims.ExpiresAt.Sub(claims.IssuedAt.Time)
	return &token{
		text: text, namespace: claims.Holder.Namespace, name: claims.Holder.Account.Name, uid: claims.Holder.Account.UID,
		life: life, expires: claims.ExpiresAt.Time, due: claims.IssuedAt.Add(life / 2),
	}
}

func (t *token) renewable() bool { return t.uid != "" }

// succeeds reports a token of the same account that lasts at least as long.
func (t *token) succeeds(other *token) bool {
	return t.renewable() && t.uid == other.uid && !t.expires.Before(other.expires)
}
