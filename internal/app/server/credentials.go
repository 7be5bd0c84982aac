package server

import (
	"github.com/coppice-dev/coppice/internal/base/filewatch"
	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/policy/authn"
	"github.com/coppice-dev/coppice/internal/policy/authz"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// credentials are what the flags of TLS, authentication and authorization name, read and checked.
type credentials struct {
	// files follows those that can change while the server runs.
	files filewatch.Watcher

	memberFiles   *memberFiles
	certificate   *certificate
	accountConfig *serviceaccount.Config
	sources       *authn.Sources
	authorization *authz.Config
}

// loadCredentials also completes the options, some of which default to what the join file says.
func loadCredentials(o *Options, role joinfile.Role) (_ *credentials, err error) {
	c := &credentials{}
	if c.memberFiles, err = loadJoinFile(o, role, &c.files); err != nil {
		return nil, err
	}
	if err := o.complete(); err != nil {
		return nil, err
	}
	if c.certificate, err = loadCertificate(o, c.memberFiles, &c.files); err != nil {
		return nil, err
	}
	if c.accountConfig, err = o.ServiceAccounts.Load(); err != nil {
		return nil, err
	}
	if c.sources, err = o.Authentication.Load(&c.files, c.accountConfig.Audiences, c.accountConfig.Issuers); err != nil {
		return nil, err
	}
	c.authorization, err = o.Authorization.Load()
	return c, err
}
