// Package authn tells who a request comes from. Start with Sources.Authenticators, which puts the kinds of credential in order.
package authn

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/request/x509"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// Sources are the credentials that the options name, read and checked. Those that they do not name are nil.
type Sources struct {
	audiences authenticator.Audiences
	clientCA  *filewatch.Authorities
	proxy     *proxy
	static    *filewatch.Value[Tokens]
	issuers   *issuers
	webhook   authenticator.Token
	login     LoginOptions
}

// Run keeps in touch with the OIDC issuers until ctx ends.
func (s *Sources) Run(ctx context.Context) {
	if s.issuers != nil {
		s.issuers.follow(ctx)
	}
}

// ClientCA returns the authorities whose certificates a handshake asks for: these, and the sources' own.
func (s *Sources) ClientCA(all ...dynamiccertificates.CAContentProvider) dynamiccertificates.CAContentProvider {
	if s.clientCA != nil {
		all = append(all, s.clientCA)
	}
	if s.proxy != nil {
		all = append(all, s.proxy.authorities)
	}
	return dynamiccertificates.NewUnionCAContentProvider(all...)
}

// Authenticators are the sources, put in order.
type Authenticators struct {
	// Requests knows every kind of credential.
	Requests authenticator.Request
	// Bearers knows only tokens. It checks them against the audiences in the request's context, or else the server's.
	Bearers authenticator.Request
}

// ServerTokens are the tokens that no flag names.
type ServerTokens struct {
	Admins, Accounts authenticator.Token
	// Last, which may be nil, gets those that nobody else knows.
	Last authenticator.Token
	// OfWorkspace gets a request's token if that has not held for the whole server.
	OfWorkspace WorkspaceTokens
}

// Authenticators adds the server's tokens. A request without credentials is anonymous if its path is open, and else refused.
func (s *Sources) Authenticators(own ServerTokens, isOpen func(path string) bool) Authenticators {
	var all []authenticator.Request
	if s.proxy != nil {
		all = append(all, s.proxy)
	}
	if s.clientCA != nil {
		all = append(all, x509.NewDynamic(s.clientCA.VerifyOptions, x509.CommonNameUserConversion))
	}
	tokens := s.Tokens(own)
	all = append(all, bearertoken.New(tokens), websocket.NewProtocolAuthenticator(tokens), s.ofWorkspace(own.OfWorkspace, addressed))
	nobody := anonymous.NewAuthenticator(nil)
	withoutCredentials := authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		if !isOpen(req.URL.Path) {
			return nil, false, nil
		}
		return nobody.AuthenticateRequest(req)
	})
	return Authenticators{
		Requests: union.NewFailOnError(completed(union.New(all...)), withoutCredentials),
		Bearers:  completed(union.New(bearertoken.New(tokens), s.ofWorkspace(own.OfWorkspace, reviewed))),
	}
}

// Tokens knows every kind of token, and adds nothing to its user.
func (s *Sources) Tokens(own ServerTokens) authenticator.Token {
	forServer := func(source authenticator.Token) authenticator.Token {
		return authenticator.WrapAudienceAgnosticToken(s.audiences, source)
	}
	all := []authenticator.Token{forServer(own.Admins)}
	if s.static != nil {
		all = append(all, forServer(authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
			return s.static.Get().AuthenticateToken(ctx, token)
		})))
	}
	all = append(all, own.Accounts)
	if s.issuers != nil {
		all = append(all, forServer(s.issuers))
	}
	all = append(all, authenticator.TokenFunc(refuseExpired))
	if s.webhook != nil {
		all = append(all, s.webhook)
	}
	if own.Last != nil {
		all = append(all, own.Last)
	}
	// A token that its own issuer has refused is shown to nobody else.
	first := tokenunion.NewFailOnError(all...)
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		if _, chosen := authenticator.AudiencesFrom(ctx); !chosen {
			ctx = authenticator.WithAudiences(ctx, s.audiences)
		}
		return first.AuthenticateToken(ctx, token)
	})
}

// completed adds system:authenticated, and keeps a service account from elsewhere from passing for a workspace's own.
func completed(source authenticator.Request) authenticator.Request {
	return group.NewAuthenticatedGroupAdder(authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := source.AuthenticateRequest(req)
		if !ok || err != nil {
			return nil, false, err
		}
		return &authenticator.Response{
			Audiences: response.Audiences, User: userinfo.WithDefaultHome(response.User, userinfo.Outside),
		}, true, nil
	}))
}
