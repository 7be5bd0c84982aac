package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// deletion is what watches have told of a workspace's objects while it was deleted.
type deletion struct {
	events []string
	// revisions has the first and the last of each stage.
	revisions [][2]int
	commits   map[int]bool
}

// watchDeletion fills a workspace, with padding that is left out of the result, and deletes it.
func watchDeletion(t *testing.T, parent space, padding int) deletion {
	ws := parent.child(t)
	ws.Create(kit.Binding("gadgets", parent.Path, "gadgets")).OK()
	ws.Create(kit.Gadget("name: a")).OK()
	ws.Create("{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: default}}").OK()
	bindRole(ws.Client, "guest", "view")
	for i := range padding {
		ws.Create(fmt.Sprintf("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: l%d, namespace: default}}", i)).OK()
	}
	type watched struct {
		*kit.Watch
		objects int
	}
	identity := parent.Get(kit.Exports + "/gadgets").Field(".status.identityHash")
	var stages [][]watched
	for _, collections := range [][]string{
		{"/api/v1/configmaps", "/apis/example.io/v1/gadgets:" + identity}, {"/api/v1/secrets", "/api/v1/serviceaccounts"},
		{kit.Namespaces, kit.Bindings}, {"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"},
	} {
		var stage []watched
		for _, url := range collections {
			list := master(t, ws.ID).Get(url).OK()
			watch := master(t, "*").Watch(url + "?watch=1&resourceVersion=" + list.Field(version))
			stage = append(stage, watched{watch, len(strings.Fields(list.Field(kit.Names)))})
		}
		stages = append(stages, stage)
	}
	deleteWorkspace(parent.Client, strings.TrimPrefix(ws.Path, parent.Path+":"))

	result := deletion{commits: map[int]bool{}}
	for _, stage := range stages {
		var span [2]int
		for _, watch := range stage {
			for watch.objects > 0 {
				event := watch.Next()
				if event.Field(clusterOf) != ws.ID {
					continue
				}
				revision, err := strconv.Atoi(event.Field(version))
				kit.Must(t, err)
				span, result.commits[revision] = [2]int{min(cmp.Or(span[0], revision), revision), max(span[1], revision)}, true
				base, _, _ := strings.Cut(event.Field(name), "-") // without a generated suffix
				result.events = append(result.events, fmt.Sprint(event.Type, event.Field(".kind"), event.Field(".metadata.namespace"), base,
					event.Field(".metadata.finalizers"), event.Field(".metadata.deletionTimestamp") != "", event.Field(phase)))
				if event.Type == "DELETED" {
					watch.objects--
				}
			}
		}
		result.revisions = append(result.revisions, span)
	}
	slices.Sort(result.events)
	return result
}

func TestASmallWorkspaceGoesAsALargeOneDoes(t *testing.T) {
	t.Parallel()
	parent := newSpace(t)
	kit.ExportGadgets(parent.Client)
	small, large := watchDeletion(t, parent, 0), watchDeletion(t, parent, 30)
	if !slices.Equal(small.events, large.events) {
		t.Errorf("the events are\n%q\nbut in a large workspace\n%q", small.events, large.events)
	}
	for i := 1; i < len(small.revisions); i++ {
		if small.revisions[i][0] < small.revisions[i-1][1] {
			t.Errorf("a stage has begun before the last had ended: %v", small.revisions)
		}
	}
	if len(small.commits) >= len(large.commits) {
		t.Errorf("it has taken %d transactions, and %d in a large workspace", len(small.commits), len(large.commits))
	}
}
