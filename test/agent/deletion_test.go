package agent

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func testContainers(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases, "enableWorkspacePaths: true", "related: ["+passwordUp+", "+configDown+"]")
	for container, remove := range map[string]func(*tenant){
		"namespace": func(n *tenant) { n.remove(kit.Namespaces + "/shop") },
		"binding": func(n *tenant) {
			n.remove(kit.Bindings + "/" + s.name)
			n.Get(kit.Namespaces + "/shop/secrets/login").Want(http.StatusNotFound)
		},
		"workspace": func(n *tenant) {
			s.root.Delete(kit.Workspaces + "/" + n.name).OK()
			s.root.AwaitCode(kit.Workspaces+"/"+n.name, http.StatusNotFound)
		},
	} {
		t.Log("deleting the", container)
		n := s.newTenant()
		n.Post(kit.Namespaces, "{metadata: {name: shop}}").OK()
		n.Post(kit.Namespaces+"/shop/configmaps", kit.ConfigMap("name: settings")).OK()
		n.Create(object("Database", "name: a, namespace: shop", "secretName: login, configs: [settings]")).OK()
		copied := n.copyOf("/apis/example.io/v1/namespaces/shop/databases/a")
		s.cluster.Post(n.inCluster("secrets"), secret("login", "AAAA")).OK()
		n.Await(kit.Namespaces+"/shop/secrets/login", password, "AAAA")
		s.cluster.AwaitCode(n.inCluster("configmaps/settings"), http.StatusOK)

		remove(n)
		s.cluster.Get(copied).Want(http.StatusNotFound)
		s.cluster.Get(n.inCluster("configmaps/settings")).Want(http.StatusNotFound)
		s.awaitNamespaceDeleted(n.id)
	}
}

func testFinalizers(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases, "related: ["+configDown+"]")
	n, cluster := s.newTenant(), s.cluster
	stays, _ := n.create("stays", "")

	// While the operator cleans up, it keeps its ConfigMap, and the tenant sees how far it is.
	n.Post(kit.ConfigMaps, kit.ConfigMap("name: settings")).OK()
	original, copied := n.create("slow", "configs: [settings]")
	n.settle(original)
	cluster.Patch(copied, "{metadata: {finalizers: [example.io/operator]}}").OK()
	n.Delete(original).OK()
	cluster.Await(copied, ".metadata.deletionGracePeriodSeconds", "0")
	cluster.Patch(copied+"/status", "{status: {phase: SavingData}}").OK()
	n.Await(original, ".status.phase", "SavingData")
	cluster.Get(n.inCluster("configmaps/settings")).OK()
	cluster.Patch(copied, "{metadata: {finalizers: null}}").OK()
	n.AwaitCode(original, http.StatusNotFound)

	original, copied = n.create("held", "")
	n.Patch(original, "{metadata: {annotations: {"+v1alpha1.HoldPrefix+"backup: running}}}").OK()
	n.Delete(original).OK()
	cluster.Patch(copied+"/status", "{status: {phase: StillHere}}").OK()
	n.Await(original, ".status.phase", "StillHere")
	cluster.Get(copied).Has(".metadata.deletionTimestamp", "")
	// Taking the finalizer off by force leaves no copy behind either.
	n.Patch(original, "{metadata: {finalizers: null}}").OK()
	cluster.AwaitCode(copied, http.StatusNotFound)

	n.Patch(stays, "{metadata: {annotations: {"+v1alpha1.PropagationAnnotation+": orfan}}}").OK()
	owner := cluster.Get(n.copyOf(stays))
	cluster.Post(n.inCluster("configmaps"), kit.ConfigMap("name: dependent, ownerReferences: [{apiVersion: example.io/v1, kind: Database, "+
		"name: '"+owner.Field(".metadata.name")+"', uid: "+owner.Field(uid)+"}]")).OK()
	n.Delete(stays).OK()
	n.awaitWarning("stays", "InvalidAnnotation", "orfan")
	n.Patch(stays, "{metadata: {annotations: {"+v1alpha1.PropagationAnnotation+": orphan}}}").OK()
	n.AwaitCode(stays, http.StatusNotFound)
	cluster.Get(n.inCluster("configmaps/dependent")).Has(".metadata.ownerReferences", "")
	cluster.Get(kit.Namespaces+"/"+n.id).Has(".status.phase", "Active")
}

