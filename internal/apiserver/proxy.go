package apiserver

import (
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/endpoints/filters"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// ProxyConfig is the part of Config that needs no store.
type ProxyConfig struct {
	Peers         *rpc.Peers
	Router        Router
	Authenticator authenticator.Request
	Reloads       func() int64
	// ServiceParameters are those of each virtual workspace, by its name.
	ServiceParameters map[string][]string
	Expiries          func() []pki.Expiry
	Console           Console
	Draining          <-chan struct{}
}

type proxy struct {
	*front
	router  Router
	metrics *proxyMetrics
}

// NewProxy returns a handler with a shard's filters up to routing. It authorizes nothing: the shards do.
func NewProxy(config ProxyConfig) (whole http.Handler) {
	p := &proxy{router: config.Router, front: &front{
		services: map[string]VirtualService{}, peers: config.Peers, authenticator: config.Authenticator, reloads: config.Reloads,
		expiries: config.Expiries, draining: config.Draining,
	}}
	for name, parameters := range config.ServiceParameters {
		p.services[name] = VirtualService{Parameters: parameters}
	}
	relay := http.HandlerFunc(p.relay)
	p.metrics = newProxyMetrics(config)
	whole = chain(withServiceAccountHome(relay, relay), p.firstFilters(p.metrics.count), withConsole(config.Console, &whole),
		p.withAuthentication)
	return whole
}

func (p *proxy) relay(w http.ResponseWriter, req *http.Request) {
	parsed := addressOf(req.Context())
	switch {
	case parsed.path == "" && isHealthPath(parsed.rest):
		p.serveProxyHealth(w, parsed.rest)
	case logicalcluster.ID(parsed.path) == logicalcluster.Wildcard && parsed.service == "":
		attributes, err := filters.GetAuthorizerAttributes(req.Context())
		if err == nil {
			err = Refuse(attributes, "workspace access not permitted: a request across workspaces goes straight to a shard")
		}
		fail(w, req, err)
	case parsed.path == "" && parsed.rest == metricsPath && req.Method == http.MethodGet:
		p.serveMetrics(w, req)
	default:
		p.forward(w, req)
	}
}

func (p *proxy) forward(w http.ResponseWriter, req *http.Request) {
	parsed := addressOf(req.Context())
	start, rest := parsed.path.Split()
	if _, err := p.router.Route(w, req, parsed.path, directory.Step{ID: start, Rest: rest}, parsed.urlPath); err != nil {
		fail(w, req, err)
	}
}

// serveProxyHealth asks no shard: a proxy is of use for as long as any is.
func (p *proxy) serveProxyHealth(w http.ResponseWriter, path string) {
	switch err := p.peers.Lapsed(); {
	case path == "/livez":
	case p.refuseWhileStopping(w) || p.refuseExpired(w):
		return
	case err != nil:
		writeText(w, http.StatusServiceUnavailable, err.Error())
		return
	}
	writeText(w, http.StatusOK, "ok")
}
