package workloads

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func testDrain(t *testing.T, w *world) {
	f := w.newFleet(t)
	east := f.addTarget("east")
	n := f.newTenant("second")
	n.Post(secrets, secret("pull", "MQ==")).OK()
	web := n.run("web", kit.WaitLabel+": west", "imagePullSecrets: [{name: pull}]")
	n.Post(services, service("web", "")).OK()
	// None of these can ever run, and none must hold up the drain.
	n.Post(deployments, kit.Deployment("broken", kit.MissingImage, "", "")).OK()
	n.Post(services, service("refused", "type: NodePort")).OK()
	n.Post(jobs, `{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {ttlSecondsAfterFinished: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}`).OK()
	finished := n.Await(jobs+"/once", kit.Condition("Complete", "status"), "True").Field(".status")
	old := east.place(n, web)
	first := east.cluster.Get(old).Field(uid)

	refuses(t, f.coppice, "workload drain east --timeout 3s", "gave up")
	n.Await(namespace, scheduled, "NoValidTarget")
	f.coppice.Run("", "workload", "uncordon", "east")
	n.Await(namespace, scheduled, "Scheduled")
	refuses(t, f.coppice, "workload remove east", "still has namespaces")
	f.Delete(east.url).Want(http.StatusForbidden, "still has namespaces")
	refuses(t, f.coppice, "workload cordon eats", `did you mean "east"?`)

	f.coppice.Run("", "workload", "cordon", "east")
	west := f.addTarget("west")
	later := f.newTenant("root")
	west.cluster.Get(west.place(later, later.run("web", "", ""))).OK()
	east.copiesOf(later).Has(kit.Names, "")
	west.copiesOf(n).Has(kit.Names, "")

	// The new pod cannot start yet, so all the old copies stay, and still follow their originals.
	drained := make(chan error, 1)
	var said string
	go func() {
		var err error
		said, err = f.coppice.Try("", "workload", "drain", "east")
		drained <- err
	}()
	pods := west.place(n, namespace+"/pods")
	pod := west.cluster.Await(pods+"?labelSelector=app=web", ".items[*].spec.nodeName", "node").Field(kit.Names)
	n.Patch(secrets+"/pull", secret("pull", "Mg==")).OK()
	for _, g := range []*target{east, west} {
		g.cluster.Await(g.place(n, secrets+"/pull"), ".data.password", "Mg==")
		g.cluster.AwaitCode(g.place(n, services+"/web"), http.StatusOK)
	}
	refuses(t, f.coppice, "workload drain east --timeout 1s", "1 starting on another target ("+n.id+"/default)")
	n.Get(namespace).Has(scheduled, "Moving")
	east.cluster.Get(old).Has(uid, first).Has(available, "1")

	// A move outlasts both agents.
	for _, g := range []*target{east, west} {
		g.Kill()
		g.Restart()
	}
	west.cluster.Patch(pods+"/"+pod, "{metadata: {labels: {"+kit.WaitLabel+": null}}}").OK()
	kit.Must(t, <-drained)
	kit.Contains(t, said, "Waiting for east to be empty", "east is drained.")
	east.cluster.Get(old).Want(http.StatusNotFound)
	east.awaitLeft(n)
	n.Await(web, available, "1")
	n.Get(jobs+"/once").Has(".status", finished).Has(".metadata.finalizers", "")
	west.cluster.Get(west.place(n, jobs)).Has(kit.Names, "")

	f.coppice.Run("", "workload", "remove", "east")
	f.Get(east.url).Want(http.StatusNotFound)
	east.account.Get(east.url).Want(http.StatusUnauthorized)
}

func testRefusedMove(t *testing.T, w *world) {
	const consent = "{spec: {allow: {nodePorts: true}}}"
	f := w.newFleet(t)
	east := f.addTarget("east")
	f.Patch(east.url, consent).OK()
	n := f.newTenant("root")
	n.Post(services, service("open", "type: NodePort")).OK()
	n.Post(services, service("nowhere", "type: LoadBalancer")).OK()
	east.cluster.AwaitCode(east.place(n, services+"/open"), http.StatusOK)
	n.awaitWarning("nowhere", "NotAllowed")

	west := f.addTarget("west")
	refuses(t, f.coppice, "workload drain east --timeout 1s", "gave up")
	n.Await("/api/v1/events?fieldSelector=involvedObject.name=nowhere,source="+west.agentName, ".items[*].reason", "NotAllowed")
	n.Delete(services + "/nowhere").OK()
	kit.Eventually(t, func() error {
		said, err := f.coppice.Try("", "workload", "drain", "east", "--timeout", "1s")
		if err == nil || !strings.Contains(said, "on west") || !strings.Contains(said, "allow.nodePorts") {
			return fmt.Errorf("the drain does not say what holds it up: %s", said)
		}
		return nil
	})
	east.cluster.Get(east.place(n, services+"/open")).OK()

	f.Patch(west.url, consent).OK()
	f.coppice.Run("", "workload", "drain", "east")
	f.Await(west.url, kit.Condition("ObjectsSynced", "status"), "True")
}

