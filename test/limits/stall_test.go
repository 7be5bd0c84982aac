package limits

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// freezable is a connection whose reads can be stopped for good, as those of a suspended process are.
type freezable struct {
	net.Conn
	frozen *atomic.Bool
	ended  <-chan struct{}
}

func (c freezable) Read(into []byte) (int, error) {
	if c.frozen.Load() {
		<-c.ended
	}
	return c.Conn.Read(into)
}

// open returns the answer to a GET, on a connection of its own, with the body unread.
func open(t *testing.T, c *kit.Client, path, protocol string, frozen *atomic.Bool) *http.Response {
	t.Helper()
	config := kit.OwnConnection(c.Config)
	config.NextProtos = []string{protocol}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return freezable{conn, frozen, t.Context().Done()}, conn.(*net.TCPConn).SetReadBuffer(64 << 10)
	}
	client, err := rest.HTTPClientFor(config)
	kit.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+path, nil)
	kit.Must(t, err)
	response, err := client.Do(request)
	kit.Must(t, err)
	if response.StatusCode != http.StatusOK || (response.ProtoMajor == 2) != (protocol == "h2") {
		t.Fatalf("asked for %s by %s, and got %s by %s", path, protocol, response.Status, response.Proto)
	}
	return response
}

func TestClientsThatStopReadingAreCutOff(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	root := server.Admin
	// handlers counts the goroutines that are serving a list or a watch.
	handlers := func() int {
		stacks := string(server.Master.Get("/debug/pprof/goroutine?debug=2").OK().Body)
		return strings.Count(stacks, "apiserver.(*handler).serveResource(") + strings.Count(stacks, "object.(*watcher).run(")
	}
	healthy := root.Watch(kit.ConfigMaps + "?watch=true&labelSelector=!none&fieldSelector=metadata.name!=kube-root-ca.crt")
	kit.Eventually(t, func() error {
		if got := handlers(); got != 2 {
			return fmt.Errorf("one watch has %d goroutines", got)
		}
		return nil
	})
	subscriptions := server.Master.Get("/metrics").Figure("coppice_store_subscriptions")

	var never, frozen atomic.Bool
	const watch = kit.ConfigMaps + "?watch=true"
	//nolint:bodyclose // They end with the test.
	unread := []*http.Response{open(t, root, watch, "http/1.1", &never), open(t, root, watch, "h2", &never)}
	//nolint:bodyclose // So does this.
	open(t, root, watch, "h2", &frozen)
	frozen.Store(true)

	// This is more than the buffers on the way hold, and less than a backlog may.
	for i := range 16 {
		name := fmt.Sprint("c", i)
		send(root, http.MethodPost, kit.ConfigMaps, jsonType, sized(name, 1_000_000)).OK()
		healthy.Want("ADDED", name)
	}
	//nolint:bodyclose // As above.
	unread = append(unread, open(t, root, kit.ConfigMaps, "http/1.1", &never), open(t, root, kit.ConfigMaps, "h2", &never))
	if got := handlers(); got <= 2 {
		t.Fatalf("no client has stalled: there are %d goroutines", got)
	}
	root.Get(kit.ConfigMaps + "?limit=1").OK()

	kit.Eventually(t, func() error {
		if got, open := handlers(), server.Master.Get("/metrics").Figure("coppice_store_subscriptions"); got != 2 || open > subscriptions {
			return fmt.Errorf("there are still %d goroutines and %v subscriptions", got, open)
		}
		return nil
	})
	for _, response := range unread {
		if _, err := io.Copy(io.Discard, response.Body); err == nil {
			t.Errorf("the %s answer to %s looks whole", response.Proto, response.Request.URL)
		}
	}
	root.Post(kit.ConfigMaps, sized("last", 1)).OK()
	healthy.Want("ADDED", "last")
}
