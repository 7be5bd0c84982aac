package operator

import (
	"path/filepath"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// testAgent takes a provider's three steps, with the agent in the pods of its own manifest.
func testAgent(t *testing.T, c *cluster) {
	server, manifest := kit.StartProcess(t), filepath.Join(t.TempDir(), "agent.yaml")
	coppice, kubectl := kit.NewCoppiceCommand(t, server.Kubeconfig), kit.NewCommand(t, "kubectl", c.kubeconfig)
	coppice.Run("", "connect", "db-cluster", "--export", "databases", "-o", manifest)
	kubectl.Run(kit.Example(t, "agent/crd.yaml"), "apply", "-f", "-", "-f", manifest)
	kubectl.Run("", "label", "namespace", "coppice-databases-syncagent", runLabel+"=true")
	kubectl.Run("", "wait", "--for=condition=Established", "crd/publishedresources.syncagent.kcp.io")
	kubectl.Run(kit.Example(t, "agent/published-database.yaml"), "apply", "-f", "-")
	kubectl.Run("", "wait", "--for=condition=Ready", "publishedresource/databases", "--timeout=2m")
	kubectl.Run("", "wait", "--for=condition=Available", "deployments", "--all", "--namespace=coppice-databases-syncagent", "--timeout=2m")

	coppice.Run("", "create", "workspace", "shop", "--enter")
	coppice.Run("", "bind", "apiexport", "root:databases", "--accept-all-permission-claims")
	server.Admin.In("root:shop").Create(kit.Example(t, "agent/database.yaml")).OK()
	kit.NewClient(t, c.config).Await("/apis/example.io/v1/databases", kit.Names, "orders")
	kubectl.Run("", "delete", "deployments", "--all", "--namespace=coppice-databases-syncagent")
}
