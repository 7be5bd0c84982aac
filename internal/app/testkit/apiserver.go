package testkit

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"strconv"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// KubeAPIServer is the real program, on an etcd that outlasts its restarts.
type KubeAPIServer struct {
	// Config is that of a master, who is named as Coppice's is.
	Config *rest.Config
	// Kill is kill -9.
	Kill func()

	t           testing.TB
	commandLine []string
}

// StartKubeAPIServer runs one with no controllers.
func StartKubeAPIServer(t testing.TB, flags ...string) *rest.Config {
	t.Helper()
	server := NewKubeAPIServer(t, flags...)
	server.Restart()
	return server.Config
}

// NewKubeAPIServer returns one that Restart starts.
func NewKubeAPIServer(t testing.TB, flags ...string) *KubeAPIServer {
	t.Helper()
	program := Program(t, "kube-apiserver")
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	Must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	Must(t, err)
	signingKeyFile, port := WriteFile(t, "accounts.key", string(signingKey)), strconv.Itoa(FreePort(t))
	const token = "master"

	commandLine := []string{
		program,
		"--etcd-servers", Etcd(t), "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port,
		"--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "192.0.2.0/24", "--enable-priority-and-fairness=false",
		"--tls-cert-file", WriteFile(t, "tls.crt", string(certificate)), "--tls-private-key-file", WriteFile(t, "tls.key", string(key)),
		"--token-auth-file", WriteFile(t, "tokens.csv", token+",shard-admin,,system:masters\n"), "--authorization-mode", "RBAC",
		"--service-account-issuer", "https://kcp.default.svc",
		"--service-account-key-file", signingKeyFile, "--service-account-signing-key-file", signingKeyFile,
	}
	return &KubeAPIServer{t: t, commandLine: append(commandLine, flags...), Config: &rest.Config{
		Host: "https://127.0.0.1:" + port, BearerToken: token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
	}}
}

// Restart returns when the server is ready.
func (s *KubeAPIServer) Restart() {
	t := s.t
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	command := exec.CommandContext(ctx, s.commandLine[0], s.commandLine[1:]...)
	var log bytes.Buffer
	command.Stderr = &log
	Must(t, command.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = command.Wait() // it is always killed, or else reported below
	}()
	s.Kill = func() { stop(); <-exited }
	t.Cleanup(s.Kill)

	client := NewClient(t, s.Config)
	Eventually(t, func() error {
		select {
		case <-exited:
			t.Fatalf("kube-apiserver did not start:\n%s", &log)
		default:
		}
		response, err := client.Try(http.MethodGet, "/readyz", "", nil)
		if err == nil && response.Code != http.StatusOK {
			err = fmt.Errorf("not ready: %s", response)
		}
		return err
	})
}

// StartControllers runs the real kube-controller-manager. Start it after the CRDs exist,
// since its garbage collector looks for new kinds only twice a minute.
func StartControllers(t testing.TB, kubeconfig, controllers string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), Program(t, "kube-controller-manager"),
		"--kubeconfig", kubeconfig, "--secure-port", "0", "--leader-elect=false", "--kube-api-qps", "200", "--kube-api-burst", "200",
		"--controllers", controllers)
	Must(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // the test's context has killed it
}
