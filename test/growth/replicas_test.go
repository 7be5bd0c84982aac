package growth

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// etcdCluster is three processes of the real etcd.
type etcdCluster struct {
	t       *testing.T
	clients []string
	args    [][]string
	running []*exec.Cmd
}

func startEtcdCluster(t *testing.T) *etcdCluster {
	t.Helper()
	c := &etcdCluster{t: t, running: make([]*exec.Cmd, 3)}
	var peers []string
	for i := range c.running {
		client, peer := fmt.Sprint("http://127.0.0.1:", kit.FreePort(t)), fmt.Sprint("http://127.0.0.1:", kit.FreePort(t))
		c.clients, peers = append(c.clients, client), append(peers, fmt.Sprint("m", i, "=", peer))
		c.args = append(c.args, []string{
			"--name", fmt.Sprint("m", i), "--data-dir", t.TempDir() + "/data",
			"--listen-client-urls", client, "--advertise-client-urls", client,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
		})
	}
	for i := range c.running {
		c.args[i] = append(c.args[i], "--initial-cluster", strings.Join(peers, ","))
		c.launch(i)
	}
	for i := range c.running {
		c.await(i)
	}
	return c
}

func (c *etcdCluster) launch(i int) {
	command := exec.CommandContext(c.t.Context(), kit.Program(c.t, "etcd"), c.args[i]...)
	kit.Must(c.t, command.Start())
	c.running[i] = command
	c.t.Cleanup(func() { _ = command.Wait() }) // the test's context has killed it
}

func (c *etcdCluster) await(i int) {
	c.t.Helper()
	health := kit.NewClient(c.t, &rest.Config{Host: c.clients[i]})
	kit.Eventually(c.t, func() error {
		answer, err := health.Try(http.MethodGet, "/health", "", nil)
		if err == nil && answer.Code != http.StatusOK {
			err = fmt.Errorf("%s", answer)
		}
		return err
	})
}

func (c *etcdCluster) kill(i int) {
	kit.Must(c.t, c.running[i].Process.Kill())
	_ = c.running[i].Wait() // it reports the kill
}

// startReplicas starts two at the same moment, on an empty store.
func startReplicas(t *testing.T, etcd string) (a, b *kit.Process) {
	t.Helper()
	tokens := kit.WriteFile(t, "tokens.csv", users)
	replica := func() *kit.Process {
		return kit.NewProcess(t, "start", "--etcd-servers", etcd, kit.KeyFile(t), "--token-auth-file", tokens,
			"--secure-port", fmt.Sprint(kit.FreePort(t)), "--shard-base-url", "https://balancer.example")
	}
	a, b = replica(), replica()
	for _, await := range []func(){a.Launch(), b.Launch()} {
		await()
	}
	return a, b
}

func TestReplicasAreOneServer(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, kit.Etcd(t))
	// One kubeconfig, and one service account's token, work on both.
	first, second := a.Admin, a.Admin.Through(b)
	kit.ExportGadgets(first)
	for i := range 20 {
		first, second = second, first
		name := fmt.Sprint("t", i)
		first.Post(kit.Workspaces, kit.Workspace(name, "")).Has(phase, "Ready")
		writer, reader := first.In("root:"+name), second.In("root:"+name)
		reader.Get(kit.Gadgets).Want(http.StatusNotFound)
		writer.Post(kit.Bindings, kit.Binding("gadgets", "root", "gadgets")).OK()
		reader.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
		right := grant(writer, "alice", mayAll)
		bearing(reader, "alice").Get(kit.Gadgets + "/a").OK()
		writer.Delete(right).OK()
		bearing(reader, "alice").Get(kit.Gadgets + "/a").Want(http.StatusForbidden)
		bearing(reader, tokenOf(writer)).Post(reviews, "{}").OK()
	}
}

