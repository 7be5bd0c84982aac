package agent

import (
	"fmt"
	"io"
	"net/http"
	"syscall"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func differs[T comparable](got, old T) error {
	if got == old {
		return fmt.Errorf("it is still %v", old)
	}
	return nil
}

func testShards(t *testing.T, w *world) {
	root := kit.StartRoot(t)
	alpha := root.AddShard("alpha")
	s := w.newServiceOn(t, root)
	resource := s.publish(ofDatabases, "related: ["+passwordUp+"]")
	near, far := s.newTenant(), s.newTenantOn("alpha")
	near.create("a", "")
	original, copied := far.create("a", "secretName: login")
	s.cluster.Post(far.inCluster("secrets"), secret("login", "AAAA")).OK()
	far.Await(secrets+"/login", password, "AAAA")

	alpha.Kill()
	s.await(resource, v1alpha1.Syncing, "False", "Unreachable", alpha.URL)
	s.cluster.Patch(copied+"/status", "{status: {phase: Ready}}").OK()
	near.create("b", "")
	s.cluster.Get(resource).Has(".status.orphans", "0")
	alpha.Restart()
	s.await(resource, v1alpha1.Ready, "True")
	far.Await(original, ".status.phase", "Ready")
	far.remove(original)
	s.cluster.Get(copied).Want(http.StatusNotFound)
}

func testMoves(t *testing.T, w *world) {
	root := kit.StartRoot(t)
	root.AddShard("alpha")
	s := w.newServiceOn(t, root)
	resource := s.publish(ofDatabases, "related: ["+passwordUp+"]")
	n := s.newTenant()
	original, copied := n.create("a", "secretName: login")
	made, namespace := s.cluster.Get(copied).Field(uid), s.cluster.Get(kit.Namespaces+"/"+n.id).Field(uid)
	for i, move := range [][2]string{{n.name, "alpha"}, {s.name, "alpha"}, {n.name, "root"}} {
		s.coppice.Run("", "move", move[0], "--to-shard", move[1])
		n.Patch(original, fmt.Sprintf("{spec: {size: %d}}", i+1)).OK()
		s.cluster.Await(copied, ".spec.size", fmt.Sprint(i+1)).Has(uid, made).Has(".metadata.deletionTimestamp", "")
		n.settle(original)
	}
	s.cluster.Get(kit.Namespaces+"/"+n.id).Has(uid, namespace)
	s.cluster.Await(resource, ".status.orphans", "0")
	n.remove(original)
	s.cluster.Get(copied).Want(http.StatusNotFound)
}

func testReplicas(t *testing.T, w *world) {
	s := w.newService(t, "--enable-leader-election")
	s.publish(ofDatabases)
	standby := kit.StartAgent(t, append(s.flags, "--enable-leader-election")...)
	n := s.newTenant()
	original, copied := n.create("a", "")
	made := s.cluster.Get(copied).Field(uid)
	for _, agent := range []*kit.Agent{s.agent, standby} {
		wantHealthy(t, agent)
	}
	if sent := standby.Metric(`requests_total.*side="kcp"`); sent > 0 || standby.Metric("leader") != 0 {
		t.Fatalf("the replica without the Lease works too, and has sent %v requests to Coppice", sent)
	}

	kit.Must(t, s.agent.Stop(syscall.SIGTERM))
	n.settle(original)
	s.cluster.Get(copied).Has(uid, made)
}

func wantHealthy(t *testing.T, agent *kit.Agent) {
	t.Helper()
	for _, path := range []string{"/healthz", "/readyz"} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+agent.Address+path, nil)
		kit.Must(t, err)
		response, err := http.DefaultClient.Do(request)
		kit.Must(t, err)
		body, err := io.ReadAll(response.Body)
		kit.Must(t, err)
		kit.Must(t, response.Body.Close())
		if response.StatusCode != http.StatusOK {
			t.Errorf("%s: %s %s", path, response.Status, body)
		}
	}
}

func testRest(t *testing.T, w *world) {
	s, neighbour := w.newService(t), w.newService(t)
	s.publish(ofDatabases, "enableWorkspacePaths: true", "related: ["+passwordUp+", "+configDown+"]")
	neighbour.publish(ofBackups)
	tenants := []*tenant{s.newTenant(), s.newTenant()}
	for _, n := range tenants {
		n.Post(kit.ConfigMaps, kit.ConfigMap("name: settings")).OK()
		original, copied := n.create("a", "secretName: login, configs: [settings]")
		s.cluster.Post(n.inCluster("secrets"), secret("login", "AAAA")).OK()
		s.cluster.Patch(copied+"/status", "{status: {phase: Ready, observedGeneration: 1}}").OK()
		n.Await(secrets+"/login", password, "AAAA")
		n.Await(original, ".status.phase", "Ready")
	}

	s.agent.Kill()
	s.agent.Restart()
	s.agent.AwaitIdle(len(tenants))
	// Once the start is over, it sends nothing while the same tenant keeps both servers busy with other things.
	busy := neighbour.bind(tenants[0])
	kit.Eventually(t, func() error {
		before := s.agent.Metric("requests_total")
		for range 5 {
			name := newName("backup")
			busy.Post(kit.ConfigMaps, kit.ConfigMap("name: "+name)).OK()
			busy.Create(object("Backup", "name: "+name, "")).OK()
			busy.settle("/apis/example.io/v1/namespaces/default/backups/" + name)
		}
		return differs(s.agent.Metric("requests_total") == before, false)
	})
	if writes := s.agent.Writes(); writes > 0 {
		t.Errorf("the agent has sent %v writes since its restart", writes)
	}
	if missed := s.agent.Metric(`requests_total\{code="40[34]".*side="kcp"`); missed > 0 {
		t.Errorf("%v requests went to the wrong workspace", missed)
	}
}
