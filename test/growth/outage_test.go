package growth

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestShardsServeWhileTheRootIsDown(t *testing.T) {
	t.Parallel()
	in := install(t)
	provider, other := in.top().child("provider", "root"), in.top().child("other", "root")
	tenant := provider.child("tenant", "alpha")
	exportWithPolicies(provider)
	kit.ExportGadgets(other.Client)
	grant(tenant.Client, "alice", mayAll)
	tenant.Post(kit.Bindings, kit.Binding("gadgets", provider.path, "gadgets")).Has(phase, "Bound")
	own, foreign := tokenOf(tenant.Client), tokenOf(provider.Client)

	in.root.Kill()
	for round := range 2 {
		for i, server := range []*kit.Process{in.alpha, in.proxy} {
			admin, name := tenant.Through(server), fmt.Sprint("g", round, "-", i)
			alice := bearing(admin, "alice")
			alice.Post(kit.Gadgets, kit.Gadget("name: "+name)).Has(".spec.colour", "green")
			alice.Post(kit.Gadgets, red).Want(http.StatusUnprocessableEntity, "not in red")
			alice.Delete(kit.Gadgets + "/" + name).Want(http.StatusForbidden)
			admin.In(tenant.id).Get("/openapi/v3/apis/example.io/v1").OK()
			bearing(admin, own).Post(reviews, "{}").OK()
			alice.Post(kit.Workspaces, kit.Workspace(name, "")).Has(phase, "Ready")
			alice.In(tenant.path + ":" + name).Get(kit.ConfigMaps).OK()
			alice.Delete(kit.Workspaces + "/" + name).OK()
			alice.AwaitCode(kit.Workspaces+"/"+name, http.StatusNotFound)

			wantOutage(t, admin.In("root").Get(kit.Workspaces), "root")
			wantOutage(t, admin.In(provider.path).Get(kit.Exports), "root")
			wantOutage(t, admin.In(provider.id).Get(kit.Exports), "root")
			wantOutage(t, bearing(admin, foreign).Post(reviews, "{}"), "root")
			wantOutage(t, admin.Post(kit.Bindings, kit.Binding("other", other.id, "gadgets")), "root")
			// The copy of the roles does not allow it, but only the root could say that they never will.
			wantOutage(t, alice.Post(kit.Bindings, kit.Binding("again", provider.id, "gadgets")), "root")
		}
		for _, server := range []*kit.Process{in.alpha, in.proxy} {
			server.Kill()
			server.Restart()
		}
	}

	in.Through(in.alpha).In(tenant.id).Post(kit.Workspaces, kit.Workspace("pending", kit.On("root"))).Has(phase, "Scheduling")
	in.root.Restart()
	tenant.Await(kit.Workspaces+"/pending", phase, "Ready")
	provider.Patch(kit.Exports+"/gadgets", "{metadata: {annotations: {extra.apis.kcp.io/back: again}}}").OK()
	tenant.Await(kit.Bindings+"/gadgets", kit.Annotation("extra.apis.kcp.io/back"), "again")
	in.root.Check()
	in.alpha.Check()
}

func TestOthersServeWhileAShardIsPaused(t *testing.T) {
	t.Parallel()
	in := install(t)
	stuck := in.top().child("stuck", "alpha")
	below := stuck.child("below", "root")
	stuck.Get(kit.ConfigMaps).OK()
	in.alpha.Signal(syscall.SIGSTOP)
	wantOutage(t, stuck.Get(kit.ConfigMaps), "alpha")
	below.Get(kit.ConfigMaps).OK()
	in.Post(kit.Workspaces, kit.Workspace("anywhere", "")).Has(phase, "Ready").Has(kit.Annotation("core.kcp.io/shard"), "root")

	// The order to create it waits in the paused shard's socket, or is never sent.
	in.Post(kit.Workspaces, kit.Workspace("regretted", kit.On("alpha"))).Has(phase, "Scheduling")
	in.Delete(kit.Workspaces + "/regretted").OK()
	in.root.Master.In("root").Patch(kit.Workspaces+"/regretted", "{metadata: {finalizers: null}}").Want(http.StatusConflict, "stranded")
	in.alpha.Signal(syscall.SIGCONT)
	in.AwaitCode(kit.Workspaces+"/regretted", http.StatusNotFound)
	in.alpha.Master.In("*").Get(clusters).Has(".items[*]"+kit.Annotation("kcp.io/path"), stuck.path)
	in.root.Check()
	in.alpha.Check()
}

func TestKillsUnderLoadLeaveNoOrphan(t *testing.T) {
	t.Parallel()
	in := install(t)
	parent, notes := in.top().child("parent", "root"), in.top().child("notes", "alpha")
	killEach := func(l *load) {
		for _, server := range []*kit.Process{in.alpha, in.root, in.proxy, in.root, in.alpha} {
			l.advance()
			server.Kill()
			server.Restart()
		}
		l.advance()
	}
	// want waits until the Workspaces and the LogicalClusters are the same set.
	want := func(state string) {
		kit.Eventually(t, func() error {
			list := parent.Get(kit.Workspaces).OK()
			ids := append(strings.Fields(list.Field(".items[*].spec.cluster")), notes.id)
			slices.Sort(ids)
			there := in.alpha.Master.In("*").Get(clusters).OK().Field(".items[*]" + kit.Annotation("kcp.io/cluster"))
			if phases := strings.TrimSpace(strings.ReplaceAll(list.Field(".items[*].status.phase"), state, "")); phases != "" ||
				there != strings.Join(ids, " ") {
				return fmt.Errorf("the Workspaces %v have the phases %q, and alpha has %s", ids, phases, there)
			}
			return nil
		})
	}

	writes := startLoad(t, kit.ConfigMaps, named, notes.Client, notes.Through(in.root))
	creations := startLoad(t, kit.Workspaces, func(name string) string { return kit.Workspace(name, kit.On("alpha")) }, parent.Client)
	killEach(creations)
	created := creations.stop()
	wantAll(t, parent.Get(kit.Workspaces), created)
	want("Ready")

	go func() { _, _ = parent.Try(http.MethodDelete, kit.Workspaces, "", nil) }() // the kills cut it short
	killEach(writes)
	written := writes.stop()
	wantAll(t, notes.Get(kit.ConfigMaps), written)
	parent.Delete(kit.Workspaces).OK()
	want("none")
	in.root.Check()
	in.alpha.Check()
}

