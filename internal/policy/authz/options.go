package authz

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	authorizationcel "k8s.io/apiserver/pkg/authorization/cel"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/authorizer/webhook"
	"k8s.io/apiserver/plugin/pkg/authorizer/webhook/metrics"
)

// The links of the chain, as --authorization-order names them.
const (
	groupsLink  = "AlwaysAllowGroups"
	pathsLink   = "AlwaysAllowPaths"
	rbacLink    = "RBAC"
	webhookLink = "Webhook"
)

var allLinks = []string{groupsLink, pathsLink, rbacLink, webhookLink}

// Options are the flags of authorization.
type Options struct {
	Order, OpenPaths []string

	WebhookFile, WebhookVersion          string
	WebhookAllowedTTL, WebhookRefusedTTL time.Duration
}

// AddFlags registers the options.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&o.Order, "authorization-order", allLinks, "`authorizers` to ask, in order; the first to allow or deny decides")
	flags.StringSliceVar(&o.OpenPaths, "authorization-always-allow-paths", []string{"/healthz", "/readyz", "/livez"},
		"`paths` outside all workspaces that anyone may ask for, even without credentials; a final * matches any rest")
	flags.StringVar(&o.WebhookFile, "authorization-webhook-config-file", "",
		"kubeconfig `file` of a webhook that answers SubjectAccessReviews")
	flags.StringVar(&o.WebhookVersion, "authorization-webhook-version", "v1beta1",
		"`version` of the SubjectAccessReviews that the webhook gets: v1 or v1beta1")
	flags.DurationVar(&o.WebhookAllowedTTL, "authorization-webhook-cache-authorized-ttl",
		5*time.Minute, "how long the webhook's permissions are kept")
	flags.DurationVar(&o.WebhookRefusedTTL, "authorization-webhook-cache-unauthorized-ttl",
		30*time.Second, "how long the webhook's refusals are kept")
}

// Config is what the options name, read and checked.
type Config struct {
	order, openPaths []string
	webhook          authorizer.UnconditionalAuthorizer // nil if there is none
}

// Load changes nothing and calls nobody, so a mistake does no harm.
func (o *Options) Load() (*Config, error) {
	if len(o.Order) == 0 {
		return nil, errors.New("--authorization-order must not be empty")
	}
	for i, name := range o.Order {
		if !slices.Contains(allLinks, name) || slices.Contains(o.Order[:i], name) {
			return nil, fmt.Errorf("--authorization-order: %q is unknown or repeated; choose from %s", name, strings.Join(allLinks, ", "))
		}
	}
	for _, path := range o.OpenPaths {
		if !strings.HasPrefix(path, "/") || strings.Contains(strings.TrimSuffix(path, "*"), "*") {
			return nil, fmt.Errorf("--authorization-always-allow-paths: %q must start with /, and can have * only at its end", path)
		}
	}
	config := &Config{order: o.Order, openPaths: o.OpenPaths}
	switch {
	case o.WebhookVersion != "v1" && o.WebhookVersion != "v1beta1":
		return nil, fmt.Errorf("--authorization-webhook-version: %q is neither v1 nor v1beta1", o.WebhookVersion)
	case o.WebhookFile == "":
		return config, nil
	case !slices.Contains(o.Order, webhookLink):
		return nil, errors.New("--authorization-webhook-config-file needs Webhook in --authorization-order")
	}
	client, err := webhookutil.LoadKubeconfig(o.WebhookFile, nil)
	if err == nil {
		config.webhook, err = webhook.New(client, o.WebhookVersion, o.WebhookAllowedTTL,
			o.WebhookRefusedTTL, *webhook.DefaultRetryBackoff(),
			authorizer.DecisionNoOpinion, nil, "default", metrics.NoopAuthorizerMetrics{}, authorizationcel.NewDefaultCompiler())
	}
	if err != nil {
		return nil, fmt.Errorf("--authorization-webhook-config-file: %w", err)
	}
	return config, nil
}

// HasWebhook reports whether decisions can depend on more than the store.
func (c *Config) HasWebhook() bool { return c.webhook != nil }

// IsOpen reports whether anyone may ask for a path that names no workspace.
func (c *Config) IsOpen(path string) bool {
	return slices.ContainsFunc(c.openPaths, func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		return path == pattern || (isPrefix && strings.HasPrefix(path, prefix))
	})
}
