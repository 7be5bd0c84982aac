package durability

import (
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
)

// Under storage format 1 a workspace's own users could set these annotations, which meant nothing then.
func TestAnUpgradeTrustsNoAnnotationThatWasFree(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	server := kit.StartProcess(t, "--etcd-servers", address)
	server.Admin.Create(kit.Workspace("old", "")).OK()
	const orders = `{metadata: {annotations: {coppice.dev/tenant: "true", coppice.dev/max-policy-bytes: 1Gi, coppice.dev/max-crds: "7"}}}`
	server.Admin.In("root:old").Patch(kit.LogicalCluster, orders).OK()
	server.Kill()
	server.Restart()
	server.Admin.In("root:old").Get(kit.LogicalCluster).Has(kit.Annotation("coppice.dev/tenant"), "true")

	server.Kill()
	_, err := kvtest.Client(t, address).Delete(t.Context(), "/coppice/m/tenants") // which format 1 lacks
	kit.Must(t, err)
	server.Restart()
	server.Admin.In("root:old").Await(kit.LogicalCluster, kit.Annotation("coppice.dev/tenant"), "").
		Has(kit.Annotation("coppice.dev/max-policy-bytes"), "").Has(kit.Annotation("coppice.dev/max-crds"), "7")
}
