package durability

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	kms "k8s.io/kms/pkg/service"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// mirror is a KMS plugin whose cipher writes backwards.
type mirror struct{}

func (mirror) Status(context.Context) (*kms.StatusResponse, error) {
	return &kms.StatusResponse{Version: "v2", Healthz: "ok", KeyID: "1"}, nil
}

func (mirror) Encrypt(_ context.Context, _ string, data []byte) (*kms.EncryptResponse, error) {
	slices.Reverse(data)
	return &kms.EncryptResponse{Ciphertext: data, KeyID: "1"}, nil
}

func (mirror) Decrypt(_ context.Context, _ string, request *kms.DecryptRequest) ([]byte, error) {
	slices.Reverse(request.Ciphertext)
	return request.Ciphertext, nil
}

func TestReadinessFollowsTheKMSPlugin(t *testing.T) {
	t.Parallel()
	directory, err := os.MkdirTemp("", "kms") //nolint:usetesting // The path of a socket must be short.
	kit.Must(t, err)
	t.Cleanup(func() { kit.Must(t, os.RemoveAll(directory)) })
	socket := filepath.Join(directory, "socket")
	provider := "{kms: {apiVersion: v2, name: mirror, timeout: 1s, endpoint: 'unix://" + socket + "'}}"
	server := kit.StartProcess(t, "--etcd-servers", kit.Etcd(t), providersOf(t, "leases.coordination.k8s.io", provider))
	server.Master.Get("/readyz").Want(http.StatusServiceUnavailable, "KMS plugin")
	server.Master.Get("/livez").OK()

	plugin := kms.NewGRPCService(socket, time.Minute, mirror{})
	go func() { _ = plugin.ListenAndServe() }() // if it fails, the server stays unready
	t.Cleanup(plugin.Close)
	server.Master.AwaitCode("/readyz", http.StatusOK)

	server.Admin.Create(secret("a")).OK()
	restart(t, server, providersOf(t, "secrets", provider))
	awaitRest(t, server.Master)
	wantSealed(t, download(t, server.Master), "k8s:enc:kms:v2:mirror:")
	server.Admin.Get(secrets+"/a").Has(".data.word", encodedPassword)
}
