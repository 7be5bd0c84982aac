package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var contentMessage = kit.Condition("WorkspaceContentDeleted", "message")

// wantNothingIn asks as a master, who is let into clusters that do not exist.
func wantNothingIn(t *testing.T, id string) {
	t.Helper()
	for _, url := range []string{
		logicalClusters, kit.Namespaces, "/api/v1/configmaps", "/api/v1/secrets", kit.CRDs, kit.Bindings, kit.Exports, clusterRoleBindings,
	} {
		master(t, id).Get(url).Has(kit.Names, "")
	}
}

func TestDeletionIsRecursiveAndSparesNeighbours(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	fill := func(path string) string {
		inside := top.In(path)
		inside.Create(kit.CRD("Thing", "Cluster", "")).OK()
		inside.Create("{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}}").OK()
		kit.ExportGadgets(inside)
		inside.Create(kit.Binding("gadgets", "", "gadgets")).OK()
		return inside.Create(kit.Gadget("name: a")).Field(clusterOf)
	}
	neighbours := []string{"a1", "a-b", "b"}
	for _, name := range append(neighbours, "a") {
		top.Create(kit.Workspace(name, "")).OK()
		fill(top.Path + ":" + name)
	}
	doomed := []string{top.In(top.Path + ":a").Get(kit.LogicalCluster).Field(clusterOf)}
	for _, parent := range []string{":a", ":a:x"} {
		top.In(top.Path + parent).Create(kit.Workspace("x", "")).OK()
		doomed = append(doomed, fill(top.Path+parent+":x"))
	}
	watch := top.In(doomed[2]).Watch(kit.Gadgets + "?watch=1")

	deleteWorkspace(top.Client, "a")
	watch.Drain()
	for _, id := range doomed {
		wantNothingIn(t, id)
		top.In(id).Get("/api").Want(http.StatusForbidden)
	}
	for _, name := range neighbours {
		top.In(top.Path+":"+name).Get(kit.Gadgets).Has(kit.Names, "a")
		top.In(top.Path+":"+name).Get("/apis/example.io/v1/things").Has(kit.Names, "a")
	}
	if again := top.Create(kit.Workspace("a", "")).Field(".spec.cluster"); again == doomed[0] {
		t.Error("the new workspace has the old id")
	}
	top.In(top.Path+":a").Get(kit.CRDs).Has(kit.Names, "")
	top.In(top.Path + ":a:x").Get("/api").Want(http.StatusForbidden)
	top.In(doomed[0] + ":x").Get("/api").Want(http.StatusForbidden)
}

func TestOwnerCanSeeAndRemoveWhatBlocksDeletion(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	bindRole(top.Client, "alice", "cluster-admin")
	alice := user(t, top.Path, "alice")
	alice.Create(kit.Workspace("w", "")).OK()
	alice.In(top.Path + ":w").Create(kit.Workspace("inner", "")).OK()
	inner := alice.In(top.Path + ":w:inner")
	inner.Create(kit.ConfigMap("name: keep, " + hold)).OK()
	watch := inner.Watch(kit.ConfigMaps + "?watch=1")

	alice.Delete(kit.Workspaces+"/w").Has(phase, "Deleting")
	watch.Drain()
	const cause = "Some resources are remaining: configmaps. has 1 resource instances, such as configmaps default/keep. " +
		"Some content in the workspace has finalizers remaining: example.io/hold in 1 resource instances"
	inner.Await(kit.LogicalCluster, contentMessage, cause).Has(kit.Condition("WorkspaceContentDeleted", "reason"), "SomeResourcesRemain")
	alice.In(top.Path+":w").Get(kit.Workspaces+"/inner").Has(contentMessage, cause).Has(phase, "Deleting")
	kit.Eventually(t, func() error {
		if message := alice.Get(kit.Workspaces + "/w").Field(contentMessage); !strings.Contains(message,
			"workspaces.tenancy.kcp.io inner") {
			return fmt.Errorf("the parent says %q", message)
		}
		return nil
	})
	inner.Create(kit.ConfigMap("name: late")).Want(http.StatusForbidden, "being deleted")
	inner.Get("/api/v1/serviceaccounts").Has(kit.Names, "default default")
	alice.Patch(kit.Workspaces+"/w", release).Want(http.StatusForbidden, "belongs to the server")
	master(t, top.Path).Patch(kit.Workspaces+"/w", release).Want(http.StatusConflict, "LogicalCluster still exists")
	master(t, top.Path+":w:inner").Patch(kit.LogicalCluster, release).Want(http.StatusConflict, "still holds objects")

	inner.Patch(kit.ConfigMaps+"/keep", release).OK()
	alice.AwaitCode(kit.Workspaces+"/w", http.StatusNotFound)
}

