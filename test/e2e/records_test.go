package e2e

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAuditEventsNameTheirWorkspace(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var received bytes.Buffer
	sink := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if _, err := io.Copy(&received, req.Body); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(sink.Close)
	sinkCA := kit.WriteFile(t, "ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sink.Certificate().Raw})))
	log := filepath.Join(t.TempDir(), "audit.log")
	server := coppicetest.Start(t, "--audit-log-path", log, "--audit-webhook-mode", "blocking",
		"--audit-policy-file",
		kit.WriteFile(t, "policy.yaml", "\ufeffapiVersion: audit.k8s.io/v1\r\nkind: Policy\r\nomitStages: [RequestReceived]\r\n"+
			"rules: [{level: RequestResponse, resources: [{resources: [configmaps]}, {group: apis.kcp.io}]}]\r\n"),
		"--audit-webhook-config-file", kit.WriteFile(t, "sink.yaml", fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: a, cluster: {server: %q, certificate-authority: %q}}]
contexts: [{name: a, context: {cluster: a}}]
current-context: a`, sink.URL, sinkCA)))
	ws := server.Workspace(t)
	admin := kit.NewClient(t, server.Config(ws.ID))
	admin.Post(kit.ConfigMaps, kit.ConfigMap("name: audited")).OK()
	admin.Post(kit.Bindings, kit.Binding("x", "root:missing", "x")).Want(http.StatusForbidden)
	kit.NewClient(t, server.UserConfig(t, ws.Path, "stranger")).Get(kit.ConfigMaps).Want(http.StatusForbidden)
	kit.NewClient(t, rest.AnonymousClientConfig(admin.Config)).Get(kit.ConfigMaps).Want(http.StatusUnauthorized)

	byCode := map[string]auditv1.Event{}
	kit.Eventually(t, func() error {
		text, err := os.ReadFile(log)
		for line := range bytes.Lines(text) {
			if event := (auditv1.Event{}); json.Unmarshal(line, &event) == nil {
				byCode[fmt.Sprint(event.Verb, event.ResponseStatus.Code)] = event
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if sent := strings.Count(received.String(), `"kcp.io/path":"`+ws.Path); len(byCode) != 4 || sent < 4 {
			return fmt.Errorf("the webhook has %d events, and the log %s (%w)", sent, text, err)
		}
		return nil
	})
	for _, event := range byCode {
		if a := event.Annotations; a["kcp.io/cluster"] != ws.ID || a["tenancy.kcp.io/workspace"] != ws.ID ||
			a["kcp.io/path"] != ws.Path || !strings.HasPrefix(event.RequestURI, "/clusters/") {
			t.Errorf("the event does not name %s: %+v", ws.Path, event)
		}
	}
	kit.Contains(t, string(byCode["create201"].ResponseObject.Raw), `"name":"audited"`)
	kit.Contains(t, byCode["create403"].Annotations["apis.kcp.io/bind-refusal"], "does not exist")
	if a := byCode["list403"].Annotations; a["authorization.k8s.io/decision"] != "forbid" ||
		len(a["authorization.k8s.io/reason"]) <= len("access denied") {
		t.Errorf("the refusal's event lacks its full reason: %v", a)
	}
}

func TestADeletionSaysWhatItCannotDecrypt(t *testing.T) {
	t.Parallel()
	configWith := func(providers string) string {
		return kit.WriteFile(t, "encryption.yaml", "\ufeffapiVersion: apiserver.config.k8s.io/v1\r\nkind: EncryptionConfiguration\r\n"+
			"resources: [{resources: [gadgets.example.io], providers: ["+providers+"]}]\r\n")
	}
	const first, second = "{aesgcm: {keys: [{name: first, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}", "{aesgcm: {keys: [{name: " +
		"second, secret: ZmVkY2JhOTg3NjU0MzIxMA==}]}}"
	r := newRig(t, "--encryption-provider-config", configWith(first))
	restartWith := func(providers string) {
		kit.Must(t, r.Stop(syscall.SIGTERM))
		r.Restart("--encryption-provider-config", configWith(providers))
	}
	kit.ExportGadgets(r.Admin)
	forTenants(t, r.Process, 0, 1, use)
	stored, err := r.etcd.Get(t.Context(), "/coppice/"+r.keys("o/example.io/gadgets/")[0])
	kit.Must(t, err)
	if value := string(stored.Kvs[0].Value); !strings.Contains(value, "k8s:enc:aesgcm:v1:first:") || strings.Contains(value, "green") {
		t.Errorf("the Gadget is stored as %q", value)
	}

	// The Gadget still has the first key. Without that it cannot be read, and the deletion says so.
	restartWith(second)
	r.Admin.Delete(kit.Workspaces + "/t0").OK()
	kit.Contains(t, r.Admin.Await(kit.Workspaces+"/t0", kit.Condition("WorkspaceContentDeleted", "reason"),
		"ContentDeletionFailed").Field(contentMessage),
		"cannot read gadgets.example.io default/a")
	restartWith(second + "," + first)
	r.Admin.AwaitCode(kit.Workspaces+"/t0", http.StatusNotFound)
}
