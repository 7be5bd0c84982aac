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
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/coppice-dev/coppice/internal/files"
	"github.com/coppice-dev/coppice/internal/pki"
	"github.com/coppice-dev/coppice/internal/server"
)

// Server is a running Coppice. It listens on a free port of the loopback address.
type Server struct {
	running    *server.Server
	kubeconfig *clientcmdapi.Config
	clientCA   pki.Pair
}

var shared *Server

// Run starts the server that Shared returns, runs the tests, and stops it. It
// returns the exit code for TestMain. The flags are those of "coppice start".
func Run(m *testing.M, flags ...string) int {
	code := 1
	directory, err := os.MkdirTemp("", "coppicetest")
	if err == nil {
		if shared, err = start(directory, flags); err == nil {
			code = m.Run()
			err = shared.running.Close()
		}
		err = errors.Join(err, os.RemoveAll(directory))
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
	s, err := start(t.TempDir(), flags)
	if err != nil {
		t.Fatalf("cannot start Coppice: %v", err)
	}
	t.Cleanup(func() {
		if err := s.running.Close(); err != nil {
			t.Errorf("Coppice did not stop cleanly: %v", err)
		}
	})
	return s
}

func start(directory string, flags []string) (*Server, error) {
	clientCA, err := pki.NewAuthority("coppicetest-clients")
	if err != nil {
		return nil, err
	}
	clientCAFile := filepath.Join(directory, "client-ca.crt")
	if err := files.WritePrivate(clientCAFile, clientCA.Cert); err != nil {
		return nil, err
	}
	var options server.Options
	parser := pflag.NewFlagSet("coppice start", pflag.ContinueOnError)
	parser.SetOutput(io.Discard)
	options.AddFlags(parser)
	if err := parser.Parse(append([]string{"--root-directory", directory, "--secure-port", "0", "--client-ca-file", clientCAFile}, flags...)); err != nil {
		return nil, err
	}
	running, err := server.Start(context.Background(), options)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := clientcmd.LoadFromFile(running.KubeconfigPath)
	if err != nil {
		return nil, errors.Join(err, running.Close())
	}
	return &Server{running, kubeconfig, clientCA}, nil
}

// URL returns the server's address, with no path.
func (s *Server) URL() string { return s.running.URL }

// Config returns kcp-admin's access to the workspace with that path or id. An
// empty path gives the bare address. Clients made from it are not rate-limited.
func (s *Server) Config(path string) *rest.Config { return s.config(path, "kcp-admin") }

// MasterConfig is Config for a member of system:masters, who can also use the path "*".
func (s *Server) MasterConfig(path string) *rest.Config { return s.config(path, "shard-admin") }

// UserConfig is Config for any user, who has no rights until a role is bound to
// them. It uses a client certificate, so it does not work with a --client-ca-file of your own.
func (s *Server) UserConfig(t testing.TB, path, user string, groups ...string) *rest.Config {
	t.Helper()
	certificate, err := s.clientCA.IssueClient(user, groups...)
	if err != nil {
		t.Fatalf("cannot issue a certificate for %s: %v", user, err)
	}
	config := rest.AnonymousClientConfig(s.Config(path))
	config.CertData, config.KeyData = certificate.Cert, certificate.Key
	return config
}

func (s *Server) config(path, user string) *rest.Config {
	config := &rest.Config{Host: s.URL(), BearerToken: s.kubeconfig.AuthInfos[user].Token, QPS: -1}
	config.CAData = s.kubeconfig.Clusters["base"].CertificateAuthorityData
	if path != "" {
		config.Host += "/clusters/" + path
	}
	return config
}
