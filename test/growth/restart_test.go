package growth

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// awaitLinks waits until the shards have no greeting to send and no link to check.
func awaitLinks(t *testing.T, shards ...*kit.Process) {
	t.Helper()
	kit.Eventually(t, func() error {
		for _, shard := range append(shards, shards...) { // a greeting leaves work on the other side
			dump, err := backup.Read(bytes.NewReader(shard.Master.Get(backup.Path).OK().Body))
			kit.Must(t, err)
			for entry, err := range dump.Entries {
				kit.Must(t, err)
				if kv.Work.Contains(entry.Key) && slices.Contains([]string{"greet", "verify-links", "verify-children"},
					kv.Work.Split(entry.Key)[0]) {
					return fmt.Errorf("the job %s is open", entry.Key)
				}
			}
		}
		return nil
	})
}

func TestARestartChecksNoLinks(t *testing.T) {
	t.Parallel()
	in := install(t, auditPolicy(t, `rules: [{level: Metadata, nonResourceURLs: ["/members/*"]}]`))
	in.top().child("a", "alpha").child("b", "root")
	calls := func(method string) int {
		awaitLinks(t, in.root, in.alpha)
		logs := read(t, filepath.Join(in.root.Directory, "audit.log")) + read(t, filepath.Join(in.alpha.Directory, "audit.log"))
		return strings.Count(logs, `"/members/`+method+`"`)
	}
	greetings, before := calls("started"), calls("notice")+calls("order")
	for _, shard := range []*kit.Process{in.alpha, in.root} {
		shard.Kill()
		shard.Restart()
	}
	if after := calls("notice") + calls("order"); after != before || before == 0 || calls("started") == greetings {
		t.Errorf("the calls about links have gone from %d to %d, and the greetings from %d to %d",
			before, after, greetings, calls("started"))
	}
}

func TestTheSnapshotOfARunningShardIsNoticed(t *testing.T) {
	t.Parallel()
	in, snapshot := install(t), t.TempDir()+"/snapshot"
	restart(t, in.root)
	awaitLinks(t, in.root, in.alpha)
	in.root.Signal(syscall.SIGSTOP)
	kit.Must(t, os.CopyFS(snapshot, os.DirFS(in.root.Directory)))
	in.root.Signal(syscall.SIGCONT)
	forgotten := in.top().child("late", "alpha")
	awaitLinks(t, in.root, in.alpha)

	in.root.Kill()
	kit.Must(t, os.RemoveAll(in.root.Directory))
	kit.Must(t, os.Rename(snapshot, in.root.Directory))
	in.root.Restart()
	in.In(forgotten.id).Await(kit.LogicalCluster, kit.Condition("WorkspaceLinked", "reason"), "Orphaned")
}

func TestAWorkspaceSaysThatARestoreHasLostItsCluster(t *testing.T) {
	t.Parallel()
	in, snapshot := install(t), t.TempDir()+"/snapshot"
	parent := in.top().child("parent", "root")
	kept := parent.child("kept", "alpha")
	in.alpha.Kill()
	kit.Must(t, os.CopyFS(snapshot, os.DirFS(in.alpha.Directory)))
	in.alpha.Restart()
	parent.child("lost", "alpha")
	awaitLinks(t, in.root, in.alpha)

	in.alpha.Kill()
	kit.Must(t, os.RemoveAll(in.alpha.Directory))
	kit.Must(t, os.Rename(snapshot, in.alpha.Directory))
	in.alpha.Restart()
	parent.Await(kit.Workspaces+"/lost", ".status.phase", "Unavailable").
		Has(kit.Condition("WorkspaceInitialized", "reason"), "WorkspaceDisappeared")
	parent.Get(kit.Workspaces+"/kept").Has(".status.phase", "Ready")
	kept.Get(kit.ConfigMaps).OK()
	parent.Delete(kit.Workspaces + "/lost").OK()
	parent.child("lost", "alpha")
}

func TestANewProxyStartsWhileTheRootIsDown(t *testing.T) {
	t.Parallel()
	in := install(t)
	tenant, file := in.top().child("tenant", "alpha"), in.root.Invite("proxy", "late")
	grant(tenant.Client, "alice", mayAll)
	in.root.Kill()
	refuses(t, "cannot reach the root shard", "proxy", "--join", file, "--root-directory", t.TempDir(), "--join-timeout=1ms")
	refuses(t, "--fallback-shard", "proxy", "--join", file, "--root-directory", t.TempDir(), "--fallback-shard=alpha=alpha.example")
	proxy := kit.NewProcess(t, append([]string{"proxy", "--join", file, "--fallback-shard=alpha=" + in.alpha.URL}, in.flags...)...)
	proxy.Restart()
	bearing(tenant.Through(proxy), "alice").Get(kit.ConfigMaps).OK()

	in.root.Restart()
	in.Through(proxy).AwaitCode(kit.Workspaces, http.StatusOK)
	tenant.Through(proxy).AwaitCode(kit.ConfigMaps, http.StatusOK)
}
