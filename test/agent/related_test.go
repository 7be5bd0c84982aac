package agent

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	passwordUp = "{identifier: password, origin: service, kind: Secret, object: {reference: {path: spec.secretName}}}"
	configDown = "{identifier: config, origin: kcp, version: v1, resource: configmaps, object: {reference: {path: spec.configs}}}"
	password   = ".data.password"
)

func testRelatedFromService(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases, "related: ["+passwordUp+"]")
	n := s.newTenant()
	original, _ := n.create("a", "secretName: first")
	inCluster := n.inCluster("secrets")
	s.cluster.Post(inCluster, secret("first", "AAAA")).OK()
	n.Await(secrets+"/first", password, "AAAA")

	s.cluster.Patch(inCluster+"/first", "{data: {password: BBBB}}").OK()
	n.Await(secrets+"/first", password, "BBBB")
	n.Patch(secrets+"/first", "{data: {password: CCCC}}").OK()
	n.Await(secrets+"/first", password, "BBBB")
	n.Delete(secrets + "/first").OK()
	n.Await(secrets+"/first", password, "BBBB")

	// A Secret of the tenant's own is neither overwritten nor deleted.
	n.Post(secrets, secret("own", "DDDD")).OK()
	s.cluster.Post(inCluster, secret("own", "EEEE")).OK()
	n.Post(databases, database("b", "secretName: own")).OK()
	n.awaitWarning("b", "NameTaken", "Secret default/own")
	n.remove(databases + "/b")
	n.Get(secrets+"/own").Has(password, "DDDD")

	// A copy goes when it is no longer named, when its source goes, and with its primary object.
	s.cluster.Post(inCluster, secret("second", "FFFF")).OK()
	n.Patch(original, "{spec: {secretName: second}}").OK()
	n.Await(secrets+"/second", password, "FFFF")
	n.AwaitCode(secrets+"/first", http.StatusNotFound)
	s.cluster.Delete(inCluster + "/second").OK()
	n.AwaitCode(secrets+"/second", http.StatusNotFound)
	n.Patch(original, "{spec: {secretName: first}}").OK()
	n.Await(secrets+"/first", password, "BBBB")
	n.remove(original)
	n.Get(secrets + "/first").Want(http.StatusNotFound)

	// Without the claim, the status still comes, and the Secret follows once the claim is accepted.
	wary := s.newTenant()
	s.coppice.Run("", "claims", "reject", s.name, "secrets.core", "-w", wary.name)
	original, copied := wary.create("a", "secretName: first")
	s.cluster.Post(wary.inCluster("secrets"), secret("first", "GGGG")).OK()
	s.cluster.Patch(copied+"/status", "{status: {phase: Ready}}").OK()
	wary.awaitWarning("a", "ClaimNotAccepted", "secrets")
	wary.Await(original, ".status.phase", "Ready")
	s.coppice.Run("", "claims", "accept", s.name, "secrets.core", "-w", wary.name)
	wary.Await(secrets+"/first", password, "GGGG")
	s.coppice.Run("", "claims", "reject", s.name, "secrets.core", "-w", wary.name)
	wary.remove(original)
}

func testRelatedFromWorkspace(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases, "related: ["+configDown+
		", {identifier: login, origin: kcp, kind: Secret, object: {reference: {path: spec.secretName}}}]")
	n := s.newTenant()
	n.create("stays", "") // which keeps the namespace, so that the test sees what the agent deletes
	first, _ := n.create("first", "configs: [shared, single]")
	second, _ := n.create("second", "configs: [shared]")
	shared, single := n.inCluster("configmaps/shared"), n.inCluster("configmaps/single")
	for _, name := range []string{"shared", "single", "unnamed"} {
		n.Post(kit.ConfigMaps, "{metadata: {name: "+name+"}, data: {v: one}}").OK()
	}
	s.cluster.Await(single, ".data.v", "one")
	n.Patch(kit.ConfigMaps+"/shared", "{data: {v: two}}").Has(".metadata.finalizers", "")
	s.cluster.Await(shared, ".data.v", "two")
	s.cluster.Patch(shared, "{data: {v: drifted}}").OK()
	made := s.cluster.Await(shared, ".data.v", "two").Field(uid)
	s.cluster.Get(n.inCluster("configmaps/unnamed")).Want(http.StatusNotFound)

	// Under this naming, the same name from another namespace would land on the same copy.
	n.Post(kit.Namespaces, "{metadata: {name: other}}").OK()
	n.Post("/api/v1/namespaces/other/configmaps", "{metadata: {name: shared}, data: {v: other}}").OK()
	n.Post("/apis/example.io/v1/namespaces/other/databases", database("third", "configs: [shared]")).OK()
	n.awaitWarning("third", "NameTaken")
	n.remove("/apis/example.io/v1/namespaces/other/databases/third")

	n.settle(second)
	n.remove(first)
	s.cluster.Get(single).Want(http.StatusNotFound)
	n.Patch(kit.ConfigMaps+"/shared", "{data: {v: three}}").OK()
	s.cluster.Await(shared, ".data.v", "three").Has(uid, made)
	n.remove(second)
	s.cluster.Get(shared).Want(http.StatusNotFound)
	n.Get(kit.ConfigMaps+"/shared").Has(".metadata.finalizers", "")

	// A token Secret would have the cluster fill in a token of its own.
	n.Post(secrets, `{metadata: {name: token, annotations: {kubernetes.io/service-account.name: default}},
	  type: kubernetes.io/service-account-token}`).OK()
	n.create("fourth", "secretName: token")
	s.cluster.Await(n.inCluster("secrets/token"), ".type", "Opaque")
}

