package authn

import (
	"crypto/x509"
	"errors"
	"net/http"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	certutil "k8s.io/client-go/util/cert"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
)

// ProxyOptions say which proxies may name the user in a request's headers.
type ProxyOptions struct {
	CAFile                                               string
	AllowedNames                                         []string
	UserHeaders, UIDHeaders, GroupHeaders, ExtraPrefixes []string
}

func (o *ProxyOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.CAFile, "requestheader-client-ca-file", "",
		"PEM `file` of the authorities of proxies whose headers say who the user is")
	flags.StringSliceVar(&o.AllowedNames, "requestheader-allowed-names", nil, "common `names` that such a proxy may have (default: any)")
	flags.StringSliceVar(&o.UserHeaders, "requestheader-username-headers",
		[]string{"X-Remote-User"}, "`headers` in which a proxy names the user")
	flags.StringSliceVar(&o.UIDHeaders, "requestheader-uid-headers", nil, "`headers` in which a proxy gives the user's UID")
	flags.StringSliceVar(&o.GroupHeaders, "requestheader-group-headers", []string{"X-Remote-Group"},
		"`headers` in which a proxy names the groups")
	flags.StringSliceVar(&o.ExtraPrefixes, "requestheader-extra-headers-prefix", []string{"X-Remote-Extra-"},
		"`prefixes` of the headers in which a proxy gives extras")
}

// proxy believes the headers of a client that has a proxy's certificate.
type proxy struct {
	authorities *filewatch.Authorities
	headers     authenticator.Request
	// users, if set, recognises the certificates of ordinary users, whom no name tells from a proxy.
	users authenticator.Request
}

// load returns nil if no proxy is trusted. clientCA may be nil.
func (o *ProxyOptions) load(w *filewatch.Watcher, clientCA *filewatch.Authorities) (*proxy, error) {
	if o.CAFile == "" {
		if len(o.AllowedNames) > 0 {
			return nil, errors.New("--requestheader-allowed-names needs --requestheader-client-ca-file")
		}
		return nil, nil
	}
	authorities, err := filewatch.LoadAuthorities(w, filewatch.File{Flag: "--requestheader-client-ca-file", Path: o.CAFile})
	if err != nil {
		return nil, err
	}
	type list = headerrequest.StaticStringSlice
	p := &proxy{authorities: authorities, headers: headerrequest.NewDynamicVerifyOptionsSecure(authorities.VerifyOptions,
		list(o.AllowedNames), list(o.UserHeaders), list(o.UIDHeaders), list(o.GroupHeaders), list(o.ExtraPrefixes))}
	if clientCA == nil || len(o.AllowedNames) > 0 {
		return p, nil
	}
	// The files can come to overlap later, or through an intermediate authority, so requests are checked as well.
	p.users = x509request.NewDynamic(clientCA.VerifyOptions, x509request.CommonNameUserConversion)
	return p, requireDisjoint(authorities, clientCA)
}

func requireDisjoint(proxyCA, clientCA *filewatch.Authorities) error {
	proxies, err := certutil.ParseCertsPEM(proxyCA.CurrentCABundleContent())
	if err != nil {
		return err
	}
	clients, err := certutil.ParseCertsPEM(clientCA.CurrentCABundleContent())
	if slices.ContainsFunc(proxies, func(c *x509.Certificate) bool { return slices.ContainsFunc(clients, c.Equal) }) {
		return errors.New("--requestheader-client-ca-file and --client-ca-file share an authority, " +
			"so any user could pose as a proxy: set --requestheader-allowed-names")
	}
	return err
}

// AuthenticateRequest implements authenticator.Request.
func (p *proxy) AuthenticateRequest(req *http.Request) (*authenticator.Response, bool, error) {
	response, ok, err := p.headers.AuthenticateRequest(req)
	if ok && p.users != nil {
		// An error here is the good case: the certificate is no user's.
		if _, isUser, _ := p.users.AuthenticateRequest(req); isUser {
			return nil, false, nil
		}
	}
	return response, ok, err
}
