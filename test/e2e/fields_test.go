package e2e

import (
	"fmt"
	"net/http"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestKeysThatTheServerDoesNotUseAreFree(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	bindRole(ws.Client, "alice", "cluster-admin")
	alice, child := user(t, ws.Path, "alice"), kit.Workspaces+"/child"
	alice.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: child, labels: {internal.kcp.io/team: a}}}`).
		Has(kit.Label("internal.kcp.io/team"), "a")
	alice.Create(workspaceType("labelled", "additionalWorkspaceLabels: {tenancy.kcp.io/tier: gold}")).OK()
	for _, url := range []string{child, kit.LogicalCluster, kit.ConfigMaps + "/kube-root-ca.crt"} {
		for _, key := range []string{"kcp.io/mine", "internal.kcp.io/replicate", "internal.tenancy.kcp.io/mine", "apis.kcp.io/mine"} {
			alice.Patch(url, fmt.Sprintf("{metadata: {labels: {%s: a}, annotations: {%[1]s: b}}}", key)).Has(kit.Label(key),
				"a").Has(kit.Annotation(key), "b")
			alice.Patch(url, fmt.Sprintf("{metadata: {labels: {%s: null}}}", key)).Has(kit.Label(key), "")
		}
		for _, key := range []string{
			"internal.kcp.io/trusted-webhooks", "internal.tenancy.kcp.io/manifest-of", "internal.tenancy.kcp.io/tenant",
			"internal.tenancy.kcp.io/made-by-admin", "initializer.internal.kcp.io/a", "coppice.internal.kcp.io/of-a-later-release",
		} {
			alice.Patch(url, fmt.Sprintf("{metadata: {annotations: {%s: forged}}}", key)).Want(http.StatusForbidden, key+" is reserved")
		}
	}
	alice.Patch(kit.LogicalCluster, "{metadata: {annotations: {coppice.dev/max-of-a-later-release: '1'}}}").Want(http.StatusForbidden,
		"is none of")
}

func TestWhatWouldBeIgnoredIsRefused(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	top, child := master(t, ws.Path), kit.Workspaces+"/child"
	const manifest = `{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace,
  metadata: {name: child, annotations: {experimental.tenancy.kcp.io/owner: '{"username":"alice","groups":["a"]}',
      authorization.kcp.io/required-groups: a}}}`
	top.Create(manifest).OK()
	top.Await(child, phase, "Ready")
	annotation := func(text string) string { return "{metadata: {annotations: {" + text + "}}}" }
	for _, edit := range []struct {
		url, patch string
		code       int
		cause      string
	}{
		{child, "{spec: {location: {selector: {matchLabels: {region: eu}}}}}", 422, "only a server admin can move it"},
		{child, "{spec: {URL: 'https://elsewhere.example'}}", 422, "externalURL"},
		{child, annotation("authorization.kcp.io/required-groups: b"), 403, "own LogicalCluster"},
		{child, annotation(`experimental.tenancy.kcp.io/owner: '{"username":"bob"}'`), 403, "workspace-admin"},
		{child, annotation("coppice.dev/max-objects: '5'"), 403, "own LogicalCluster"},
		{child, annotation("coppice.dev/tenant: 'true'"), 403, "own LogicalCluster"},
		{kit.LogicalCluster, annotation("coppice.dev/max-object: '5'"), 403, "coppice.dev/max-objects"},
		{kit.LogicalCluster, annotation("core.kcp.io/max-total-objects: '5'"), 403, "coppice.dev/max-objects"},
		{kit.LogicalCluster, annotation("core.kcp.io/inactive: 'yes'"), 403, `"true" or "false"`},
		{kit.LogicalCluster, "{spec: {initializers: ['a:b']}}", 403, "spec.initializers is immutable"},
		{kit.LogicalCluster, "{spec: {terminators: ['a:b']}}", 403, "spec.terminators is immutable"},
		{kit.LogicalCluster, "{spec: {owner: {resource: gadgets}}}", 403, "can only be a Workspace"},
	} {
		top.Patch(edit.url, edit.patch).Want(edit.code, edit.cause)
	}
	// What changes nothing is taken, and what is left out stays.
	top.Patch(child, manifest).OK()
	top.Patch(child, "{spec: {location: {}}}").OK()
	top.Patch(child, "{metadata: {annotations: null}}").Has(kit.Annotation("authorization.kcp.io/required-groups"), "a")

	const rule = `{apiGroups: [""], resources: [secrets], verbs: [get]}`
	for spec, cause := range map[string]string{
		"initializerPermissions: [" + rule + "]":                                            "spec.initializer is not true",
		"initializer: true, terminatorPermissions: [" + rule + "]":                          "spec.terminator is not true",
		"initializer: true, initializerPermissions: [{resources: [secrets], verbs: [get]}]": "must have verbs, apiGroups and resources",
		"defaultAPIBindings: [{export: ''}]":                                                "spec.defaultAPIBindings[0].export",
	} {
		ws.Create(workspaceType("odd", spec)).Want(http.StatusUnprocessableEntity, cause)
	}
	ws.Create(workspaceType("held", "initializer: true, initializerPermissions: ["+rule+"]")).OK()
	ws.Patch(kit.WorkspaceTypes+"/held", "{spec: {initializer: false}}").OK()

	const quota = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: a, annotations: {experimental.quota.kcp.io/cluster-scoped: %q}}}"
	ws.Create(fmt.Sprintf(quota, "true")).Want(http.StatusUnprocessableEntity, "only in the namespace admin")
	ws.Create(fmt.Sprintf(quota, "True")).Want(http.StatusUnprocessableEntity, `"true", "false"`)
}

func TestALocationCanChangeUntilAShardIsChosen(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const far = kit.Workspaces + "/far"
	ws.Create(kit.Workspace("far", "location: {selector: {matchLabels: {name: nowhere}}}")).Has(phase, "Scheduling")
	ws.Patch(far, "{spec: {location: {selector: {matchLabels: {name: "+kit.ShardOf(ws.Client).Field(name)+"}}}}}").OK()
	ws.Await(far, phase, "Ready")
	ws.Patch(far, "{spec: {location: null}}").Want(http.StatusUnprocessableEntity, "spec.location", "only a server admin can move it")
}

func TestALimitCanNameATypeByAnyPath(t *testing.T) {
	t.Parallel()
	ws, other := newSpace(t), newSpace(t)
	ws.Create(kit.Workspace("types", "")).OK()
	types := ws.In(ws.Path + ":types")
	id := types.Create(workspaceType("leaf", "")).OK().Field(clusterOf)
	other.Create(workspaceType("leaf", "")).OK()
	for i, path := range []string{id, ws.ID + ":types"} {
		parent := fmt.Sprint("parent", i)
		ws.Create(workspaceType(parent,
			fmt.Sprintf("%s, limitAllowedChildren: {types: [{name: leaf, path: %q}]}", extendsUniversal, path))).OK()
		ws.Create(kit.Workspace(parent, ofType(parent))).OK()
		inside := ws.In(ws.Path + ":" + parent)
		inside.Create(kit.Workspace("a", fmt.Sprintf("type: {name: leaf, path: %q}", ws.Path+":types"))).OK()
		inside.Create(kit.Workspace("b", fmt.Sprintf("type: {name: leaf, path: %q}", other.Path))).Want(http.StatusForbidden, "only allows")
	}
}
