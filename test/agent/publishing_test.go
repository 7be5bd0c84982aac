package agent

import (
	"net/http"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func testSeveralKinds(t *testing.T, w *world) {
	s := w.newService(t)
	export := kit.Exports + "/" + s.name
	s.provider.Create(kit.Example(t, "gadgets/schema.yaml")).OK()
	theirs := s.provider.Get(kit.Schemas).Field(kit.Names)
	s.provider.Patch(export, "{spec: {resources: [{group: example.io, name: gadgets, schema: "+theirs+"}]}}").OK()

	first := s.publish(ofDatabases)
	n := s.newTenant()
	original, copied := n.create("a", "size: 1")
	s.publish(ofBackups)
	const backups = "/apis/example.io/v1/namespaces/default/backups"
	n.AwaitCode(backups, http.StatusOK)
	n.Post(backups, object("Backup", "name: a", "")).OK()
	n.settle(backups + "/a")
	n.settle(original)

	twin := s.offer(ofDatabases)
	s.await(twin, v1alpha1.Ready, "False", "already publishes")
	s.cluster.Delete(twin).OK()

	// Without its PublishedResource a copy stays, with its namespace, and its original does not hang.
	s.cluster.Delete(first).OK()
	n.Await(original, ".metadata.finalizers", "")
	s.provider.Await(export, ".spec.resources[*].name", "gadgets backups").Has(".spec.resources[0].schema", theirs)
	n.remove(backups + "/a")
	made := s.cluster.Get(copied).OK().Field(uid)
	s.cluster.Get(kit.Namespaces+"/"+n.id).Has(".status.phase", "Active")

	s.publish(ofDatabases)
	n.settle(original)
	s.cluster.Get(copied).Has(uid, made)
}

func testChanges(t *testing.T, w *world) {
	s := w.newService(t)
	group := s.name + ".example.io"
	resource := s.offer("resource: {apiGroup: "+group+", kind: Queue}", `mutation: {spec: [{template: {path: spec.tier, template: old}}]}`)
	s.await(resource, v1alpha1.Ready, "False", "KindNotFound")
	s.cluster.Post(kit.CRDs, crd(group, "Queue", "Namespaced")).OK()
	s.await(resource, v1alpha1.Ready, "True")
	n := s.newTenant()
	queues := "/apis/" + group + "/v1/namespaces/default/queues"
	create := func(name string) string {
		n.Post(queues, "{apiVersion: "+group+"/v1, kind: Queue, metadata: {name: "+name+"}, spec: {size: 1}}").OK()
		return n.copyOf(queues + "/" + name)
	}
	copied := create("a")

	s.cluster.Patch(resource,
		`{spec: {naming: {name: "{{ .Objekt }}"}, mutation: {spec: [{cel: {path: spec.size, expression: "1 +"}}]}}}`).OK()
	s.await(resource, v1alpha1.Ready, "False", "InvalidRule", "spec.naming.name", "Objekt", "spec.mutation.spec[0].cel")
	s.cluster.Get(create("b")).Has(".spec.tier", "old")
	// After a restart no rules work, and a deletion still does not hang.
	doomed := create("doomed")
	s.agent.Kill()
	s.agent.Restart()
	s.await(resource, v1alpha1.Syncing, "False", "OnlyDeleting")
	n.remove(queues + "/doomed")
	s.cluster.Get(doomed).Want(http.StatusNotFound)
	s.cluster.Patch(resource, `{spec: {naming: null, mutation: {spec: [{delete: {path: spec.Node}}]}}}`).OK()
	s.await(resource, v1alpha1.Ready, "False", "InvalidRule", `no field "Node"`)

	// Old and new rules would take turns in changing the copy, if both ran.
	s.cluster.Patch(resource, `{spec: {naming: {name: "new-{{ .Object.metadata.name }}"},
	  mutation: {spec: [{template: {path: spec.tier, template: new}}]}}}`).OK()
	generation := s.cluster.Await(copied, ".spec.tier", "new").Field(".metadata.generation")
	n.settle(queues + "/a")
	s.cluster.Get(copied).Has(".metadata.generation", generation)
	s.cluster.Get(create("c")).Has(".metadata.name", "new-c")

	edit := func(patch string) {
		const properties = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/"
		s.cluster.Do(http.MethodPatch, kit.CRDs+"/queues."+group, "application/json-patch+json",
			strings.Replace(patch, "@", properties, 1)).OK()
	}
	schema := s.cluster.Get(resource).Field(".status.resourceSchemaName")
	edit("[{op: add, path: @colour, value: {type: string}}]")
	kit.Eventually(t, func() error { return differs(s.cluster.Get(resource).Field(".status.resourceSchemaName"), schema) })
	n.Patch(queues+"/a", "{spec: {colour: red}}").Has(".spec.colour", "red")
	s.cluster.Await(copied, ".spec.colour", "red")

	edit("[{op: remove, path: @node}]")
	s.await(resource, v1alpha1.Published, "False", "BreakingChange", "node")
	n.Patch(queues+"/b?dryRun=All", "{spec: {node: kept}}").Has(".spec.node", "kept")
	n.settle(queues + "/a")
}

func testBuiltIn(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish("resource: {apiGroup: apps, kind: Deployment}", "naming: {strategy: PerNamespace}")
	s.publish(`resource: {apiGroup: "", kind: Pod}`, "projection: {group: pods.example.io}")
	n := s.newTenant()
	kubectl := kit.NewCommand(t, "kubectl", coppicetest.Kubeconfig(t, n.Config))
	kubectl.Run(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web, ports: [{containerPort: 80}], resources: {limits: {cpu: 1000m}}}]}`, "apply", "-f", "-")
	const original = "/apis/apps/v1/namespaces/default/deployments/web"
	copied := n.copyOf(original)
	kubectl.Run("", "scale", "deployment/web", "--replicas", "2")
	n.Await(original, ".status.replicas", "2")
	n.Await(original, ".status.observedGeneration", "2")
	s.cluster.Patch(copied+"/scale", "{spec: {replicas: 5}}").OK()
	s.cluster.Await(copied, ".spec.replicas", "2").Has(".spec.strategy.type", "RollingUpdate")

	const pods = "/apis/pods.example.io/v1/namespaces/default/pods"
	pod := func(name, extra string) string {
		return "{apiVersion: pods.example.io/v1, kind: Pod, metadata: {name: " + name +
			"}, spec: {containers: [{name: a, image: a}]" + extra + "}}"
	}
	n.Post(pods, pod("plain", "")).OK()
	n.Await(pods+"/plain", ".status.phase", "Pending")
	n.Post(pods, pod("mighty", ", hostNetwork: true")).OK()
	n.awaitWarning("mighty", "PodSecurity", "hostNetwork")

	// Defaults, and the server's spelling of a quantity, are no drift.
	n.remove(pods + "/mighty")
	n.Await(original, ".status.replicas", "2")
	kit.Eventually(t, func() error {
		s.agent.Kill()
		s.agent.Restart()
		s.agent.AwaitIdle(2)
		return differs(s.agent.Writes() == 0, false) // the cluster's controllers may still be changing the status
	})
}

func testVersions(t *testing.T, w *world) {
	s := w.newService(t)
	group := s.name + ".example.io"
	version := func(name, storage string) string {
		return "{name: " + name + ", served: true, storage: " + storage + ", schema: {openAPIV3Schema: {type: object, description: " +
			strings.Repeat("large", 60_000) + ", x-kubernetes-preserve-unknown-fields: true}}}"
	}
	s.cluster.Post(kit.CRDs, "{metadata: {name: notes."+group+"}, spec: {group: "+group+
		", scope: Cluster, names: {kind: Note, plural: notes}, "+
		"versions: ["+version("v1beta1", "false")+", "+version("v1", "true")+"]}}").OK()
	s.publish("resource: {apiGroup: " + group + ", kind: Note}")
	n := s.newTenant()
	n.Post("/apis/"+group+"/v1beta1/notes", "{apiVersion: "+group+"/v1beta1, kind: Note, metadata: {name: a}, text: hello}").OK()
	original := "/apis/" + group + "/v1/notes/a"
	copied := n.copyOf(original)

	// Without a subresource, each write of the status starts a generation, on both sides.
	s.cluster.Patch(copied, "{status: {phase: Read, observedGeneration: 2}}").Has(".text", "hello").Has(".metadata.generation", "2")
	n.Await(original, ".status.phase", "Read")
	n.settle(original)
	n.Get(original).Has(".status.observedGeneration", "2").Has(".metadata.generation", "2")
}
