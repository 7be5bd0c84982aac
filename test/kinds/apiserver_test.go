package kinds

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

	kit "github.com/coppice-dev/coppice/internal/testkit"
)

// Mutating admission policies became v1 after 1.34.
const (
	stableVersion = "admissionregistration.k8s.io/v1"
	betaVersion   = "admissionregistration.k8s.io/v1beta1"
)

// startKubeAPIServer runs the real program, with no controllers, for a master named as Coppice's is.
func startKubeAPIServer(t *testing.T) *rest.Config {
	t.Helper()
	program := kit.Program(t, "kube-apiserver")
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	kit.Must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	kit.Must(t, err)
	signingKeyFile, port := kit.WriteFile(t, "accounts.key", string(signingKey)), strconv.Itoa(kit.FreePort(t))
	const token = "differential"

	ctx, stop := context.WithCancel(t.Context())
	command := exec.CommandContext(ctx, program,
		"--etcd-servers", kit.Etcd(t), "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port,
		"--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "192.0.2.0/24", "--enable-priority-and-fairness=false",
		"--tls-cert-file", kit.WriteFile(t, "tls.crt", string(certificate)), "--tls-private-key-file", kit.WriteFile(t, "tls.key", string(key)),
		"--token-auth-file", kit.WriteFile(t, "tokens.csv", token+",shard-admin,,system:masters\n"), "--authorization-mode", "RBAC",
		"--feature-gates", "MutatingAdmissionPolicy=true", "--runtime-config", betaVersion+"=true",
		"--service-account-issuer", "https://kcp.default.svc",
		"--service-account-key-file", signingKeyFile, "--service-account-signing-key-file", signingKeyFile)
	var log bytes.Buffer
	command.Stderr = &log
	kit.Must(t, command.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = command.Wait() // it is always killed, or else reported below
	}()
	t.Cleanup(func() { stop(); <-exited })

	config := &rest.Config{Host: "https://127.0.0.1:" + port, BearerToken: token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}}
	client := kit.NewClient(t, config)
	kit.Eventually(t, func() error {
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
	return config
}
