package admission

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/testkit"
)

// TestWithEtcdInReach has an external etcd of its own, to look at its keys and to name it as a webhook.
func TestWithEtcdInReach(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	above := spaceOn(t, coppicetest.Start(t, "--etcd-servers", address, "--webhook-allow-cidrs=127.0.0.0/8"))
	ws := above.child(t)
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{address}})
	kit.Must(t, err)
	t.Cleanup(func() { _ = etcd.Close() })
	awaitNoKeys := func(parts ...string) {
		t.Helper()
		kit.Eventually(t, func() error {
			all, err := etcd.Get(t.Context(), "/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
			if err != nil || all.Count == 0 {
				return fmt.Errorf("cannot list the keys: %w", err)
			}
			for _, kv := range all.Kvs {
				for _, part := range parts {
					if strings.Contains(string(kv.Key), part) {
						return fmt.Errorf("the key %s exists", kv.Key)
					}
				}
			}
			return nil
		})
	}

	ws.Create(kit.ConfigMap("name: a")).OK()
	awaitNoKeys("quota", "admission", "policy-types")
	limit := func(name string) {
		ws.Post(quotasIn("default"), quota("q", `configmaps: "9"`)).OK()
		ws.Create(kit.ConfigMap("name: " + name)).OK()
	}
	limit("b")
	ws.Delete(quotasIn("default") + "/q").OK()
	awaitNoKeys("quota")

	limit("c")
	ws.enforce("p", "secrets", "true")
	url := "https://" + strings.TrimPrefix(address, "http://")
	ws.Post(validatingWebhooks, configuration("store", `clientConfig: {url: "`+url+`"}`, rule("configmaps"))).OK()
	ws.Create(kit.ConfigMap("name: d")).Want(http.StatusInternalServerError, "it belongs to the server, and --webhook-allow-cidrs cannot open it")
	above.Delete(kit.Workspaces + "/" + strings.TrimPrefix(ws.Path, above.Path+":")).OK()
	awaitNoKeys(ws.ID)
}
