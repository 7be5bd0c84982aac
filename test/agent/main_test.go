// Package agent tests the agent between a real Coppice and a real kube-apiserver with its controllers.
// Each agent has only the rights that the manifest of "coppice connect" gives it.
package agent

import (
	"flag"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the soak; 0 takes a new one")
	kills = flag.Int("kills", 8, "how many processes the soak kills")
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	flag.Parse()
	if *seed == 0 {
		*seed = uint64(rand.Uint32())
	}
	os.Exit(m.Run())
}

// world is what the tests share, since a cluster takes long to start.
type world struct {
	cluster    *kit.KubeAPIServer
	kubeconfig string
	coppice    *kit.Process
}

func TestAgent(t *testing.T) {
	w := &world{cluster: kit.NewKubeAPIServer(t), coppice: kit.StartProcess(t)}
	w.cluster.Restart()
	w.kubeconfig = coppicetest.Kubeconfig(t, w.cluster.Config)
	cluster := kit.NewClient(t, w.cluster.Config)
	cluster.Post(kit.CRDs, crd("example.io", "Database", "Namespaced")).OK()
	cluster.Post(kit.CRDs, crd("example.io", "Bucket", "Cluster")).OK()
	cluster.Post(kit.CRDs, crd("example.io", "Backup", "Namespaced")).OK()
	cluster.AwaitCode("/apis/example.io/v1/backups", 200)
	kit.StartControllers(t, w.kubeconfig, "deployment,replicaset,garbagecollector,namespace,serviceaccount,resourcequota")

	// They spend their time waiting, so more run at once than there are cores.
	var group sync.WaitGroup
	turns := make(chan struct{}, 4)
	for name, test := range map[string]func(*testing.T, *world){
		"the tenant owns the spec and the cluster the status": testOwnership,
		"mutations and projection":                            testMutations,
		"tenants never meet":                                  testIsolation,
		"nothing is adopted":                                  testNoAdoption,
		"refusals reach the tenant":                           testRefusals,
		"a flood delays nobody else":                          testFlood,
		"secrets come back":                                   testRelatedFromService,
		"related objects go down and are shared":              testRelatedFromWorkspace,
		"related objects stay within the tenant's reach":      testRelatedReach,
		"selectors find related objects":                      testRelatedSelectors,
		"deleting a container removes all":                    testContainers,
		"finalizers and holds":                                testFinalizers,
		"filters":                                             testFilters,
		"two agents serve one tenant":                         testTwoAgents,
		"kinds come and go":                                   testSeveralKinds,
		"rules and CRDs change":                               testChanges,
		"built-in kinds":                                      testBuiltIn,
		"versions and kinds without a status subresource":     testVersions,
		"doubt never deletes":                                 testDoubt,
		"shards":                                              testShards,
		"a tenant and the provider move":                      testMoves,
		"replicas":                                            testReplicas,
		"at rest":                                             testRest,
	} {
		group.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			t.Run(name, func(t *testing.T) { test(t, w) })
		})
	}
	group.Wait()
	t.Run("soak", func(t *testing.T) { testSoak(t, w) })
}

// crd returns the manifest of a kind with a status.
func crd(group, kind, scope string) string {
	return strings.NewReplacer("GROUP", group, "KIND", kind, "PLURAL", strings.ToLower(kind)+"s", "SCOPE", scope).Replace(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: PLURAL.GROUP}
spec:
  group: GROUP
  scope: SCOPE
  names: {kind: KIND, plural: PLURAL}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              size: {type: integer, maximum: 1000}
              tier: {type: string}
              node: {type: string}
              secretName: {type: string}
              place: {type: string}
              configs: {type: array, items: {type: string}}
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}`)
}
