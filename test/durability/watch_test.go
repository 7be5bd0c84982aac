package durability

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// watched is one watch, and the events that it had while they happened.
type watched struct {
	path   string
	events []*kit.Event
}

// watchChanges writes to a tenant while it is watched in its workspace, across all of them, and by a provider.
// It returns the revision before the writes.
func watchChanges(t *testing.T, server *kit.Process) (string, []*watched) {
	t.Helper()
	provider, tenant := server.Admin.CreateChild("provider", ""), server.Admin.CreateChild("tenant", "")
	kit.ExportGadgets(provider)
	tenant.Create(kit.Binding("gadgets", "root:provider", "gadgets")).Has(phase, "Bound")
	id := server.Admin.Get(kit.Workspaces + "/provider").Field(".spec.cluster")
	before := tenant.Get(kit.ConfigMaps).OK().Field(revision)

	const query = "?watch=1&labelSelector=shown"
	all := []*watched{
		{path: "/clusters/root:tenant" + kit.ConfigMaps + query},
		{path: "/clusters/*/api/v1/configmaps" + query},
		{path: "/services/apiexport/" + id + "/gadgets/clusters/*/apis/example.io/v1/gadgets" + query},
	}
	var live []*kit.Watch
	for _, w := range all {
		live = append(live, server.Master.Watch(w.path+"&resourceVersion="+before))
	}
	for path, manifest := range map[string]func(string) string{kit.ConfigMaps: kit.ConfigMap, kit.Gadgets: kit.Gadget} {
		tenant.Create(manifest("name: a, labels: {shown: first}")).OK()
		for _, label := range []string{`"second"`, "null", `"third"`} {
			tenant.Patch(path+"/a", fmt.Sprintf(`{"metadata": {"labels": {"shown": %s}}}`, label)).OK()
		}
		tenant.Delete(path + "/a").OK()
	}
	for i, w := range all {
		for _, eventType := range []string{"ADDED", "MODIFIED", "DELETED", "ADDED", "DELETED"} {
			w.events = append(w.events, live[i].Want(eventType, "a"))
		}
	}
	return before, all
}

// wantSameEvents resumes each watch from each revision at which its client could have been cut off.
func wantSameEvents(t *testing.T, server *kit.Process, before string, all []*watched) {
	t.Helper()
	for _, w := range all {
		from := before
		for i, first := range w.events {
			resumed := server.Master.Watch(w.path + "&resourceVersion=" + from)
			for _, want := range w.events[i:] {
				if got := resumed.Want(want.Type, "a"); !slices.Equal(got.Body, want.Body) {
					t.Errorf("%s from %s has %s in place of %s", w.path, from, got.Body, want.Body)
				}
			}
			from = first.Field(revision)
		}
	}
}

func TestAWatchResumesAfterAKill(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	before, all := watchChanges(t, server)
	for range 2 {
		server.Kill()
		server.Restart()
		wantSameEvents(t, server, before, all)
	}
}

func TestAWatchResumesOnAReplicaThatStartedLater(t *testing.T) {
	t.Parallel()
	flags := []string{"--etcd-servers", kit.Etcd(t), kit.KeyFile(t), "--shard-base-url", "https://balancer.example"}
	first := kit.StartProcess(t, flags...)
	before, all := watchChanges(t, first)
	second := kit.StartProcess(t, flags...)
	first.Kill()
	wantSameEvents(t, second, before, all)
}

func TestAStoppingServerSendsALastBookmark(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	before := server.Admin.Get(secrets).OK().Field(revision)
	quiet := secrets + "?watch=1&resourceVersion=" + before
	with, without := server.Admin.Watch(quiet+"&allowWatchBookmarks=true"), server.Admin.Watch(quiet)
	written := server.Admin.Create(kit.ConfigMap("name: a")).OK().Field(revision)
	kit.Must(t, server.Stop(syscall.SIGTERM))

	last := with.Want("BOOKMARK", "").Field(revision)
	if len(last) < len(written) || (len(last) == len(written) && last < written) {
		t.Errorf("the bookmark is at %s, before the write at %s", last, written)
	}
	if events := without.Drain(); len(events) > 0 {
		t.Errorf("a client that wants no bookmarks has got %v", events[0])
	}
	server.Restart()
	resumed := server.Admin.Watch(secrets + "?watch=1&resourceVersion=" + last)
	server.Admin.Create(secret("b")).OK()
	resumed.Want("ADDED", "b")
}

func TestInitialContentComesAndGoesInAResumedWatch(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	const accounts = "/clusters/*/api/v1/serviceaccounts"
	path := accounts + "?watch=1&resourceVersion=" + server.Master.Get(accounts).OK().Field(revision)
	live := server.Master.Watch(path)
	tenant := server.Admin.CreateChild("tenant", "")
	tenant.Patch("/api/v1/namespaces/default/serviceaccounts/default", `{"metadata": {"labels": {"a": "b"}}}`).OK()
	server.Admin.Delete(kit.Workspaces + "/tenant").OK()
	var events []*kit.Event
	for _, eventType := range []string{"ADDED", "ADDED", "MODIFIED", "DELETED", "DELETED"} {
		events = append(events, live.Want(eventType, "default"))
	}

	server.Kill()
	server.Restart()
	resumed := server.Master.Watch(path)
	for _, want := range events {
		if got := resumed.Want(want.Type, "default"); !slices.Equal(got.Body, want.Body) {
			t.Errorf("the watch has %s in place of %s", got.Body, want.Body)
		}
	}
}
