package authn

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// refuseExpired knows no token. It stands before those who remember a verdict, which so cannot outlast a JWT.
func refuseExpired(_ context.Context, token string) (*authenticator.Response, bool, error) {
	if strings.Count(token, ".") != 2 {
		return nil, false, nil
	}
	var claims jwt.RegisteredClaims
	if _, _, err := jwt.NewParser().ParseUnverified(token, &claims); err == nil &&
		claims.ExpiresAt != nil && time.Now().After(claims.ExpiresAt.Time) {
		return nil, false, jwt.ErrTokenExpired
	}
	return nil, false, nil
}

// withOutages tells a webhook that has not answered from one that has refused.
func withOutages(webhook authenticator.Token) authenticator.Token {
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		response, ok, err := webhook.AuthenticateToken(ctx, token)
		_, unreached := errors.AsType[*url.Error](err)
		if unreached || errors.Is(err, context.DeadlineExceeded) || isServerFailure(err) {
			err = &kv.Outage{Of: "the authentication webhook", Cause: err}
		}
		return response, ok, err
	})
}

// isServerFailure leaves out 401 and 403, with which some webhooks refuse a token.
func isServerFailure(err error) bool {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && (failure.ErrStatus.Code >= 500 || apierrors.IsTooManyRequests(err))
}
