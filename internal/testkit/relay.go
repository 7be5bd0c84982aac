package testkit

import (
	"io"
	"net"
	"strings"
	"sync"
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

	gate sync.RWMutex
}

// NewRelay relays to an http:// URL until the test ends.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { Must(t, listener.Close()) })
	r := &Relay{URL: "http://" + listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(target, "http://"))
			if err != nil {
				_ = client.Close()
				continue
			}
			go r.copy(client, server)
			go r.copy(server, client)
		}
	}()
	return r
}

// Freeze holds back all traffic, as a network partition does, until thaw is called.
func (r *Relay) Freeze() (thaw func()) {
	r.gate.Lock()
	return sync.OnceFunc(r.gate.Unlock)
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
