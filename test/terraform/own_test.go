package terraform

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// An update sends back all that the server added, as the managed fields show, and this user may change none of that.
func TestTerraformManagesOurOwnKinds(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	p := tofu.open(t, "testdata/own")
	p.set("kubeconfig", coppicetest.Kubeconfig(t, ws.grant(t, "olga", "cluster-admin")))
	p.set("round", 1)
	p.apply(12, 0, 0)
	p.wantEmptyPlan()

	p.set("round", 2)
	p.apply(0, 12, 0)
	p.wantEmptyPlan()
	// The provider sends back what the server has added. It comes to own such a field of the spec, but none of the server's metadata.
	bare := ws.Get(kit.Workspaces+"/bare").Has(kit.Label("round"), "2").Has(".status.phase", "Ready").Want(http.StatusOK, `"f:URL"`)
	typed := ws.Get(kit.Workspaces+"/typed").Has(kit.Annotation("round"), "2").Has(".spec.type.path", ws.Path)
	for key, body := range map[string][]byte{"experimental.tenancy.kcp.io/owner": bare.Body, "tenancy.kcp.io/phase": typed.Body} {
		if !bytes.Contains(body, []byte(`"`+key+`"`)) || bytes.Contains(body, []byte(`"f:`+key+`"`)) {
			t.Errorf("%s is missing, or has a field manager, in %s", key, body)
		}
	}
	ws.Get(kit.WorkspaceTypes+"/branch").Has(".spec.additionalWorkspaceLabels.tier", "gold")
	ws.Get(kit.Bindings+"/lamps").Has(".spec.permissionClaims[0].state", "Accepted").Has(".status.phase", "Bound")

	p.destroy()
	for _, list := range []string{kit.Workspaces, kit.WorkspaceTypes, kit.Schemas, kit.Exports, kit.CRDs} {
		ws.Get(list).Has(kit.Names, "")
	}
}

func TestEmptyValuesOutliveTheServersWrites(t *testing.T) {
	t.Parallel()
	provider, tenant := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	const (
		binding  = kit.Bindings + "/gadgets"
		matchAll = ".spec.permissionClaims[0].selector.matchAll"
		claims   = `{spec: {permissionClaims: [{resource: secrets, verbs: [get], state: Rejected,
    selector: {matchAll: false, matchLabels: {a: ""}}}]}}`
	)
	tenant.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	written := tenant.Patch(binding, claims).Has(matchAll, "false")
	tenant.Patch(binding, claims).Has(".metadata.resourceVersion", written.Field(".metadata.resourceVersion"))

	provider.Patch(kit.Exports+"/gadgets",
		`{metadata: {annotations: {extra.apis.kcp.io/note: ""}}, spec: {permissionClaims: [{resource: secrets, verbs: [get]}]}}`).OK()
	tenant.Await(binding, ".status.exportPermissionClaims[0].resource", "secrets").Has(matchAll, "false").Want(http.StatusOK,
		"extra.apis.kcp.io/note")

	// An empty value that the server removes stays removed.
	provider.Patch(kit.Exports+"/gadgets",
		`{metadata: {annotations: {extra.apis.kcp.io/note: null}}, spec: {permissionClaims: []}}`).Has(".spec.permissionClaims", "[]")
	if latest := tenant.Await(binding, ".status.exportPermissionClaims", "").Has(matchAll,
		"false"); bytes.Contains(latest.Body, []byte("extra.apis.kcp.io/note")) {
		t.Errorf("the annotation is back in %s", latest)
	}
}
