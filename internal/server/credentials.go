package server

import (
	"github.com/coppice-dev/coppice/internal/auth/authn"
	"github.com/coppice-dev/coppice/internal/auth/authz"
	"github.com/coppice-dev/coppice/internal/auth/reload"
	"github.com/coppice-dev/coppice/internal/kinds/serviceaccount"
	"github.com/coppice-dev/coppice/internal/member"
)

// credentials are what the flags of TLS, authentication and authorization name, read and checked.
type credentials struct {
	// files follows those that can change while the server runs.
	files reload.Watcher

	membership    *membership
	certificate   *certificate
	accounts      *serviceaccount.Config
	sources       *authn.Sources
	authorization *authz.Config
}

// loadCredentials also completes the options, some of which default to what the join file says.
func loadCredentials(o *Options, role member.Role) (_ *credentials, err error) {
	c := &credentials{}
	if c.membership, err = loadJoinFile(o, role, &c.files); err != nil {
		return nil, err
	}
	if err := o.complete(); err != nil {
		return nil, err
	}
	if c.certificate, err = loadCertificate(o, c.membership, &c.files); err != nil {
		return nil, err
	}
	if c.accounts, err = o.ServiceAccounts.Load(); err != nil {
		return nil, err
	}
	if c.sources, err = o.Authentication.Load(&c.files, c.accounts.Audiences, c.accounts.Issuers); err != nil {
		return nil, err
	}
	c.authorization, err = o.Authorization.Load()
	return c, err
}
