package authn

import (
	"context"
	"net/http"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// WorkspaceTokens returns the user whom one of a workspace's own issuers has given a token, or nil.
type WorkspaceTokens func(ctx context.Context, in logicalcluster.Path, token string) (user.Info, error)

// addressed returns the workspace in a request's URL. A virtual workspace's URL has none.
func addressed(req *http.Request) logicalcluster.Path {
	rest, prefixed := strings.CutPrefix(req.URL.Path, "/clusters/")
	text, _, _ := strings.Cut(rest, "/")
	if path, err := logicalcluster.ParsePath(text); prefixed && err == nil {
		return path
	}
	return ""
}

// reviewed returns the workspace to which a TokenReview has been sent.
func reviewed(req *http.Request) logicalcluster.Path {
	return logicalcluster.Path(logicalcluster.From(req.Context()))
}

// ofWorkspace comes after the server's own sources, also if one of those has refused: it may know the same issuer by another audience.
func (s *Sources) ofWorkspace(tokens WorkspaceTokens, where func(*http.Request) logicalcluster.Path) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		path := where(req)
		if path == "" {
			return nil, false, nil
		}
		here := authenticator.WrapAudienceAgnosticToken(s.audiences,
			authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
				who, err := tokens(ctx, path, token)
				if who == nil {
					return nil, false, err
				}
				return &authenticator.Response{User: who}, true, nil
			}))
		if _, chosen := authenticator.AudiencesFrom(req.Context()); !chosen {
			req = req.WithContext(authenticator.WithAudiences(req.Context(), s.audiences))
		}
		return union.New(bearertoken.New(here), websocket.NewProtocolAuthenticator(here)).AuthenticateRequest(req)
	})
}