func TestAWorkspaceThatItsParentForgotIsKept(t *testing.T) {
	t.Parallel()
	in := install(t)
	known, backup := in.top().child("known", "alpha"), t.TempDir()+"/backup"
	kit.Must(t, in.root.Stop(syscall.SIGTERM))
	kit.Must(t, os.CopyFS(backup, os.DirFS(in.root.Directory)))
	in.root.Restart()
	forgotten := in.top().child("late", "alpha")
	forgotten.Post(kit.ConfigMaps, named("only-copy")).OK()

	in.root.Kill()
	kit.Must(t, os.RemoveAll(in.root.Directory))
	kit.Must(t, os.Rename(backup, in.root.Directory))
	in.root.Restart()
	orphan := in.In(forgotten.id)
	orphan.Await(kit.LogicalCluster, kit.Condition("WorkspaceLinked", "reason"), "Orphaned")
	in.alpha.Master.In("*").Get(clusters+"?labelSelector=internal.tenancy.kcp.io/orphaned").Has(".items[*]"+
		kit.Annotation("kcp.io/cluster"), forgotten.id)
	known.Get(kit.LogicalCluster).Has(kit.Condition("WorkspaceLinked", "reason"), "")

	// Another workspace under its name, and that one's deletion, leave it alone.
	successor := in.top().child("late", "alpha")
	successor.Through(in.alpha).Get(kit.ConfigMaps + "/only-copy").Want(http.StatusNotFound)
	in.Delete(kit.Workspaces + "/late").OK()
	in.AwaitCode(kit.Workspaces+"/late", http.StatusNotFound)
	orphan.Get(kit.ConfigMaps + "/only-copy").OK()
	in.alpha.Master.In(forgotten.id).Delete(kit.LogicalCluster).OK()
	orphan.AwaitCode(kit.ConfigMaps, http.StatusForbidden)
	in.root.Check()
	in.alpha.Check()
}

func TestDeletingAShardFreesItsWorkspaces(t *testing.T) {
	t.Parallel()
	in := install(t)
	lost, kept := in.top().child("lost", "alpha"), in.top().child("kept", "alpha")
	kept.Post(kit.ConfigMaps, named("only-copy")).OK()
	in.alpha.Kill()
	tree, err := kit.Coppice(t, "ws", "tree", "--kubeconfig", in.root.Kubeconfig).Output()
	if err == nil || !strings.Contains(string(tree), "kept (unreachable)") {
		t.Errorf("ws tree ended with %v after:\n%s", err, tree)
	}
	in.Delete(kit.Workspaces + "/lost").OK()
	wantOutage(t, lost.Get(kit.ConfigMaps), "alpha")
	in.Delete(kit.Shards + "/alpha" + force).OK()
	in.AwaitCode(kit.Workspaces+"/lost", http.StatusNotFound)
	lost.AwaitCode(kit.ConfigMaps, http.StatusForbidden)

	// Any order makes the parent give up a workspace that was there.
	const ailing = `{status: {conditions: [{type: WorkspaceUp, status: "%s", lastTransitionTime: "2020-01-01T00:00:00Z"}]}}`
	in.root.Master.In("root").Patch(kit.Workspaces+"/kept/status", fmt.Sprintf(ailing, "False")).OK()
	in.Await(kit.Workspaces+"/kept", kit.Condition("WorkspaceInitialized", "reason"), "WorkspaceDisappeared")
	in.root.Master.In("root").Patch(kit.Workspaces+"/kept/status", fmt.Sprintf(ailing, "True")).OK()

	// Should it return after all, nothing has been destroyed.
	in.alpha.Restart()
	in.In(lost.id).Await(kit.LogicalCluster, kit.Condition("WorkspaceLinked", "reason"), "Orphaned")
	kept.Through(in.root).AwaitCode(kit.ConfigMaps+"/only-copy", http.StatusOK)
	in.Delete(kit.Workspaces + "/kept").OK()
	in.In(kept.id).AwaitCode(kit.ConfigMaps, http.StatusForbidden)
	in.In(kept.id).Get(kit.ConfigMaps).Want(http.StatusForbidden, "does not exist")

	// Once its Shard is deleted, its name is free for new data.
	in.alpha.Kill()
	in.Delete(kit.Shards + "/alpha").OK()
	in.root.AddShard("alpha")
	in.top().Through(in.root).Post(kit.Workspaces, kit.Workspace("new", kit.On("alpha"))).Has(phase, "Ready")
	in.root.Check()
	kit.Check(t, "--root-directory", in.alpha.Directory)
}
