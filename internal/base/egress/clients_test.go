package egress

import (
	"context"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
)

// hookServer stands for example.com, a name in its certificate. Whatever is dialled, the connection goes to it.
type hookServer struct {
	*httptest.Server
	clients *Clients
	network *fakeNetwork
	open    atomic.Int64
}

func newHookServer(t *testing.T, handler http.HandlerFunc) *hookServer {
	t.Helper()
	s := &hookServer{Server: httptest.NewTLSServer(handler), network: &fakeNetwork{names: map[string][]string{
		"example.com": {"203.0.113.7"}, "inside.test": {"127.0.0.1"}, "proxy.test": {"203.0.113.8"},
	}}}
	t.Cleanup(s.Close)
	dialer := s.network.dialer(t, "", "")
	dialer.Connect = func(ctx context.Context, network, address string) (net.Conn, error) {
		s.network.dialed = append(s.network.dialed, address)
		s.open.Add(1)
		conn, err := (&net.Dialer{}).DialContext(ctx, network, s.Listener.Addr().String())
		return countedConn{conn, &s.open}, err
	}
	s.clients = NewClients(dialer)
	return s
}

type countedConn struct {
	net.Conn
	open *atomic.Int64
}

func (c countedConn) Close() error {
	err := c.Conn.Close()
	if err == nil {
		c.open.Add(-1)
	}
	return err
}

// call makes a new client, as each webhook has, and reads one answer.
func (s *hookServer) call(t *testing.T) error {
	t.Helper()
	config, err := s.clients.Replace(nil).ClientConfigFor("kubernetes.default.svc:443")
	if err != nil {
		t.Fatal(err)
	}
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://example.com/", nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func TestRedirectsAreJudgedAndProxiesIgnored(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.test:3128")
	s := newHookServer(t, http.RedirectHandler("https://inside.test/", http.StatusTemporaryRedirect).ServeHTTP)
	if err := s.call(t); err == nil || !strings.Contains(err.Error(), "the egress rule refuses inside.test:443") {
		t.Errorf("want a refusal of the redirect, got %v", err)
	}
	if dialed := strings.Join(s.network.dialed, " "); dialed != "203.0.113.7:443" {
		t.Errorf("dialled %s, want only the webhook", dialed)
	}
}

func TestIdleConnectionsAreBounded(t *testing.T) {
	s := newHookServer(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	for range warmClients + 10 {
		if err := s.call(t); err != nil {
			t.Fatal(err)
		}
	}
	if open := s.open.Load(); open != warmClients {
		t.Errorf("%d connections are open, want %d", open, warmClients)
	}
}

func TestAnswersAreBounded(t *testing.T) {
	s := newHookServer(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxResponseBytes+1)) })
	if err := s.call(t); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("want the answer cut off, got %v", err)
	}
}
