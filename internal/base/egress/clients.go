package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/coppice-dev/coppice/internal/base/accounting"
)

const (
	// Only the warmClients that called last keep idle connections, idlePerClient each.
	warmClients   = 128
	idlePerClient = 16
	idleTimeout   = 30 * time.Second

	callTimeout      = 30 * time.Second
	maxResponseBytes = 16 << 20
	maxHeaderBytes   = 64 << 10
)

// Clients configures the upstream webhook clients: they carry no credential, use
// no proxy, speak only HTTPS, and connect through the Dialer.
type Clients struct {
	dialer *Dialer
	warm   *lru.Cache // of *http.Transport
}

var _ webhook.AuthenticationInfoResolver = (*Clients)(nil)

// NewClients returns clients that share one bound on their idle connections.
func NewClients(dialer *Dialer) *Clients {
	return &Clients{dialer, lru.NewWithEvictionFunc(warmClients, func(key lru.Key, _ any) {
		key.(*http.Transport).CloseIdleConnections()
	})}
}

// DialContext connects as the clients do, for a caller that makes its own transport.
func (c *Clients) DialContext(ctx context.Context, network, hostPort string) (net.Conn, error) {
	return c.dialer.DialContext(ctx, network, hostPort)
}

// Webhooks are the clients of tenants' webhooks and of trusted ones. The two share no connection.
type Webhooks struct{ Tenants, Trusted *Clients }

// NewWebhooks takes the rule of the flags, and the URLs of an external etcd.
func NewWebhooks(rule Rule, etcd []string) Webhooks {
	trusted := rule
	trusted.Trusted = true
	return Webhooks{NewClients(NewDialer(rule, etcd)), NewClients(NewDialer(trusted, etcd))}
}

// For returns the clients of webhooks with these URLs. A client knows only its
// host, so it is a trusted one only if no other webhook has that host too.
func (w Webhooks) For(trusted, others []string) webhook.AuthenticationInfoResolverWrapper {
	hosts := hostsOf(trusted).Difference(hostsOf(others))
	return func(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
		return &webhook.AuthenticationInfoResolverDelegator{
			ClientConfigForFunc: func(hostPort string) (*rest.Config, error) {
				if hosts.Has(hostPort) {
					return w.Trusted.ClientConfigFor(hostPort)
				}
				return w.Tenants.ClientConfigFor(hostPort)
			},
			ClientConfigForServiceFunc: w.Tenants.ClientConfigForService,
		}
	}
}

// hostsOf spells them as the upstream clients do. Those refuse a URL that does not parse.
func hostsOf(urls []string) sets.Set[string] {
	hosts := sets.New[string]()
	for _, text := range urls {
		if u, err := url.Parse(text); err == nil && u.Port() == "" {
			hosts.Insert(net.JoinHostPort(u.Host, "443"))
		} else if err == nil {
			hosts.Insert(u.Host)
		}
	}
	return hosts
}

// Replace is a webhook.AuthenticationInfoResolverWrapper. It drops the upstream
// resolver, which would send the server's own token to kubernetes.default.svc.
func (c *Clients) Replace(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	return c
}

// ClientConfigFor implements webhook.AuthenticationInfoResolver.
func (c *Clients) ClientConfigFor(string) (*rest.Config, error) {
	return &rest.Config{
		UserAgent: "kube-apiserver-admission", Timeout: callTimeout, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{NextProtos: []string{"http/1.1"}},
		Dial:            c.dialer.DialContext,
		// A proxy would connect where the rule cannot see. Setting this also keeps the transport out of client-go's cache.
		Proxy:         func(*http.Request) (*url.URL, error) { return nil, nil },
		WrapTransport: c.confine,
	}, nil
}

// ClientConfigForService implements webhook.AuthenticationInfoResolver. The client's calls fail in NoServices.
func (c *Clients) ClientConfigForService(string, string, int) (*rest.Config, error) {
	return c.ClientConfigFor("")
}

// NoServices is the webhook.ServiceResolver of a server without Services.
type NoServices struct{}

// ResolveEndpoint always fails.
func (NoServices) ResolveEndpoint(string, string, int32) (*url.URL, error) {
	return nil, errors.New("a workspace has no Services: give the webhook a clientConfig.url")
}

func (c *Clients) confine(base http.RoundTripper) http.RoundTripper {
	transport, ok := base.(*http.Transport)
	if !ok {
		return roundTripper(func(*http.Request) (*http.Response, error) {
			return nil, fmt.Errorf("cannot bound the connections of a %T", base)
		})
	}
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idlePerClient, idlePerClient
	transport.IdleConnTimeout, transport.MaxResponseHeaderBytes = idleTimeout, maxHeaderBytes
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		if request.URL.Scheme != "https" {
			return nil, errors.New("a webhook may redirect only to an https:// URL")
		}
		// Admission resumes once it has the answer: a wait in the queue must not count against the webhook's timeout.
		accounting.From(request.Context()).Ticket.PauseForCall()
		response, err := transport.RoundTrip(request)
		c.warm.Add(transport, nil)
		if err == nil {
			response.Body = http.MaxBytesReader(nil, response.Body, maxResponseBytes)
		}
		return response, err
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (send roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	return send(request)
}