func TestAPausedLeaderIsReplacedAndDoesNoHarm(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, kit.Etcd(t))
	// One of the two leads when it is paused, and the other then has to take over the deletion.
	for i, pair := range [][2]*kit.Process{{a, b}, {b, a}} {
		paused, awake, name := pair[0], pair[1], fmt.Sprint("t", i)
		ws := paused.Admin.In("root:" + name)
		paused.Admin.Post(kit.Workspaces, kit.Workspace(name, "")).OK()
		for n := range 50 {
			ws.Post(kit.ConfigMaps, named(fmt.Sprint("c", n))).OK()
		}
		paused.Admin.Delete(kit.Workspaces + "/" + name).OK()
		paused.Signal(syscall.SIGSTOP)
		awake.Admin.AwaitCode(kit.Workspaces+"/"+name, http.StatusNotFound)
		awake.Admin.Post(kit.Workspaces, kit.Workspace(name, "")).OK()
		ws.Through(awake).Post(kit.ConfigMaps, named("c0")).OK()

		paused.Signal(syscall.SIGCONT)
		paused.Admin.AwaitCode(kit.Workspaces+"/"+name, http.StatusOK)
		ws.Create("{apiVersion: v1, kind: Namespace, metadata: {name: brief}}").OK()
		ws.Delete(kit.Namespaces + "/brief").OK()
		ws.AwaitCode(kit.Namespaces+"/brief", http.StatusNotFound)
		ws.Get(kit.ConfigMaps).Has(kit.Names, "c0 kube-root-ca.crt")
	}
}

func TestKillingAReplicaOrAnEtcdMemberLosesNothing(t *testing.T) {
	t.Parallel()
	etcd := startEtcdCluster(t)
	a, b := startReplicas(t, strings.Join(etcd.clients, ","))
	clients := []*kit.Client{a.Admin, a.Admin.Through(b)}
	position := a.Admin.Get(kit.ConfigMaps).Field(revision)
	watch := a.Admin.Watch(kit.ConfigMaps + "?watch=1&resourceVersion=" + position)
	writes := startLoad(t, kit.ConfigMaps, named, clients...)

	writes.advance()
	a.Kill()
	seen := watch.Drain()
	if len(seen) > 0 {
		position = seen[len(seen)-1].Field(revision)
	}
	watch = clients[1].Watch(kit.ConfigMaps + "?watch=1&resourceVersion=" + position)
	writes.advance()
	a.Restart()
	for i := range etcd.running {
		etcd.kill(i)
		writes.advance()
		etcd.launch(i)
		etcd.await(i)
	}
	written := writes.stop()
	awaitAnswer(t, http.StatusCreated, func() *kit.Response {
		return clients[1].Post(kit.ConfigMaps, kit.ConfigMap("generateName: last-"))
	})

	// The two watches together saw each object once.
	const name = ".metadata.name"
	for len(seen) == 0 || !strings.HasPrefix(seen[len(seen)-1].Field(name), "last-") {
		seen = append(seen, watch.Next())
		if seen[len(seen)-1] == nil {
			t.Fatal("the watch has ended")
		}
	}
	counts := map[string]int{}
	for _, event := range seen {
		counts[event.Type+" "+event.Field(name)]++
	}
	for _, object := range written {
		if counts["ADDED "+object] != 1 {
			t.Errorf("%s was added %d times", object, counts["ADDED "+object])
		}
	}
	b.Kill()
	wantAll(t, a.Admin.Get(kit.ConfigMaps), written)
}

func TestReplicasOfAnotherShardKnowEachOthersAdmins(t *testing.T) {
	t.Parallel()
	file, etcd := kit.StartRoot(t).Invite("shard", "alpha"), kit.Etcd(t)
	a := kit.NewProcess(t, "start", "--join", file, "--etcd-servers", etcd, kit.KeyFile(t))
	b := kit.NewProcess(t, "start", "--join", file, "--etcd-servers", etcd, kit.KeyFile(t), "--secure-port", fmt.Sprint(kit.FreePort(t)))
	for _, await := range []func(){a.Launch(), b.Launch()} {
		await()
	}
	a.Master.Through(b).In("*").AwaitCode(clusters, http.StatusOK)
	b.Master.Through(a).In("*").AwaitCode(clusters, http.StatusOK)
}
