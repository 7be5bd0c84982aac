package authn

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/token/cache"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/webhook"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
)

// Options are the flags of authentication.
type Options struct {
	TokenFile    string
	ClientCAFile string

	WebhookFile, WebhookVersion string
	WebhookTTL                  time.Duration

	// SystemNames are the reserved users and groups that an identity provider may hand out.
	SystemNames []string

	Proxy ProxyOptions
	OIDC  OIDCOptions
	Login LoginOptions
}

// AddFlags registers the options.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.TokenFile, "token-auth-file", "", "CSV `file` of static tokens: token,user,uid,\"group1,group2\"")
	flags.StringVar(&o.ClientCAFile, "client-ca-file", "",
		"PEM `file` of the authorities whose client certificates are accepted (CN is the user, O the groups)")
	flags.StringVar(&o.WebhookFile, "authentication-token-webhook-config-file", "",
		"kubeconfig `file` of a webhook that answers TokenReviews")
	flags.StringVar(&o.WebhookVersion, "authentication-token-webhook-version", "v1beta1",
		"`version` of the TokenReviews that the webhook gets: v1 or v1beta1")
	flags.DurationVar(&o.WebhookTTL, "authentication-token-webhook-cache-ttl", 2*time.Minute,
		"how long a token that the webhook has accepted is trusted")
	flags.StringSliceVar(&o.SystemNames, allowNamesFlag, nil, "`names` of users and groups, starting with system:, "+
		"that OIDC issuers and the token webhook may hand out; a final * matches any rest")
	o.Proxy.addFlags(flags)
	o.OIDC.addFlags(flags)
	o.Login.addFlags(flags)
}

// Load reads the files, which the watcher then follows. It changes nothing, so a mistake in one does no harm.
// The audiences are those of this server, and the issuers those of its service account tokens.
func (o *Options) Load(w *filewatch.Watcher, audiences, ownIssuers []string) (_ *Sources, err error) {
	if err := allowedNames(o.SystemNames).validate(); err != nil {
		return nil, err
	}
	s := &Sources{audiences: audiences, login: o.Login}
	if o.TokenFile != "" {
		parse := func(contents [][]byte) (Tokens, error) { return parseTokens(contents[0]) }
		if s.static, err = filewatch.Load(w, parse, filewatch.File{Flag: "--token-auth-file", Path: o.TokenFile}); err != nil {
			return nil, err
		}
	}
	if o.ClientCAFile != "" {
		if s.clientCA, err = filewatch.LoadAuthorities(w, filewatch.File{Flag: "--client-ca-file", Path: o.ClientCAFile}); err != nil {
			return nil, err
		}
	}
	if s.proxy, err = o.Proxy.load(w, s.clientCA); err != nil {
		return nil, err
	}
	if s.issuers, err = o.OIDC.load(w, ownIssuers); err != nil {
		return nil, err
	}
	if err := o.Login.validate(s.issuers); err != nil {
		return nil, err
	}
	if s.issuers != nil {
		s.issuers.allowed = o.SystemNames
	}
	s.webhook, err = o.loadWebhook(audiences)
	return s, err
}

// loadWebhook returns nil if there is none. Its users are the same in every workspace, and so is its cache.
func (o *Options) loadWebhook(audiences []string) (authenticator.Token, error) {
	if o.WebhookVersion != "v1" && o.WebhookVersion != "v1beta1" {
		return nil, fmt.Errorf("--authentication-token-webhook-version: %q is neither v1 nor v1beta1", o.WebhookVersion)
	}
	if o.WebhookFile == "" {
		return nil, nil
	}
	var remote authenticator.Token
	client, err := webhookutil.LoadKubeconfig(o.WebhookFile, nil)
	if err == nil {
		remote, err = webhook.New(client, o.WebhookVersion, audiences, *webhook.DefaultRetryBackoff())
	}
	if err != nil {
		return nil, fmt.Errorf("--authentication-token-webhook-config-file: %w", err)
	}
	// Refusals are not kept: anyone can cause any number of them.
	return cache.New(provider{source: withOutages(remote), allowed: o.SystemNames}, false, o.WebhookTTL, 0), nil
}
