package server

import (
	"github.com/coppice-dev/coppice/internal/auth/authn"
	"github.com/coppice-dev/coppice/internal/auth/authz"
	"github.com/coppice-dev/coppice/internal/auth/reload"
	"github.com/coppice-dev/coppice/internal/kinds/serviceaccount"
)

// credentials are what the flags of TLS, authentication and authorization name, read and checked.
type credentials struct {
	// files follows those that can change while the server runs.
	files reload.Watcher

	certificate   *certificate
	accounts      *serviceaccount.Config
	sources       *authn.Sources
	authorization *authz.Config
}

func loadCredentials(o *Options) (_ *credentials, err error) {
	c := &credentials{}
	if c.certificate, err = loadCertificate(o, &c.files); err != nil {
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
