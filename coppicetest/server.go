// Package coppicetest gives Go tests a real Coppice, in their own process, and
// a workspace each. Starting a server takes a fraction of a second, and making
// a workspace a few milliseconds.
//
//	func TestMain(m *testing.M) { os.Exit(coppicetest.Run(m)) }
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		ws := coppicetest.Shared(t).Workspace(t)
//		client := kubernetes.NewForConfigOrDie(ws.Config())
//		...
//	}
package coppicetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// Server is a running Coppice. It listens on a free port of the loopback address.
type Server struct {
	// The root shard is also the home of the tests' workspaces, and the front that clients dial, unless the server is sharded.
	root, home *shard
	front      string

	clientCA pki.Pair
	running  []*server.Server
}

type shard struct {
	url        string
	kubeconfig *clientcmdapi.Config
}

var shared *Server

// Run starts the server that Shared returns, runs the tests, and stops it. It
// returns the exit code for TestMain. The flags are those of "coppice start".
//
// With COPPICE_TEST_SHARDED=true in the environment, clients go through a front
// proxy, and the tests' workspaces lie on another shard than the root.
func Run(m *testing.M, flags ...string) int {
	code := 1
	directory, err := os.MkdirTemp("", "coppicetest")
	if err == nil {
		shared = &Server{}
		if err = shared.start(directory, flags); err == nil && os.Getenv("COPPICE_TEST_SHARDED") == "true" {
			err = shared.spread(directory, flags)
		}
		if err == nil {
			code = m.Run()
		}
		err = errors.Join(err, shared.close(), os.RemoveAll(directory))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "coppicetest:", err)
		return 1
	}
	return code
}

// Shared returns the server that Run has started.
func Shared(t testing.TB) *Server {
	t.Helper()
	if shared == nil {
		t.Fatal("coppicetest.Shared needs a TestMain that calls coppicetest.Run")
	}
	return shared
}

// Start starts a server for one test, and stops it when the test ends. The flags are those of "coppice start".
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	s := &Server{}
	directory := t.TempDir()
	t.Cleanup(func() {
		if err := s.close(); err != nil {
			t.Errorf("Coppice did not stop cleanly: %v", err)
		}
	})
	if err := s.start(directory, flags); err != nil {
		t.Fatalf("cannot start Coppice: %v", err)
	}
	return s
}

func (s *Server) start(directory string, flags []string) (err error) {
	if s.clientCA, err = pki.NewAuthority("coppicetest-clients"); err != nil {
		return err
	}
	if err := fileutil.WritePrivate(clientCAFile(directory), s.clientCA.Cert); err != nil {
		return err
	}
	if s.root, err = s.startShard(append([]string{
		"--root-directory", directory, "--secure-port", "0", "--client-ca-file", clientCAFile(directory),
	}, flags...)); err == nil {
		s.home, s.front = s.root, s.root.url
	}
	return err
}

func clientCAFile(directory string) string { return filepath.Join(directory, "client-ca.crt") }

func parse(addFlags func(*pflag.FlagSet), flags []string) error {
	parser := pflag.NewFlagSet("coppice", pflag.ContinueOnError)
	parser.SetOutput(io.Discard)
	addFlags(parser)
	return parser.Parse(flags)
}

func (s *Server) startShard(flags []string) (*shard, error) {
	var options server.Options
	if err := parse(options.AddFlags, flags); err != nil {
		return nil, err
	}
	running, err := server.Start(context.Background(), options)
	if err != nil {
		return nil, err
	}
	s.running = append(s.running, running)
	kubeconfig, err := clientcmd.LoadFromFile(running.KubeconfigPath)
	return &shard{running.URL, kubeconfig}, err
}

func (s *Server) close() (err error) {
	for _, running := range slices.Backward(s.running) {
		err = errors.Join(err, running.Close())
	}
	return err
}

// URL returns the server's address, with no path.
func (s *Server) URL() string { return s.front }

// Config returns kcp-admin's access to the workspace with that path or id. An
// empty path gives the bare address. Clients made from it are not rate-limited.
func (s *Server) Config(path string) *rest.Config {
	return s.config(s.front, path, s.root.kubeconfig.AuthInfos["kcp-admin"])
}

// MasterConfig is Config for a member of system:masters, who can also use the path "*". It goes straight to a shard.
func (s *Server) MasterConfig(path string) *rest.Config {
	return s.config(s.home.url, path, s.home.kubeconfig.AuthInfos["shard-admin"])
}

// UserConfig is Config for any user, who has no rights until a role is bound to
// them. It uses a client certificate, so it does not work with a --client-ca-file of your own.
func (s *Server) UserConfig(t testing.TB, path, user string, groups ...string) *rest.Config {
	t.Helper()
	certificate, err := s.clientCA.IssueClient(user, groups...)
	if err != nil {
		t.Fatalf("cannot issue a certificate for %s: %v", user, err)
	}
	config := s.Config(path)
	config.BearerToken, config.CertData, config.KeyData = "", certificate.Cert, certificate.Key
	return config
}

func (s *Server) config(url, path string, user *clientcmdapi.AuthInfo) *rest.Config {
	config := &rest.Config{Host: url, BearerToken: user.Token, QPS: -1}
	config.CAData = s.root.kubeconfig.Clusters["base"].CertificateAuthorityData
	if s.home != s.root {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return direct{s, next} })
	}
	if path != "" {
		config.Host += "/clusters/" + path
	}
	return config
}
