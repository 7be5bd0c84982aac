package sharing

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestARefusalToBindTellsTheTruth(t *testing.T) {
	t.Parallel()
	etcd, log := kit.Etcd(t), filepath.Join(t.TempDir(), "audit.log")
	server := coppicetest.Start(t, "--etcd-servers", etcd, "--audit-log-path", log,
		"--audit-policy-file", kit.WriteFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]"))
	open := func() space {
		ws := server.Workspace(t)
		return space{ws, kit.NewClient(t, ws.Config())}
	}
	provider, tenant := open(), open()
	kit.ExportGadgets(provider.Client)
	tenant.grant("User", "alice", mayAll)
	bind := func(path string) *kit.Response {
		return kit.NewClient(t, server.UserConfig(t, tenant.Path, "alice")).Post(kit.Bindings+"?dryRun=All",
			kit.Binding("gadgets", path, "gadgets"))
	}

	// The caller cannot tell these apart, and the audit log can.
	for path, cause := range map[string]string{
		provider.Path: "no role in its workspace grants the verb bind", "root:missing": "the workspace does not exist",
	} {
		bind(path).Want(http.StatusForbidden)
		if message := bind(path).Field(".message"); !strings.HasSuffix(message,
			"unable to create APIBinding: no permission to bind to export "+path+":gadgets") {
			t.Errorf("the refusal is %q", message)
		}
		kit.Eventually(t, func() error {
			events, err := os.ReadFile(log)
			if err == nil && !strings.Contains(string(events), cause) {
				err = fmt.Errorf("no audit event says %q", cause)
			}
			return err
		})
	}

	// A role binding that cannot be read is not a lack of permission.
	granted := filepath.Base(provider.grant("User", "alice", mayBind))
	bind(provider.Path).OK()
	raw, err := clientv3.NewFromURL(etcd)
	kit.Must(t, err)
	t.Cleanup(func() { kit.Must(t, raw.Close()) })
	all, err := raw.Get(t.Context(), "", clientv3.WithPrefix())
	kit.Must(t, err)
	for _, entry := range all.Kvs {
		if key := string(entry.Key); strings.Contains(key, "clusterrolebindings") && strings.HasSuffix(key, granted) {
			_, err := raw.Put(t.Context(), key, "damaged")
			kit.Must(t, err)
		}
	}
	if answer := bind(provider.Path); answer.Code != http.StatusServiceUnavailable || strings.Contains(string(answer.Body), granted) {
		t.Errorf("want a 503 that names nothing of the provider's, from %s", answer)
	}
}
