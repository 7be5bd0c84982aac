package agent

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func testOwnership(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases) // which is ready although nobody has bound the export
	n, cluster := s.newTenant(), s.cluster
	long := strings.Repeat("a-long-name.", 20) + "x"
	n.Post(databases, object("Database", "name: "+long+", labels: {team: a}, finalizers: [example.io/theirs]", "size: 1, tier: gold")).OK()
	original := databases + "/" + long
	copied := n.copyOf(original)
	cluster.Get(copied).Has(".metadata.namespace", n.id).Has(".spec.tier", "gold").Has(kit.Label("team"), "a").
		Has(kit.Annotation(v1alpha1.NameAnnotation), long).Has(kit.Annotation("kcp.io/cluster"), "").Has(".metadata.finalizers", "")

	// What the cluster adds stays, and what it changes or removes comes back.
	cluster.Patch(copied, "{metadata: {labels: {team: null, "+v1alpha1.AgentLabel+": null}}, spec: {node: seven, size: 9}}").OK()
	cluster.Await(copied, ".spec.size", "1").Has(".spec.node", "seven").Has(kit.Label("team"), "a")
	n.Patch(original, "{metadata: {labels: {team: null}}, spec: {size: 2, tier: null}}").Has(".metadata.generation", "2")
	generation := cluster.Await(copied, ".spec.size", "2").Has(".spec.tier", "").Has(".spec.node", "seven").Has(kit.Label("team"), "").
		Field(".metadata.generation")
	if generation == "2" {
		t.Fatal("the two generations are equal, so nothing below would test their translation")
	}

	observe := func(phase, generation string) {
		cluster.Patch(copied+"/status", fmt.Sprintf(
			"{status: {phase: %s, observedGeneration: %s, conditions: [{type: Ready, observedGeneration: %[2]s}]}}",
			phase, generation)).OK()
	}
	observe("Ready", generation)
	n.Await(original, ".status.phase", "Ready").Has(".status.observedGeneration",
		"2").Has(kit.Condition("Ready", "observedGeneration"), "2").
		Has(".spec.node", "")
	n.Patch(original, "{spec: {size: 3}}").OK()
	next := cluster.Await(copied, ".spec.size", "3").Field(".metadata.generation")
	observe("Behind", generation)
	n.Await(original, ".status.phase", "Behind").Has(".status.observedGeneration", "2")
	observe("Grown", next)
	n.Await(original, ".status.phase", "Grown").Has(".status.observedGeneration", "3")
	n.Patch(original+"/status", "{status: {phase: Forged, extra: field}}").OK()
	n.Await(original, ".status.phase", "Grown").Has(".status.extra", "")

	cluster.Delete(copied).OK()
	cluster.Await(copied, ".spec.size", "3")

	// The copy does not wait for other finalizers, which might be waiting for it.
	n.Delete(original).OK()
	n.Await(original, ".metadata.finalizers[*]", "example.io/theirs")
	cluster.Get(copied).Want(http.StatusNotFound)
	s.awaitNamespaceDeleted(n.id)
	// A new object waits for the old namespace to go.
	n.create("next", "")
}

func testMutations(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases, "enableWorkspacePaths: true",
		"projection: {group: shop.io, kind: Store, scope: Cluster, versions: {v1: v2}}",
		`naming: {namespace: "ws-{{ .ClusterName }}", name: '{{ .ClusterPath | replace ":" "-" }}-{{ .Object.metadata.name }}'}`,
		`mutation: {
		  spec: [{delete: {path: spec.node}}, {regex: {path: spec.tier, pattern: "^(.*)$", replacement: "tier-$1"}},
		    {cel: {path: spec.size, expression: "value * 2"}}, {template: {path: metadata.namespace, template: kube-system}}],
		  status: [{delete: {path: status.host}}, {template: {path: status.phase, template: "{{ .Value.String | upper }}"}}]}`)
	n := s.newTenant()
	const stores = "/apis/shop.io/v2/stores"
	n.Post(stores, "{apiVersion: shop.io/v2, kind: Store, metadata: {name: a}, spec: {size: 4, tier: gold, node: mine}}").OK()
	copied := "/apis/example.io/v1/namespaces/ws-" + n.id + "/databases/root-" + n.name + "-a"
	s.cluster.Await(copied, ".spec.size", "8").Has(".spec.tier", "tier-gold").Has(".spec.node", "").
		Has(kit.Annotation(v1alpha1.PathAnnotation), "root:"+n.name)
	s.cluster.Patch(copied+"/status", "{status: {phase: ready, host: internal}}").OK()
	n.Await(stores+"/a", ".status.phase", "READY").Has(".status.host", "")

	n.Post(stores, "{apiVersion: shop.io/v2, kind: Store, metadata: {name: sizeless}, spec: {}}").OK()
	n.awaitWarning("sizeless", "RuleFailed", "spec.mutation.spec[2]")
	n.remove(stores + "/sizeless")
}

