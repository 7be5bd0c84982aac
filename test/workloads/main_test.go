// Package workloads tests sync targets with two real clusters, whose nodes are simulated, and a Coppice of two shards.
// Each agent has only the rights that the manifest of "coppice workload sync" gives it.
package workloads

import (
	"os"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

// world is what the tests share, since clusters take long to start.
type world struct {
	clusters map[string]*rest.Config
	coppice  *kit.Process
	// proxy is the admin's way through one.
	proxy *rest.Config
}

func TestWorkloads(t *testing.T) {
	w := &world{
		clusters: map[string]*rest.Config{"east": kit.StartCluster(t, "east"), "west": kit.StartCluster(t, "west")},
		coppice:  kit.StartRoot(t, "--sync-target-heartbeat-threshold=9s", kit.Users(t, "ann")),
	}
	w.coppice.AddShard("second")
	w.proxy = w.coppice.AddProxy("front").Admin.Config

	// They spend their time waiting, so more run at once than there are cores.
	var group sync.WaitGroup
	turns := make(chan struct{}, 4)
	for name, test := range map[string]func(*testing.T, *world){
		"kubectl and Helm":               testClients,
		"failures reach the tenant":      testFailures,
		"copies follow the placement":    testPlacementUpdate,
		"locations":                      testLocations,
		"a cluster sees only its own":    testView,
		"a tenant cannot take a cluster": testConfinement,
		"cordon and drain":               testDrain,
		"a refusal holds up a move":      testRefusedMove,
		"volumes stay":                   testVolumes,
		"silence evicts nothing":         testSilence,
		"a provider adds a kind":         testAddedKind,
	} {
		group.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			t.Run(name, func(t *testing.T) { test(t, w) })
		})
	}
	group.Wait()
	w.coppice.Check()
}