func testRelatedReach(t *testing.T, w *world) {
	s := w.newService(t)
	const anywhere = "version: v1, resource: configmaps, object: {reference: {path: spec.configs}, namespace: {template: {template: " +
		`'{{ if eq .Side "kcp" }}default{{ else }}{{ .Object.spec.place }}{{ end }}'}}}`
	common := s.name + "-common"
	s.publish(ofDatabases, "related: [{identifier: up, origin: service, "+anywhere+"}]")
	s.publish(ofBuckets, "related: [{identifier: down, origin: kcp, "+anywhere+"}]")
	s.publish(ofBackups, "naming: {namespace: "+common+"}", "related: ["+passwordUp+", "+configDown+
		", {identifier: ca, origin: service, kind: Secret, object: {template: {template: ca}}}]")
	victim, n := s.newTenant(), s.newTenant()
	victim.create("a", "")
	n.create("own", fmt.Sprintf("configs: [data], place: %q", n.id))
	for _, namespace := range []string{victim.id, n.id, s.name} {
		s.cluster.Post(kit.Namespaces+"/"+namespace+"/configmaps", fmt.Sprintf("{metadata: {name: data}, data: {of: %q}}", namespace)).OK()
	}
	n.Await(kit.ConfigMaps+"/data", ".data.of", n.id)
	for _, place := range []string{victim.id, s.name} {
		n.Patch(databases+"/own", fmt.Sprintf("{spec: {place: %q}}", place)).OK()
		n.settle(databases + "/own")
		n.Get(kit.ConfigMaps + "/data").Want(http.StatusNotFound)
	}

	n.Post(kit.ConfigMaps, kit.ConfigMap("name: planted")).OK()
	n.Post(buckets, object("Bucket", "name: b", fmt.Sprintf("configs: [planted], place: %q", victim.id))).OK()
	n.awaitWarning("b", "NameTaken")
	s.cluster.Get(victim.inCluster("configmaps/planted")).Want(http.StatusNotFound)
	// A namespace that is made for a related object alone goes with it.
	n.Patch(buckets+"/b", "{spec: {place: "+s.name+"-extra}}").OK()
	s.cluster.AwaitCode(kit.Namespaces+"/"+s.name+"-extra/configmaps/planted", http.StatusOK)
	n.remove(buckets + "/b")
	s.awaitNamespaceDeleted(s.name + "-extra")

	// Where tenants share a namespace, each gets what is its own, and what the rule names outright.
	const backups = "/apis/example.io/v1/namespaces/default/backups"
	theirs, inCommon := victim.id+"-password", kit.Namespaces+"/"+common+"/secrets"
	victim.Post(backups, object("Backup", "name: same", "secretName: "+theirs)).OK()
	n.Post(backups, object("Backup", "name: same", "configs: [planted], secretName: "+theirs)).OK()
	victim.copyOf(backups + "/same")
	s.cluster.Post(inCommon, secret(theirs, "AAAA")).OK()
	s.cluster.Post(inCommon, secret("ca", "BBBB")).OK()
	victim.Await(secrets+"/"+theirs, password, "AAAA")
	n.Await(secrets+"/ca", password, "BBBB")
	n.awaitWarning("same", "must start its name with "+n.id)
	n.settle(backups + "/same")
	n.Get(secrets + "/" + theirs).Want(http.StatusNotFound)
	n.remove(backups + "/same")
	victim.remove(backups + "/same")
	s.cluster.Get(kit.Namespaces+"/"+common).Has(".status.phase", "Active")
}

