package egress

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/coppice-dev/coppice/internal/fair"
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

// Clients configures the stock webhook clients: they carry no credential, use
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

// Replace is a webhook.AuthenticationInfoResolverWrapper. It drops the stock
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
		// Admission resumes once it has the answer: a wait for a turn must not count against the webhook's timeout.
		fair.TicketFrom(request.Context()).Pause()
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