func TestForeignFinalizersHoldTheWorkspace(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	url, inside := kit.Workspaces+"/w", top.In(top.Path+":w")
	top.Create("{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: w, " + hold + "}}").OK()
	inside.Patch(kit.LogicalCluster, "{metadata: {"+hold+"}}").OK()
	blocker := kit.Condition("WorkspaceFinalized", "message")
	top.Delete(url).Has(phase, "Ready").Has(blocker, "The Workspace has finalizers remaining: example.io/hold")
	inside.Create(kit.ConfigMap("name: still-open")).OK()

	top.Patch(url, "{metadata: {finalizers: [core.kcp.io/logicalcluster]}}").Has(phase, "Deleting")
	inside.Await(kit.LogicalCluster, ".metadata.finalizers[*]", "example.io/hold").Has(kit.Condition("WorkspaceContentDeleted", "status"),
		"True")
	top.Get(url).Has(".metadata.finalizers[*]", "core.kcp.io/logicalcluster").Has(blocker,
		"The LogicalCluster has finalizers remaining: example.io/hold")
	inside.Patch(kit.LogicalCluster, release).OK()
	top.Get(url).Want(http.StatusNotFound)
}

func TestContentWaitsForTerminators(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	top.Create(workspaceType("backed-up", extendsUniversal+", terminator: true")).OK()
	top.Create(kit.Workspace("org", "")).OK()
	inside := top.In(top.In(top.Path + ":org").Create(kit.Workspace("w", ofType("backed-up"))).Field(".spec.cluster"))
	inside.Create(kit.ConfigMap("name: precious")).OK()
	inside.Get(kit.LogicalCluster).Has(".metadata.finalizers[*]", "kcp.io/has-terminators core.kcp.io/logicalcluster-deletion")

	top.Delete(kit.Workspaces + "/org").OK()
	kit.Contains(t, inside.Await(kit.LogicalCluster, phase, "Terminating").Field(contentMessage), top.Path+":backed-up")
	top.Await(kit.Workspaces+"/org", contentMessage,
		"Some resources are remaining: workspaces.tenancy.kcp.io has 1 resource instances, such as workspaces.tenancy.kcp.io w. "+
			"Some content in the workspace has finalizers remaining: core.kcp.io/logicalcluster in 1 resource instances")
	inside.Get(kit.ConfigMaps+"/precious").Has(".metadata.deletionTimestamp", "")
	inside.Patch(kit.LogicalCluster+"/status", "{status: {terminators: null}}").Has(phase, "Deleting")
	top.AwaitCode(kit.Workspaces+"/org", http.StatusNotFound)
}

func TestWorkspaceOutlivesItsLogicalCluster(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	id := top.Create(kit.Workspace("w", "")).Field(".spec.cluster")
	master(t, id).Delete(kit.LogicalCluster).OK()
	top.Await(kit.Workspaces+"/w", phase, "Unavailable").Has(kit.Condition("WorkspaceInitialized", "reason"), "WorkspaceDisappeared")
	wantNothingIn(t, id)
	deleteWorkspace(top.Client, "w")
}

func TestWorkspaceThatNeverGotReadyCanBeDeleted(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	top.Create(workspaceType("stuck", extendsUniversal+", initializer: true, defaultAPIBindings: [{export: never}]")).OK()
	id := top.Create(kit.Workspace("w", ofType("stuck"))).Has(phase, "Initializing").Field(".spec.cluster")
	deleteWorkspace(top.Client, "w")
	wantNothingIn(t, id)
}

