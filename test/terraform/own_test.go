package terraform

import (
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/testkit"
)

// An update sends back all that the server added, and this user may change none of that.
func TestOwnKinds(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	p := tofu.open(t, "testdata/own")
	p.set("kubeconfig", coppicetest.Kubeconfig(t, ws.grant(t, "olga", "cluster-admin")))
	p.set("round", 1)
	p.apply(6, 0, 0)
	p.wantEmptyPlan()

	p.set("round", 2)
	p.apply(0, 6, 0)
	p.wantEmptyPlan()
	ws.Get(kit.Workspaces+"/bare").Has(kit.Label("round"), "2").Has(".status.phase", "Ready")
	ws.Get(kit.Workspaces+"/typed").Has(kit.Annotation("round"), "2").Has(".spec.type.path", ws.Path)
	ws.Get(kit.WorkspaceTypes+"/branch").Has(".spec.additionalWorkspaceLabels.tier", "gold")
	ws.Get(kit.Bindings+"/lamps").Has(".spec.permissionClaims[0].state", "Accepted").Has(".status.phase", "Bound")

	p.destroy()
	for _, list := range []string{kit.Workspaces, kit.WorkspaceTypes, kit.Schemas, kit.Exports} {
		ws.Get(list).Has(kit.Names, "")
	}
}
