package oidctest

import (
	"context"
	"slices"
	"time"

	"github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

const groupsScope = "groups"

// store adds our users, their groups and our client to the library's storage.
type store struct {
	*storage.Storage
	provider *Provider
	users    users
}

func newStore(p *Provider, known users) store {
	clients := map[string]*storage.Client{ClientID: storage.NativeClient(ClientID)}
	return store{storage.NewStorageWithClients(known, clients), p, known}
}

type users map[string][]string

func (users) ExampleClientID() string { return storage.ServiceUserID }

func (u users) GetUserByUsername(name string) *storage.User { return u.GetUserByID(name) }

func (u users) GetUserByID(name string) *storage.User {
	if _, known := u[name]; !known {
		return nil
	}
	return &storage.User{ID: name, Username: name, Password: Password, Email: name + "@example.com", EmailVerified: true}
}

func (s store) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	native, err := s.Storage.GetClientByClientID(ctx, id)
	return client{native, s.provider}, err
}

func (s store) SetUserinfoFromRequest(ctx context.Context, info *oidc.UserInfo, request op.IDTokenRequest, scopes []string) error {
	if slices.Contains(scopes, groupsScope) {
		info.AppendClaims("groups", s.users[request.GetSubject()])
	}
	return s.Storage.SetUserinfoFromRequest(ctx, info, request, scopes)
}

func (s store) TokenRequestByRefreshToken(ctx context.Context, token string) (op.RefreshTokenRequest, error) {
	s.provider.Refreshes.Add(1)
	return s.Storage.TokenRequestByRefreshToken(ctx, token)
}

// CreateAccessAndRefreshTokens records the client of a device's tokens, without which the library's storage could not refresh them.
func (s store) CreateAccessAndRefreshTokens(ctx context.Context, request op.TokenRequest, old string) (string, string, time.Time, error) {
	if device, ok := request.(*op.DeviceAuthorizationState); ok {
		request = &storage.AuthRequest{ApplicationID: device.ClientID, UserID: device.Subject, Scopes: device.Scopes}
	}
	return s.Storage.CreateAccessAndRefreshTokens(ctx, request, old)
}

type client struct {
	op.Client
	provider *Provider
}

func (c client) IDTokenLifetime() time.Duration {
	return time.Duration(c.provider.Lifetime.Load()) * time.Second
}

func (client) LoginURL(request string) string       { return signInPath + "?request=" + request }
func (client) IsScopeAllowed(scope string) bool     { return scope == groupsScope }
func (client) IDTokenUserinfoClaimsAssertion() bool { return true }
func (client) DevMode() bool                        { return true }

func (client) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeRefreshToken, oidc.GrantTypeDeviceCode}
}

func (client) RedirectURIGlobs() []string { return []string{"http{,s}://{127.0.0.1,localhost}:*/**"} }

func (c client) PostLogoutRedirectURIGlobs() []string { return c.RedirectURIGlobs() }