// TestCreatesThatRaceADeletionAreNotStranded covers each container: a namespace, a CRD, a binding and the workspace.
func TestCreatesThatRaceADeletionAreNotStranded(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	identity := kit.ExportGadgets(top.Client)
	metadata := master(t, "*").With("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
	for i, race := range []struct{ container, url, kind, everywhere string }{
		{kit.Namespaces + "/ns", "/apis/example.io/v1/namespaces/ns/gadgets", "Gadget", "gadgets:" + identity},
		{kit.CRDs + "/racers.example.io", "/apis/example.io/v1/racers", "Racer", "racers"},
		{kit.Bindings + "/gadgets", kit.Gadgets, "Gadget", "gadgets:" + identity},
		{"", kit.Gadgets, "Gadget", "gadgets:" + identity},
	} {
		ws := top.In(top.Create(kit.Workspace(fmt.Sprint("w", i), "")).Field(".spec.cluster"))
		ws.Create("{apiVersion: v1, kind: Namespace, metadata: {name: ns}}").OK()
		ws.Create(kit.CRD("Racer", "Cluster", "")).OK()
		ws.Create(kit.Binding("gadgets", top.Path, "gadgets")).OK()
		body := kit.JSON(t, "{apiVersion: example.io/v1, kind: "+race.kind+", metadata: {generateName: r-}}")
		var running, writers sync.WaitGroup
		for range 6 {
			running.Add(1)
			writers.Go(func() {
				started := sync.OnceFunc(running.Done)
				defer started()
				for {
					if answer, err := ws.Try(http.MethodPost, race.url, "application/json", body); err != nil ||
						answer.Code != http.StatusCreated {
						if err != nil || (answer.Code != http.StatusForbidden && answer.Code != http.StatusNotFound) {
							t.Errorf("a create ended with %v, %v", answer, err)
						}
						return
					}
					started()
				}
			})
		}
		running.Wait()
		if race.container == "" {
			deleteWorkspace(top.Client, fmt.Sprint("w", i))
		} else {
			ws.Delete(race.container).OK()
			ws.AwaitCode(race.container, http.StatusNotFound)
		}
		writers.Wait()
		metadata.Get("/apis/example.io/v1/"+race.everywhere).Has(kit.Names, "")
	}
}

func TestNamespaceWithoutItsFinalizerIsStillEmptied(t *testing.T) {
	t.Parallel()
	ws, url := newSpace(t), kit.Namespaces+"/bare"
	const bare = "{apiVersion: v1, kind: Namespace, metadata: {name: bare}}"
	ws.Create(bare).OK()
	ws.Put(url+"/finalize", bare).Has(".spec.finalizers", "")
	ws.Delete(url).OK()
	ws.AwaitCode(url, http.StatusNotFound)
	ws.Get(url+"/configmaps").Has(kit.Names, "")
}

func TestWorkspaceWithVeryManyAPIsCanBeDeleted(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	id := top.Create(kit.Workspace("w", "")).Field(".spec.cluster")
	ws := top.In(id)
	ws.Create("{apiVersion: v1, kind: Namespace, metadata: {name: busy}}").OK()
	for i := range 150 {
		ws.Post(kit.CRDs, kit.CRD(fmt.Sprint("Kind", i), "Namespaced", "")).OK()
		for _, namespace := range []string{"default", "busy"} {
			ws.Post(fmt.Sprintf("/apis/example.io/v1/namespaces/%s/kind%ds", namespace, i),
				fmt.Sprintf("{apiVersion: example.io/v1, kind: Kind%d, metadata: {name: a}}", i)).OK()
		}
	}
	ws.Delete(kit.Namespaces + "/busy").OK()
	ws.AwaitCode(kit.Namespaces+"/busy", http.StatusNotFound)
	deleteWorkspace(top.Client, "w")
	wantNothingIn(t, id)
}

func TestNoDeletedWorkspaceIsListedAsReady(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	for i := range 40 {
		top.Create(kit.Workspace(fmt.Sprint("w", i), "")).OK()
	}
	top.Delete(kit.Workspaces).OK()
	top.Get(kit.Workspaces).Has(`.items[?(@.status.phase!="Deleting")].metadata.name`, "")
	top.Await(kit.Workspaces, kit.Names, "")
}