func testIsolation(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases)
	s.publish(ofBuckets)
	s.publish(ofBackups, `naming: {namespace: "{{ .Object.spec.place }}"}`)
	first, second := s.newTenant(), s.newTenant()
	for i, n := range []*tenant{first, second} {
		n.Post(databases, database("same", fmt.Sprint("size: ", i))).OK()
		n.Post(buckets, object("Bucket", "name: same", fmt.Sprint("size: ", i))).OK()
	}
	for i, n := range []*tenant{first, second} {
		s.cluster.Get(n.copyOf(databases+"/same")).Has(".spec.size", strconv.Itoa(i))
		s.cluster.Get(n.copyOf(buckets+"/same")).Has(".spec.size", strconv.Itoa(i))
	}

	// The agent's keys on an original do not reach the copy.
	victim := s.cluster.Get(first.copyOf(databases + "/same"))
	second.Post(databases, object("Database", fmt.Sprintf("name: forger, labels: {%s: %q}, annotations: {%s: %q}",
		v1alpha1.ClusterLabel, first.id, v1alpha1.OwnerAnnotation, victim.Field(kit.Annotation(v1alpha1.OwnerAnnotation))), "")).OK()
	s.cluster.Get(second.copyOf(databases+"/forger")).Has(".metadata.namespace", second.id)

	const backups = "/apis/example.io/v1/namespaces/default/backups"
	for name, place := range map[string]string{"system": "kube-system", "neighbour": first.id} {
		second.Post(backups, object("Backup", "name: "+name, fmt.Sprintf("place: %q", place))).OK()
		second.awaitWarning(name, "NameTaken", place)
	}
	second.Post(backups, object("Backup", "name: dots", `place: "../kube-system"`)).OK()
	second.awaitWarning("dots", "RuleFailed", "cannot be a namespace")
	second.copies("/apis/example.io/v1/backups").Has(kit.Names, "")

	second.remove(backups + "/neighbour")
	second.remove(buckets + "/same")
	s.cluster.Get(first.copyOf(buckets+"/same")).Has(".spec.size", "0")
	s.cluster.Get(kit.Namespaces+"/"+first.id).Has(".status.phase", "Active")
}

func testNoAdoption(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases, `naming: {name: "{{ .Object.metadata.name }}"}`)
	n := s.newTenant()
	original, copied := n.create("mine", "size: 1")
	inCluster := strings.TrimSuffix(copied, "/mine")
	foreign := s.cluster.Post(inCluster, database("theirs", "size: 7")).OK()
	// A duplicate has all the labels and annotations of the copy.
	s.cluster.Post(inCluster, strings.NewReplacer(`"name":"mine"`, `"name":"duplicate"`, `"resourceVersion"`, `"ignored"`).
		Replace(string(s.cluster.Get(copied).Body))).OK()

	n.Post(databases, database("theirs", "size: 2")).OK()
	n.awaitWarning("theirs", "NameTaken")
	n.remove(databases + "/theirs")
	n.remove(original)
	s.cluster.Get(copied).Want(http.StatusNotFound)
	s.cluster.Get(inCluster+"/theirs").Has(".metadata.resourceVersion", foreign.Field(".metadata.resourceVersion"))
	s.cluster.Get(inCluster + "/duplicate").OK()
	s.cluster.Get(kit.Namespaces+"/"+n.id).Has(".status.phase", "Active")

	// The agent creates by an apply that no existing object can satisfy. This holds both servers to that.
	for _, side := range []*kit.Client{s.cluster, n.Client} {
		path, body := kit.ConfigMaps+"/"+s.name+"?fieldManager=test&force=true", kit.ConfigMap(`name: `+s.name+`, resourceVersion: "1"`)
		side.Do(http.MethodPatch, path, "application/apply-patch+yaml", body).Want(http.StatusCreated)
		side.Do(http.MethodPatch, path, "application/apply-patch+yaml", body).Want(http.StatusConflict)
	}
}