func testVolumes(t *testing.T, w *world) {
	f := w.newFleet(t)
	west := f.addTarget("west")
	claimed, retained, stateless := f.newTenant("root"), f.newTenant("second"), f.newTenant("root")
	const claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	claimed.Post(claims, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, "+claim+"}").OK()
	claimed.Await(claims+"/data", phase, "Bound")
	retained.Post(statefulSets, `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: a, image: a}]}}, volumeClaimTemplates: [{metadata: {name: data}, `+
		claim+"}]}}").OK()
	retained.Await(statefulSets+"/db", available, "1")
	retained.Await(namespace, kit.Annotation("workload.kcp.io/has-volumes"), "true")
	retained.Delete(statefulSets + "/db").OK()
	retained.AwaitCode(statefulSets+"/db", http.StatusNotFound)
	web := stateless.run("web", "", "")

	// A slip with a selector loses no data.
	claimed.Patch(kit.Placements+"/all", "{spec: {namespaceSelector: {matchLabels: {a: typo}}}}").OK()
	claimed.Await(namespace, scheduled, "HasVolumes")
	claimed.Patch(kit.Placements+"/all", "{spec: {namespaceSelector: {matchLabels: null}}}").OK()

	east := f.addTarget("east")
	refuses(t, f.coppice, "workload drain west", "a move would lose their data", claimed.id+"/default", retained.id+"/default", "--force")
	east.cluster.Get(east.place(stateless, web)).Has(available, "1")
	west.cluster.Get(west.place(claimed, claims+"/data")).Has(phase, "Bound").Has(".metadata.deletionTimestamp", "")
	west.cluster.Get(west.place(retained, claims+"/data-db-0")).Has(phase, "Bound").Has(".metadata.deletionTimestamp", "")

	retained.Patch(namespace, `{metadata: {annotations: {coppice.dev/allow-data-loss: "true"}}}`).OK()
	west.awaitLeft(retained)
	f.coppice.Run("", "workload", "drain", "west", "--force")
	west.awaitLeft(claimed)
	east.cluster.Await(east.place(claimed, claims+"/data"), phase, "Bound")
}

func testSilence(t *testing.T, w *world) {
	f := w.newFleet(t)
	ready := kit.Condition("Ready", "status")

	// The agent starts before it has its rights, and keeps trying.
	east := f.installTarget("east")
	f.Get(east.url).Has(ready, "False").Has(kit.Condition("HeartbeatHealthy", "reason"), "ErrorHeartbeat")
	const binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/coppice-agent-east"
	f.Patch(binding, "{subjects: null}").OK()
	east.Agent = kit.StartAgent(t, east.flags...)
	kit.Eventually(t, func() error {
		if east.Metric(`requests_total.*code="403"`) < 3 {
			return errors.New("the agent has not been refused yet")
		}
		return nil
	})
	f.Patch(binding, "{subjects: [{kind: ServiceAccount, namespace: default, name: coppice-agent-east}]}").OK()
	f.Await(east.url, ready, "True")
	n := f.newTenant("second")
	web, gone := n.run("web", "", ""), n.run("gone", "", "")
	copied := east.place(n, web)
	first := east.cluster.Get(copied).Field(uid)

	// A clock that is far ahead buys no time.
	east.Kill()
	f.Patch(east.url+"/status", `{status: {lastSyncerHeartbeatTime: "2999-01-01T00:00:00Z"}}`).OK()
	west := f.addTarget("west")
	f.Await(east.url, ready, "False")
	f.Await(kit.Locations+"/default", ".status.availableInstances", "1").Has(".status.instances", "2")
	later := f.newTenant("second")
	west.cluster.Get(west.place(later, later.run("web", "", ""))).OK()
	n.Get(namespace).Has(kit.Condition("NamespaceScheduled", "message"), "It runs on east")
	west.copiesOf(n).Has(kit.Names, "")

	// What goes while the agent is away leaves an orphan, which only the provider deletes.
	n.Patch(gone, "{metadata: {finalizers: null}}").OK()
	n.Delete(gone).OK()
	east.Restart()
	f.Await(east.url, ".status.orphans", "1")
	east.AwaitIdle(2)
	if writes := east.Metric(`requests_total.*method="(patch|delete)"`); writes > 0 {
		t.Errorf("the agent has made %v changes after its restart", writes)
	}
	f.coppice.Run("", append([]string{"agent", "prune"}, east.flags...)...)
	east.cluster.Get(east.place(n, gone)).Want(http.StatusNotFound)

	// The cluster is lost.
	east.Kill()
	f.coppice.Run("", "workload", "remove", "east", "--force")
	west.cluster.Await(west.place(n, web), available, "1")
	n.Delete(web).OK()
	n.AwaitCode(web, http.StatusNotFound)
	east.cluster.Get(copied).Has(uid, first)
}
