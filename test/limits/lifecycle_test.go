package limits

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// Each round races some operations of the life cycle on one small tree. Whatever they answer, the tree must then go.
func TestRacesOfTheLifeCycleEnd(t *testing.T) {
	t.Parallel()
	const rounds, seed = 60, 1
	server := kit.StartProcess(t, kit.Users(t, "ann"))
	home := server.Home("ann")
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // The test is meant to repeat.
	type operation struct{ in, method, url, body string }
	for round := range rounds {
		parent := fmt.Sprint("p", round)
		inside := home.CreateChild(parent, "")
		if random.IntN(2) == 0 {
			inside.CreateChild("old", "")
		}
		operations := []operation{
			{"", http.MethodDelete, kit.Workspaces + "/" + parent, ""},
			{"", http.MethodPost, kit.Workspaces, kit.Workspace(parent, "")},
			{"", http.MethodPatch, kit.Workspaces + "/" + parent, "{metadata: {labels: {a: b}}}"},
			{":" + parent, http.MethodPost, kit.Workspaces, kit.Workspace("new", "")},
			{":" + parent, http.MethodPost, kit.Workspaces, kit.Workspace("other", "")},
			{":" + parent, http.MethodDelete, kit.Workspaces + "/new", ""},
			{":" + parent, http.MethodDelete, kit.Workspaces + "/old", ""},
			{":" + parent, http.MethodDelete, kit.Workspaces, ""},
			{":" + parent, http.MethodPatch, kit.LogicalCluster, "{metadata: {labels: {a: b}}}"},
			{":" + parent + ":new", http.MethodPost, kit.Workspaces, kit.Workspace("deep", "")},
			{":" + parent + ":old", http.MethodPost, kit.Workspaces, kit.Workspace("deep", "")},
		}
		var racers errgroup.Group
		for _, o := range operations {
			if random.IntN(4) == 0 {
				continue
			}
			body, contentType, lag := []byte(nil), jsonType, time.Duration(random.IntN(12_000))*time.Microsecond
			if o.body != "" {
				body = kit.JSON(t, o.body)
			}
			if o.method == http.MethodPatch {
				contentType = "application/merge-patch+json"
			}
			racers.Go(func() error {
				time.Sleep(lag) // this makes the race, and waits for nothing
				response, err := home.In("user:ann"+o.in).Try(o.method, o.url, contentType, body)
				if err == nil && response.Code >= http.StatusInternalServerError {
					return fmt.Errorf("round %d: %s", round, response)
				}
				return err
			})
		}
		kit.Must(t, racers.Wait())
		home.Delete(kit.Workspaces).OK()
	}
	home.Await(kit.Workspaces, kit.Names, "")
	everywhere := server.Master.At("/clusters/*")
	everywhere.Await(strings.TrimSuffix(kit.LogicalCluster, "/cluster"), kit.Names, "cluster cluster")
	withinMemory(t, server, 300)
	server.Check()
}
