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

// StartKubeAPIServer runs the real program, with no controllers, for a master named as Coppice's is.
func StartKubeAPIServer(t testing.TB, flags ...string) *rest.Config {
	t.Helper()
	program := Program(t, "kube-apiserver")
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	Must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	Must(t, err)
	signingKeyFile, port := WriteFile(t, "accounts.key", string(signingKey)), strconv.Itoa(FreePort(t))
	const token = "master"

	ctx, stop := context.WithCancel(t.Context())
	command := exec.CommandContext(ctx, program,
		"--etcd-servers", Etcd(t), "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port,
		"--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "192.0.2.0/24", "--enable-priority-and-fairness=false",
		"--tls-cert-file", WriteFile(t, "tls.crt", string(certificate)), "--tls-private-key-file", WriteFile(t, "tls.key", string(key)),
		"--token-auth-file", WriteFile(t, "tokens.csv", token+",shard-admin,,system:masters\n"), "--authorization-mode", "RBAC",
		"--service-account-issuer", "https://kcp.default.svc",
		"--service-account-key-file", signingKeyFile, "--service-account-signing-key-file", signingKeyFile)
	command.Args = append(command.Args, flags...)
	var log bytes.Buffer
	command.Stderr = &log
	Must(t, command.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = command.Wait() // it is always killed, or else reported below
	}()
	t.Cleanup(func() { stop(); <-exited })

	config := &rest.Config{
		Host: "https://127.0.0.1:" + port, BearerToken: token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
	}
	client := NewClient(t, config)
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
	return config
}
