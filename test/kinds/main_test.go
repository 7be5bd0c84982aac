// Package kinds tests, through the real server, that a workspace behaves as a Kubernetes cluster without pods.
package kinds

import (
	"fmt"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(kit.WithEngine(func(flags ...string) int {
		return coppicetest.Run(m, append(flags, "--webhook-allow-cidrs=127.0.0.0/8")...)
	}))
}

// space is a test's own workspace, with kcp-admin's client for it.
type space struct {
	*coppicetest.Workspace
	*kit.Client
}

func newSpace(t *testing.T) space {
	t.Helper()
	return spaceOn(t, coppicetest.Shared(t))
}

func spaceOn(t *testing.T, server *coppicetest.Server) space {
	t.Helper()
	ws := server.Workspace(t)
	return space{ws, kit.NewClient(t, ws.Config())}
}

func (s space) command(t *testing.T, program string) *kit.Command {
	t.Helper()
	return kit.NewCommand(t, program, coppicetest.Kubeconfig(t, s.Client.Config))
}

// openServer is a server of one test, whose etcd the test can look into.
type openServer struct {
	*coppicetest.Server
	t    *testing.T
	etcd *clientv3.Client
}

func startOpenServer(t *testing.T, flags ...string) openServer {
	t.Helper()
	address := kit.Etcd(t)
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()})
	kit.Must(t, err)
	t.Cleanup(func() { kit.Must(t, etcd.Close()) })
	return openServer{coppicetest.Start(t, append(flags, "--etcd-servers", address)...), t, etcd}
}

// keys returns the keys that contain the text.
func (s openServer) keys(text string) (keys []string) {
	s.t.Helper()
	all, err := s.etcd.Get(s.t.Context(), kv.DefaultPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	kit.Must(s.t, err)
	for _, kv := range all.Kvs {
		if strings.Contains(string(kv.Key), text) {
			keys = append(keys, string(kv.Key))
		}
	}
	return keys
}

func (s openServer) awaitNoKeys(text string) {
	s.t.Helper()
	kit.Eventually(s.t, func() error {
		if keys := s.keys(text); len(keys) > 0 {
			return fmt.Errorf("these keys are left: %q", keys)
		}
		return nil
	})
}

func (s openServer) revision() int64 {
	s.t.Helper()
	found, err := s.etcd.Get(s.t.Context(), kv.DefaultPrefix)
	kit.Must(s.t, err)
	return found.Header.Revision
}