func testRefusals(t *testing.T, w *world) {
	s := w.newService(t)
	resource := s.publish(ofDatabases, `mutation: {spec: [{cel: {path: spec.size, expression: "value * 10"}}]}`)
	n := s.newTenant()
	original, copied := n.create("first", "size: 1")

	n.Patch(original, "{spec: {size: 500}}").OK()
	n.awaitWarning("first", "Refused", "spec.size", "less than or equal to 1000")
	s.await(resource, v1alpha1.ObjectsSynced, "False", n.id+"|default/first")
	s.await(resource, v1alpha1.Ready, "True")
	// The status still comes back, and says that it is not about the refused generation.
	s.cluster.Patch(copied+"/status", "{status: {phase: Ready, observedGeneration: 1}}").OK()
	n.Await(original, ".status.phase", "Ready").Has(".status.observedGeneration", "1").Has(".metadata.generation", "2")
	n.Patch(original, "{spec: {size: 5}}").OK()
	s.cluster.Await(copied, ".spec.size", "50")

	quota := n.inCluster("resourcequotas")
	s.cluster.Post(quota, `{metadata: {name: few}, spec: {hard: {count/databases.example.io: "1"}}}`).OK()
	s.cluster.Await(quota+"/few", `.status.used.count/databases\.example\.io`, "1")
	n.Post(databases, database("second", "size: 1")).OK()
	n.awaitWarning("second", "exceeded quota: few")
	s.cluster.Delete(quota + "/few").OK()
	n.copyOf(databases + "/second")

	const admission = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
	s.cluster.Post(admission+"ies", fmt.Sprintf(`{metadata: {name: %s}, spec: {
	  matchConstraints: {resourceRules: [{apiGroups: [example.io], apiVersions: [v1], resources: [databases], operations: ["*"]}]},
	  matchConditions: [{name: mine, expression: "request.namespace == '%s'"}],
	  validations: [{expression: "object.spec.?tier.orValue('') != 'gold'", message: gold is sold out}]}}`, s.name, n.id)).OK()
	s.cluster.Post(admission+"ybindings",
		fmt.Sprintf("{metadata: {name: %s}, spec: {policyName: %[1]s, validationActions: [Deny]}}", s.name)).OK()
	kit.Eventually(t, func() error {
		if answer := s.cluster.Patch(copied+"?dryRun=All", "{spec: {tier: gold}}"); answer.Code == http.StatusOK {
			return fmt.Errorf("the policy is not in force: %s", answer)
		}
		return nil
	})
	n.Patch(original, "{spec: {tier: gold}}").OK()
	n.awaitWarning("first", "gold is sold out")
	n.Patch(original, "{spec: {tier: null}}").OK()
	s.await(resource, v1alpha1.ObjectsSynced, "True")
}

func testFlood(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases, `mutation: {spec: [{cel: {path: spec.size, expression: "value * 10"}}]}`)
	loud, quiet := s.newTenant(), s.newTenant()
	s.agent.Kill()
	const flood = 120
	for i := range flood {
		loud.Post(databases, database(fmt.Sprint("good", i), "size: 1")).OK()
		if i%10 == 0 {
			loud.Post(databases, database(fmt.Sprint("broken", i), "size: 999")).OK()
		}
	}
	quiet.Post(databases, database("a", "size: 1")).OK()
	s.agent.Restart()

	// Versions of one resource give the order of the writes.
	written := func(version string) int {
		number, err := strconv.Atoi(version)
		kit.Must(t, err)
		return number
	}
	turn := written(s.cluster.Get(quiet.copyOf(databases + "/a")).Field(".metadata.resourceVersion"))
	earlier := 0
	for version := range strings.FieldsSeq(loud.copies("/apis/example.io/v1/databases").Field(".items[*].metadata.resourceVersion")) {
		if written(version) < turn {
			earlier++
		}
	}
	if earlier > flood/4 {
		t.Errorf("%d of a neighbour's %d objects were synced before the tenant's only one", earlier, flood)
	}
}