func testFilters(t *testing.T, w *world) {
	s := w.newService(t)
	s.publish(ofDatabases, "naming: {strategy: PerNamespace}", `filter: {namespace: {matchLabels: {stage: live}},
	  resource: {matchExpressions: [{key: draft, operator: DoesNotExist}]}}`)
	n := s.newTenant()
	stage := func(value string) {
		n.Patch(kit.Namespaces+"/default", "{metadata: {labels: {stage: "+value+"}}}").OK()
	}
	n.Post(databases, database("early", "")).OK()
	n.Post(databases, object("Database", "name: draft, labels: {draft: yes-indeed}", "")).OK()
	stage("live")
	early := n.copyOf(databases + "/early")
	original, copied := n.create("a", "")
	n.Get(databases+"/draft").Has(".metadata.finalizers", "")
	n.copies("/apis/example.io/v1/databases").Has(kit.Names, "a early")

	s.cluster.Patch(copied+"/status", "{status: {phase: Ready}}").OK()
	n.Await(original, ".status.phase", "Ready")
	n.Patch(original, "{metadata: {labels: {draft: again}}}").OK()
	n.Await(original, ".metadata.finalizers", "").Has(".status", "")
	s.cluster.Get(copied).Want(http.StatusNotFound)

	// A namespace that cannot be read has not left the filter.
	s.coppice.Run("", "claims", "reject", s.name, "namespaces.core", "-w", n.name)
	n.awaitWarning("early", "ClaimNotAccepted")
	s.cluster.Get(early).Has(".metadata.deletionTimestamp", "")
	s.coppice.Run("", "claims", "accept", s.name, "namespaces.core", "-w", n.name)
	stage("retired")
	s.cluster.AwaitCode(early, http.StatusNotFound)
}

func testDoubt(t *testing.T, w *world) {
	server := kit.StartRoot(t)
	s := w.newServiceOn(t, server)
	resource := s.publish(ofDatabases, "related: ["+passwordUp+"]")
	n := s.newTenant()
	older, olderCopy := n.create("older", "size: 1")
	backup := filepath.Join(t.TempDir(), "backup")
	s.coppice.Run("", "backup", "-o", backup, "--context", "shard-base")
	_, newerCopy := n.create("newer", "size: 2")
	late := s.newTenant()
	_, lateCopy := late.create("a", "size: 3")
	made := map[string]string{}
	for _, copied := range []string{olderCopy, newerCopy, lateCopy} {
		made[copied] = s.cluster.Get(copied).Field(uid)
	}
	wantAll := func() {
		t.Helper()
		for copied, want := range made {
			s.cluster.Get(copied).Has(uid, want).Has(".metadata.deletionTimestamp", "")
		}
	}
	command := func(args ...string) (string, error) {
		return s.coppice.Try("", append(append([]string{"agent"}, args...), s.flags...)...)
	}

	t.Log("an outage, through which the agent starts with nothing in its memory")
	server.Kill()
	s.await(resource, v1alpha1.Ready, "False", server.URL)
	s.agent.Kill()
	s.agent.Restart()
	if output, err := command("prune"); err == nil {
		t.Fatalf("pruning during an outage succeeds: %s", output)
	}
	server.Restart()
	s.await(resource, v1alpha1.Ready, "True")
	n.settle(older)
	wantAll()

	t.Log("the loss of its rights")
	const role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/coppice-agent-cluster"
	rules := s.provider.Get(role).Field(".rules")
	s.provider.Patch(role, "{rules: "+strings.Replace(rules, "apiexports/content", "apiexports/nothing", 1)+"}").OK()
	s.await(resource, v1alpha1.Syncing, "False", "forbidden")
	s.provider.Patch(role, "{rules: "+rules+"}").OK()
	s.await(resource, v1alpha1.Ready, "True")
	n.settle(older)
	wantAll()
	s.cluster.Get(resource).Has(".status.orphans", "0")

	t.Log("a restore from a backup")
	server.Kill()
	kit.Must(t, os.RemoveAll(server.Directory))
	s.coppice.Run("", "restore", backup, "--root-directory", server.Directory)
	server.Restart()
	s.cluster.Await(resource, ".status.orphans", "2")
	n.Post(databases, database("newer", "size: 9")).OK()
	n.awaitWarning("newer", "NameTaken", "earlier object")
	n.settle(older)
	wantAll()
	s.cluster.Get(newerCopy).Has(".spec.size", "2")

	listed, err := command("orphans")
	kit.Must(t, err)
	kit.Contains(t, listed, "default/newer", late.id)
	wantAll()
	pruned, err := command("prune")
	kit.Must(t, err)
	kit.Contains(t, pruned, "Database "+late.id+"/", "deleted")
	s.cluster.Get(lateCopy).Want(http.StatusNotFound)
	s.awaitNamespaceDeleted(late.id)
	s.cluster.Await(newerCopy, ".spec.size", "9")
	s.cluster.Get(olderCopy).Has(uid, made[olderCopy])
	s.cluster.Await(resource, ".status.orphans", "0")
}
