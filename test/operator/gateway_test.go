package operator

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// gateway stands between the operator and Coppice, notes the requests, and can spoil them.
type gateway struct {
	kubeconfig string

	mu        sync.Mutex
	requests  []string // the method and the path
	intercept interceptor
}

type interceptor func(w http.ResponseWriter, req *http.Request, server http.Handler)

// newGateway sends requests on with the config's credentials.
func newGateway(t *testing.T, config *rest.Config) *gateway {
	t.Helper()
	transport, err := rest.TransportFor(config)
	kit.Must(t, err)
	address, err := url.Parse(config.Host)
	kit.Must(t, err)
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: address.Scheme, Host: address.Host})
			r.Out.Header.Del("Authorization")
		},
	}
	g := &gateway{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		g.mu.Lock()
		g.requests = append(g.requests, req.Method+" "+req.URL.Path)
		intercept := g.intercept
		g.mu.Unlock()
		if intercept == nil {
			proxy.ServeHTTP(w, req)
		} else {
			intercept(w, req, proxy)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, proxy.ErrorLog
	server.StartTLS()
	t.Cleanup(func() {
		kit.Must(t, server.Config.Close()) // unlike the test server's own Close, this does not wait for watches
	})
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	g.kubeconfig = kubeconfigText(t, &rest.Config{
		Host: server.URL + address.Path, BearerToken: "any", TLSClientConfig: rest.TLSClientConfig{CAData: authority},
	})
	return g
}

func kubeconfigText(t *testing.T, config *rest.Config) string {
	t.Helper()
	text, err := os.ReadFile(coppicetest.Kubeconfig(t, config))
	kit.Must(t, err)
	return string(text)
}

func (g *gateway) set(intercept interceptor) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.intercept = intercept
}

// seen returns the requests so far that are chosen.
func (g *gateway) seen(chosen func(request string) bool) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.requests), func(request string) bool { return !chosen(request) })
}

func isAny(string) bool { return true }

func isWrite(request string) bool { return !strings.HasPrefix(request, http.MethodGet) }

func answer(code int) interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, "not from Coppice", code) }
}
