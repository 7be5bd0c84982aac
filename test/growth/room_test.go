package growth

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	usedWorkspaces = ".status.used.workspaces"
	shardName      = `.metadata.annotations.core\.kcp\.io/shard`
)

func limit(admin *kit.Client, shard, limits string) {
	admin.T.Helper()
	applied := kit.Condition("ResourceLimitsApplied", "status")
	admin.Patch(kit.Shards+"/"+shard, "{spec: {resourceLimits: "+limits+"}}").Has(applied, "False")
	admin.Await(kit.Shards+"/"+shard, applied, "True")
}

// createAtOnce returns the names of the workspaces by their shards, with those that have none under "".
func createAtOnce(c *kit.Client, prefix string, count int) map[string][]string {
	c.T.Helper()
	answers, errs := make([]*kit.Response, count), make([]error, count)
	var writers sync.WaitGroup
	for i := range count {
		body := kit.JSON(c.T, kit.Workspace(fmt.Sprint(prefix, i), ""))
		writers.Go(func() { answers[i], errs[i] = c.Try(http.MethodPost, kit.Workspaces, "application/json", body) })
	}
	writers.Wait()
	kit.Must(c.T, errors.Join(errs...))
	placed := map[string][]string{}
	for _, answer := range answers {
		shard := answer.OK().Field(shardName)
		placed[shard] = append(placed[shard], answer.Field(".metadata.name"))
		if shard == "" {
			answer.Has(kit.Condition("WorkspaceScheduled", "reason"), "Unschedulable")
			kit.Contains(c.T, answer.Field(kit.Condition("WorkspaceScheduled", "message")), "has reached its limit of workspaces")
		} else {
			answer.Has(phase, "Ready")
		}
	}
	return placed
}

func TestALoneShardKeepsToItsLimit(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t, kit.Users(t, "alice"))
	admin := root.Admin
	for limits, cause := range map[string]string{
		"{hard: {pods: 1}}": "supported values", "{hard: {workspaces: -1}}": "not negative", "{soft: {workspaces: 1500m}}": "whole number",
		"{soft: {workspaces: 3}, hard: {workspaces: 2}}": "above the hard limit",
	} {
		admin.Patch(kit.Shards+"/root", "{spec: {resourceLimits: "+limits+"}}").Want(http.StatusUnprocessableEntity, cause)
	}
	limit(admin, "root", "{hard: {workspaces: 4}}")
	placed := createAtOnce(admin, "w", 4)
	if len(placed["root"]) != 3 {
		t.Fatalf("beside root there is room for three, but got %v", placed)
	}
	bearing(admin, "token-of-alice").Get(kit.Workspaces+"/~").Want(http.StatusForbidden, "has reached its limit")
	admin.Delete(kit.Workspaces + "/" + placed["root"][0]).OK()
	admin.Await(kit.Workspaces+"/"+placed[""][0], phase, "Ready")
	admin.Await(kit.Shards+"/root", usedWorkspaces, "4")
	admin.Patch(kit.Shards+"/root", "{spec: {resourceLimits: null}}").Has(kit.Condition("ResourceLimitsApplied", "status"), "")
	admin.Post(kit.Workspaces, kit.Workspace("free", "")).Has(phase, "Ready")
}

func TestPlacementPrefersTheEmptierShardWithinItsLimits(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t, "--shard-labels", "region=eu")
	admin := root.Admin
	for _, name := range []string{"a", "b", "c"} {
		admin.CreateChild(name, "")
	}
	alpha := root.AddShard("alpha", "--shard-labels", "region=us,tier=gold")
	admin.Get(kit.Shards).Has(".items[*].metadata.labels.region", "us eu")
	for _, name := range []string{"d", "e", "f", "g"} {
		admin.Post(kit.Workspaces, kit.Workspace(name, "")).Has(shardName, "alpha")
	}
	admin.Await(kit.Shards, ".items[*]"+usedWorkspaces, "4 4")

	limit(admin, "alpha", "{soft: {workspaces: 4}, hard: {workspaces: 7}}")
	for _, name := range []string{"h", "i"} {
		admin.Post(kit.Workspaces, kit.Workspace(name, "")).Has(shardName, "root")
	}
	admin.Patch(kit.Shards+"/alpha", "{metadata: {labels: {tier: tin, own: kept}}}").OK()
	alpha.Kill()
	alpha.Restart()
	admin.Get(kit.Shards+"/alpha").Has(kit.Label("tier"), "gold").Has(kit.Label("own"), "kept").
		Has(".spec.resourceLimits.hard.workspaces", "7")
	limit(admin, "root", "{hard: {workspaces: 8}}")
	if placed := createAtOnce(admin.In("root:d"), "w", 8); len(placed["root"]) != 2 || len(placed["alpha"]) != 3 {
		t.Fatalf("there is room for two on root and three on alpha, but got %v", placed)
	}
	admin.Await(kit.Shards, ".items[*]"+usedWorkspaces, "7 8")

	for labels, cause := range map[string]string{"name=x": "always the shard's name", "a b=c": "Invalid value"} {
		output, _ := kit.Coppice(t, "start", "--root-directory", t.TempDir(), "--secure-port", "0", "--shard-labels",
			labels).CombinedOutput()
		kit.Contains(t, string(output), "--shard-labels", cause)
	}
}
