// Package authn tells who a request comes from.
package authn

import (
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/request/x509"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/coppice-dev/coppice/internal/files"
)

// Options are the flags of authentication.
type Options struct {
	TokenFile    string
	ClientCAFile string
}

// AddFlags registers the options.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.TokenFile, "token-auth-file", "", "CSV `file` of static tokens: token,user,uid,\"group1,group2\"")
	flags.StringVar(&o.ClientCAFile, "client-ca-file", "", "PEM `file` of the authorities whose client certificates are accepted (CN is the user, O the groups)")
}

// Sources are the credentials that the options name, read and checked.
type Sources struct {
	// ClientCA is nil if no client certificates are accepted.
	ClientCA dynamiccertificates.CAContentProvider
	tokens   []authenticator.Token
}

// Load reads the files. It changes nothing, so a mistake in one does no harm.
func (o *Options) Load() (*Sources, error) {
	sources := &Sources{}
	if o.TokenFile != "" {
		tokens, err := readTokenFile(o.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("--token-auth-file: %w", err)
		}
		sources.tokens = append(sources.tokens, tokens)
	}
	if o.ClientCAFile != "" {
		bundle, err := files.ReadText(o.ClientCAFile)
		if err != nil {
			return nil, fmt.Errorf("--client-ca-file: %w", err)
		}
		if sources.ClientCA, err = dynamiccertificates.NewStaticCAContent("client-ca", bundle); err != nil {
			return nil, fmt.Errorf("--client-ca-file: %s: %w", o.ClientCAFile, err)
		}
	}
	return sources, nil
}

// anonymousPaths are all that a request without credentials can reach.
var anonymousPaths = []apiserver.AnonymousAuthCondition{{Path: "/healthz"}, {Path: "/livez"}, {Path: "/readyz"}}

// Authenticator tries the admin's tokens before the others.
func (s *Sources) Authenticator(admins authenticator.Token) authenticator.Request {
	var all []authenticator.Request
	if s.ClientCA != nil {
		all = append(all, x509.NewDynamic(s.ClientCA.VerifyOptions, x509.CommonNameUserConversion))
	}
	tokens := tokenunion.New(append([]authenticator.Token{admins}, s.tokens...)...)
	all = append(all, bearertoken.New(tokens), websocket.NewProtocolAuthenticator(tokens))
	return union.NewFailOnError(group.NewAuthenticatedGroupAdder(union.New(all...)), anonymous.NewAuthenticator(anonymousPaths))
}
