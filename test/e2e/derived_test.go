package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// manyWorkspaces is more than the transactions of a start.
const manyWorkspaces = 30

const version = ".metadata.resourceVersion"

func addWorkspaces(root *kit.Client) {
	for i := range manyWorkspaces {
		root.Post(kit.Workspaces, kit.Workspace(fmt.Sprint("w", i), universal)).OK()
	}
}

// wantFewCommits waits until the server has no more work to do.
func wantFewCommits(t *testing.T, server *kit.Process, before float64) {
	t.Helper()
	kit.Eventually(t, func() error {
		metrics := server.Master.Get("/metrics")
		if open := metrics.Figure("coppice_jobs_waiting") + metrics.Figure("coppice_jobs_running"); open > 0 {
			return fmt.Errorf("%v jobs are open", open)
		}
		return nil
	})
	if commits := server.Master.Get("/metrics").Figure("coppice_store_commits_total") - before; commits >= manyWorkspaces {
		t.Errorf("it took %v transactions, with %d workspaces", commits, manyWorkspaces)
	}
}

func wantExpired(t *testing.T, watch *kit.Watch) {
	t.Helper()
	watch.Want("ERROR", "").Has(".code", "410")
}

func TestANewURLRewritesNoWorkspace(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, "--shard-external-url", "https://old.example")
	addWorkspaces(server.Admin)
	const url = kit.Workspaces + "/w0"
	old := server.Admin.Get(url).Has(".spec.URL", "https://old.example/clusters/root:w0")
	kit.Must(t, server.Stop(syscall.SIGTERM))
	server.Restart("--shard-external-url", "https://new.example")
	wantFewCommits(t, server, 0)

	root := server.Admin
	now := root.Get(url).Has(".spec.URL", "https://new.example/clusters/root:w0")
	root.In("root:w0").Get(kit.LogicalCluster).Has(".status.URL", "https://new.example/clusters/"+now.Field(".spec.cluster"))
	if now.Field(version) == old.Field(version) {
		t.Error("the Workspace has changed, and its resourceVersion has not")
	}
	list := root.Get(kit.Workspaces).Has(".items[0]"+version, now.Field(version)).Has(".items[0].spec.URL", now.Field(".spec.URL"))
	root.Watch(kit.Workspaces+"?watch=1").Want("ADDED", "w0").Has(version, now.Field(version)).Has(".spec.URL", now.Field(".spec.URL"))
	wantExpired(t, root.Watch(kit.Workspaces+"?watch=1&fieldSelector=metadata.name=w0&resourceVersion="+old.Field(version)))

	watch := root.Watch(kit.Workspaces + "?watch=1&resourceVersion=" + list.Field(version))
	root.Put(url, string(old.Body)).Want(http.StatusConflict)
	root.Put(url, string(now.Body)).Has(version, now.Field(version))
	// A write stores the URL, which is the plain way.
	labelled := root.Patch(url, `{metadata: {resourceVersion: "`+now.Field(version)+`", labels: {a: b}}}`).OK()
	watch.Want("MODIFIED", "w0").Has(version, labelled.Field(version)).Has(".spec", now.Field(".spec")).Has(".status", now.Field(".status"))

	server.Master.In("root").Patch(kit.Shards+"/root", "{spec: {externalURL: 'https://old.example'}}").OK()
	wantExpired(t, watch)
	root.Get(url).Has(".spec.URL", old.Field(".spec.URL"))
	deleteWorkspace(root, "w1")
}

// publishAsEarlierRelease takes the last resource from the published topology.kcp.io, and gives the first another schema.
func publishAsEarlierRelease(t *testing.T, db *kv.DB, identity string) {
	_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
		entry, err := tx.Get(kv.Exports.Key(identity, "root", "topology.kcp.io"))
		if err != nil {
			return err
		}
		var published struct {
			Offers []map[string]json.RawMessage `json:"offers"`
		}
		kit.Must(t, json.Unmarshal(entry.Value, &published))
		published.Offers = published.Offers[:1]
		published.Offers[0]["schemaName"], published.Offers[0]["schemaUID"] = []byte(`"earlier"`), []byte(`"earlier-uid"`)
		encoded, err := json.Marshal(published)
		tx.Put(entry.Key, encoded)
		return err
	})
	kit.Must(t, err)
}

func TestANewRootExportRewritesNoWorkspace(t *testing.T) {
	t.Parallel()
	const export, sets = kit.Exports + "/topology.kcp.io", "/apis/topology.kcp.io/v1alpha1/partitionsets"
	address := kit.Etcd(t)
	server := kit.StartProcess(t, "--etcd-servers", address)
	root := server.Admin
	publishAsEarlierRelease(t, kvtest.Open(t, kvtest.Connect(t, address), kv.Options{}), root.Get(export).Field(".status.identityHash"))
	addWorkspaces(root)
	binding := func(in *kit.Client) *kit.Response {
		names := strings.Fields(in.Get(kit.Bindings).Field(kit.Names))
		return in.Get(kit.Bindings + "/" + names[1]).OK()
	}
	old := root.In("root:w0")
	before := binding(old).Has(".status.boundResources[*].schema.name", "earlier")
	old.Get(sets).Want(http.StatusNotFound)
	watch := old.Watch(kit.Bindings + "?watch=1&resourceVersion=" + old.Get(kit.Bindings).Field(version))

	commits := server.Master.Get("/metrics").Figure("coppice_store_commits_total")
	// The annotation only has the export published again, as the first start of a new release does.
	server.Master.In("root").Patch(export, "{metadata: {annotations: {coppice.dev/allow-data-loss: none}}}").OK()
	wantExpired(t, watch)
	wantFewCommits(t, server, commits)

	root.Create(kit.Workspace("new", universal)).OK()
	after := binding(old).Has(".status.boundResources", binding(root.In("root:new")).Field(".status.boundResources")).
		Has(".status.boundResources[*].resource", "partitions partitionsets").Has(".status.conditions", before.Field(".status.conditions"))
	if after.Field(version) == before.Field(version) {
		t.Error("the binding has changed, and its resourceVersion has not")
	}
	old.Get("/apis/topology.kcp.io/v1alpha1").Want(http.StatusOK, "partitionsets")
	old.Create("{apiVersion: topology.kcp.io/v1alpha1, kind: PartitionSet, metadata: {name: a}, spec: {dimensions: [region]}}").OK()
	server.Check()
	deleteWorkspace(root, "w0")
	server.Check()
}
