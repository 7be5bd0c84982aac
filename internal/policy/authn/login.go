package authn

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// LoginOptions say what "coppice login" and the console are told.
type LoginOptions struct {
	Issuer, ClientID string
	Scopes           []string
}

func (o *LoginOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Issuer, "login-issuer-url", "", "`URL` of the OIDC issuer at which people log in (default: the first one)")
	flags.StringVar(&o.ClientID, "login-client-id", "",
		"`id` of the public client with which they do (default: that issuer's first audience)")
	flags.StringSliceVar(&o.Scopes, "login-scopes", nil,
		"`scopes` to ask for besides openid (default: those of offline_access, profile, email and groups that the issuer offers)")
}

// find returns nil if people cannot log in.
func (o *LoginOptions) find(configs issuerConfigs) *access.Login {
	for _, config := range configs {
		issuer := config.Issuer
		if (o.Issuer != "" && o.Issuer != issuer.URL) || (o.ClientID != "" && !slices.Contains(issuer.Audiences, o.ClientID)) {
			continue
		}
		login := &access.Login{
			Issuer: issuer.URL, ClientID: cmp.Or(o.ClientID, issuer.Audiences[0]),
			CertificateAuthority: string(pki.CertificatesIn([]byte(issuer.CertificateAuthority))),
			Scopes:               sorted(append([]string{"openid"}, o.Scopes...)),
		}
		if len(o.Scopes) == 0 {
			login.OptionalScopes = access.UsualScopes
		}
		return login
	}
	return nil
}

func (o *LoginOptions) validate(accepted *issuers) error {
	if o.Issuer+o.ClientID == "" && len(o.Scopes) == 0 || accepted != nil && o.find(accepted.configs.Get()) != nil {
		return nil
	}
	return errors.New("the --login flags must name an issuer and an audience that --authentication-config or the --oidc flags accept")
}

// Login answers access.LoginPath.
func (s *Sources) Login(*http.Request) (*access.Login, error) {
	if s.issuers != nil {
		if login := s.login.find(s.issuers.configs.Get()); login != nil {
			return login, nil
		}
	}
	return nil, &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound,
		Message: "this installation has no OIDC issuer to log in at: ask its administrators for a kubeconfig",
	}}
}
