package e2e

import (
	"net/http"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	protect   = `{metadata: {annotations: {coppice.dev/protected: "true"}}}`
	unprotect = "{metadata: {annotations: {coppice.dev/protected: null}}}"
)

var protectedBelow = kit.Annotation("coppice.internal.kcp.io/protected-below")

func TestProtectionHoldsForAllAncestors(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	inside := top.Client
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		inside = inside.CreateChild(name, universal)
	}
	a := kit.Workspaces + "/a"
	for _, name := range []string{"x", "y"} {
		inside.CreateChild(name, universal)
		inside.Patch(kit.Workspaces+"/"+name, protect).OK()
	}
	inside.Delete(kit.Workspaces+"/x").Want(http.StatusForbidden, "is protected", "coppice.dev/protected")
	inside.Delete(kit.Workspaces).Want(http.StatusForbidden, "is protected")
	top.Await(a, protectedBelow, "b:c:d:e:f:x")
	top.Delete(a).Want(http.StatusForbidden, "a:b:c:d:e:f:x")
	top.Delete(a+"?dryRun=All").Want(http.StatusForbidden, "a:b:c:d:e:f:x")
	master(t, top.Path+":a").Delete(kit.LogicalCluster).Want(http.StatusForbidden, "b:c:d:e:f:x")
	master(t, top.Path).Patch(a, "{metadata: {annotations: {coppice.internal.kcp.io/protected-below: null}}}").
		Has(protectedBelow, "b:c:d:e:f:x")

	inside.Patch(kit.Workspaces+"/x", unprotect).OK()
	top.Await(a, protectedBelow, "b:c:d:e:f:y")
	inside.Patch(kit.Workspaces+"/y", `{metadata: {annotations: {coppice.dev/protected: "false"}}}`).OK()
	top.Await(a, protectedBelow, "")
	deleteWorkspace(top.Client, "a")
}

func TestTheGarbageCollectorWaitsForAProtectedWorkspace(t *testing.T) {
	t.Parallel()
	top, url := newSpace(t), kit.Workspaces+"/a"
	inside := top.CreateChild("a", universal)
	inside.Create(kit.ConfigMap("name: kept")).OK()
	owner := top.Create("{apiVersion: v1, kind: Namespace, metadata: {name: owner}}").OK().Field(".metadata.uid")
	top.Patch(url, protect).OK()
	top.Patch(url, "{metadata: {ownerReferences: [{apiVersion: v1, kind: Namespace, name: owner, uid: "+owner+"}]}}").OK()
	top.Delete(kit.Namespaces + "/owner").OK()

	top.Await(url, kit.Condition("WorkspaceFinalized", "reason"), "Protected")
	inside.Get(kit.LogicalCluster).Has(phase, "Ready")
	inside.Get(kit.ConfigMaps + "/kept").OK()
	top.Patch(url, unprotect).OK()
	top.AwaitCode(url, http.StatusNotFound)
}

func TestAProtectionWithNoEffectIsRefused(t *testing.T) {
	t.Parallel()
	top, url := newSpace(t), kit.Workspaces+"/a"
	inside := top.CreateChild("a", universal)
	top.Patch(url, `{metadata: {annotations: {coppice.dev/protected: "True"}}}`).Want(http.StatusForbidden, "must be")
	inside.Patch(kit.LogicalCluster, protect).Want(http.StatusForbidden, "on the Workspace")
	inside.Create(kit.ConfigMap("name: held, " + hold)).OK()
	top.Delete(url).OK()
	top.Patch(url, protect).Want(http.StatusForbidden, "too late")
	inside.Patch(kit.ConfigMaps+"/held", release).OK()
}
