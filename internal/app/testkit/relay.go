package testkit

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// AwaitListener waits until a program that the test has started accepts connections.
func AwaitListener(t testing.TB, address string) {
	t.Helper()
	Eventually(t, func() error {
		connection, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// Relay stands between a client and one of the test's servers, so that the test can cause an outage.
type Relay struct {
	// URL replaces the server's.
	URL string

	target  atomic.Pointer[string]
	gate    sync.RWMutex
	clients sync.Map // of net.Conn
}

// NewRelay relays to an http:// URL until the test ends. Its own URL is https:// if it is given a TLS configuration.
func NewRelay(t testing.TB, target string, secure *tls.Config) *Relay {
	t.Helper()
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { Must(t, listener.Close()) })
	r := &Relay{URL: "http://" + listener.Addr().String()}
	r.target.Store(&target)
	if secure != nil {
		r.URL, listener = "https://"+listener.Addr().String(), tls.NewListener(listener, secure)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(*r.target.Load(), "http://"))
			if err != nil {
				_ = client.Close()
				continue
			}
			r.clients.Store(client, nil)
			go r.copy(client, server)
			go r.copy(server, client)
		}
	}()
	return r
}

// Redirect has new connections lead to another of the test's servers.
func (r *Relay) Redirect(target string) { r.target.Store(&target) }

// Freeze holds back all traffic, as a network partition does, until thaw is called.
func (r *Relay) Freeze() (thaw func()) {
	r.gate.Lock()
	return sync.OnceFunc(r.gate.Unlock)
}

// Disconnect closes all connections, as a restart of the server would.
func (r *Relay) Disconnect() {
	for client := range r.clients.Range {
		_ = client.(net.Conn).Close() // it may have ended already
	}
}

func (r *Relay) copy(to, from net.Conn) {
	_, _ = io.Copy(gated{to, &r.gate}, from) // either side may hang up
	_ = to.Close()
}

type gated struct {
	io.Writer
	gate *sync.RWMutex
}

func (g gated) Write(data []byte) (int, error) {
	g.gate.RLock()
	defer g.gate.RUnlock()
	return g.Writer.Write(data)
}