func testRelatedSelectors(t *testing.T, w *world) {
	s := w.newService(t)
	snapshotsResource := s.publish(ofBackups, "synchronization: {enabled: false}", "projection: {kind: Snapshot}")
	s.publish(ofDatabases, "naming: {strategy: PerNamespace}", `related: [
	  {identifier: backups, origin: service, group: example.io, version: v1, resource: backups, projection: {resource: snapshots},
	   syncStatus: true, watch: {byOwner: {}}, mutation: {spec: [{delete: {path: spec.node}}]},
	   object: {selector: {matchLabels: {of: "{{ .LocalObject.metadata.name }}"}, rewrite: {template: {template: "copy-{{ .Value }}"}}}}},
	  {identifier: kept, origin: service, kind: Secret, cleanupPolicy: Orphan,
	   object: {template: {template: "{{ .Object.metadata.name }}"}}}]`)
	n := s.newTenant()
	original, copied := n.create("orders", "")
	namespace := s.cluster.Get(copied).Has(".metadata.name", "orders").Field(".metadata.namespace")
	backups, snapshots := "/apis/example.io/v1/namespaces/"+namespace+"/backups", "/apis/example.io/v1/namespaces/default/snapshots"
	s.cluster.Post(backups, object("Backup", "name: others, labels: {of: other}", "")).OK()
	s.cluster.Post(backups, object("Backup", "name: monday, labels: {of: orders}", "size: 3, node: seven")).OK()
	s.cluster.Patch(backups+"/monday/status", "{status: {phase: Done}}").OK()
	n.Await(snapshots+"/copy-monday", ".status.phase", "Done").Has(".spec.size", "3").Has(".spec.node", "").Has(".metadata.finalizers", "")

	// Even if its kind is synced too, a related copy is not sent back.
	s.cluster.Patch(snapshotsResource, "{spec: {synchronization: null}}").OK()
	n.Post(snapshots, object("Snapshot", "name: own", "")).OK()
	n.copyIn("/apis/example.io/v1", "backups", snapshots+"/own")
	n.remove(snapshots + "/own")
	n.Get(snapshots).Has(kit.Names, "copy-monday").Has(".items[0].metadata.finalizers", "")
	s.cluster.Patch(backups+"/monday", "{metadata: {labels: {of: other}}}").OK()
	n.AwaitCode(snapshots+"/copy-monday", http.StatusNotFound)

	s.cluster.Post(kit.Namespaces+"/"+namespace+"/secrets", secret("orders", "AAAA")).OK()
	n.Await(secrets+"/orders", password, "AAAA")
	n.remove(original)
	n.Get(secrets+"/orders").Has(password, "AAAA").Has(kit.Label(v1alpha1.AgentLabel), s.agentName())
	s.awaitNamespaceDeleted(namespace)
}

func testTwoAgents(t *testing.T, w *world) {
	first, second := w.newService(t), w.newService(t)
	first.publish(ofDatabases, "related: ["+configDown+"]")
	second.publish(ofBackups, "related: ["+configDown+"]")
	n := first.newTenant()
	same := second.bind(n)
	const backup = "/apis/example.io/v1/namespaces/default/backups/a"
	n.Post(kit.ConfigMaps, "{metadata: {name: shared}, data: {v: one}}").OK()
	original, _ := n.create("a", "configs: [shared]")
	n.Create(object("Backup", "name: a", "configs: [shared]")).OK()
	n.settle(original)
	same.settle(backup)
	shared := n.inCluster("configmaps/shared")
	made := first.cluster.Get(shared).Has(".data.v", "one").Field(uid)

	n.remove(original)
	first.cluster.Get(kit.Namespaces+"/"+n.id).Has(".status.phase", "Active")
	n.Patch(kit.ConfigMaps+"/shared", "{data: {v: two}}").OK()
	first.cluster.Await(shared, ".data.v", "two").Has(uid, made)
	n.remove(backup)
	first.cluster.Get(shared).Want(http.StatusNotFound)
	first.awaitNamespaceDeleted(n.id)
}
