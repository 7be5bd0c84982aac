package admission

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// TestWithEtcdInReach has an external etcd of its own, to look at its keys and to name it as a webhook.
func TestWithEtcdInReach(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	above := spaceOn(t, coppicetest.Start(t, "--etcd-servers", address, "--webhook-allow-cidrs=127.0.0.0/8"))
	ws := above.child(t)
	keys := kit.EtcdKeys(t, address)
	awaitNoKeys := func(parts ...string) {
		t.Helper()
		kit.Eventually(t, func() error {
			all := keys("")
			if len(all) == 0 {
				t.Fatal("the store has no keys")
			}
			for _, key := range all {
				if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(key, part) }) {
					return fmt.Errorf("the key %s exists", key)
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
	ws.Create(kit.ConfigMap("name: d")).Want(http.StatusInternalServerError,
		"it belongs to the server, and --webhook-allow-cidrs cannot open it")
	name := strings.TrimPrefix(ws.Path, above.Path+":")
	above.Delete(kit.Workspaces + "/" + name).OK()
	above.Delete("/deleted-workspaces?name=" + name).OK()
	awaitNoKeys(ws.ID)
}
