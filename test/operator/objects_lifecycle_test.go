package operator

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// testRightsAlone checks that beside kcp-operator the chart brings one CRD, and no right to run anything.
func testRightsAlone(t *testing.T, w world) {
	host := kit.NewClient(t, w.config)
	host.Get(kit.CRDs).Has(kit.Names, "workspaceobjects.operator.kcp.io")
	operator := host.With("Impersonate-User", "system:serviceaccount:"+operatorNamespace+":coppice-operator")
	operator.Get("/apis/operator.kcp.io/v1alpha1/workspaceobjects").OK()
	operator.Post("/api/v1/namespaces/default/secrets", "{metadata: {name: a}}").Want(http.StatusForbidden)
	operator.Get("/apis/apps/v1/deployments").Want(http.StatusForbidden)
}

// testQuiet lets the periodic check pass several times, before and after a restart.
func testQuiet(t *testing.T, w world) {
	s := w.newSite(t)
	s.keep("settings", "", settings("a", "a: b"))
	s.keep("workspace", "", kit.Workspace("a", ""))
	s.keep("namespace", "", `{apiVersion: v1, kind: Namespace, metadata: {name: a}}`)
	s.keep("secret", "", `{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: default}, stringData: {a: b}}`)
	s.keep("crd", "", kit.CRD("Thing", "Cluster", ""))
	s.keep("observer", "[]", settings("a", "a: differs"))
	s.kubectl("", "wait", "workspaceobjects", "--all", "--for=condition=Ready", "--timeout=1m")

	checks := func(count int) {
		isCheck := func(request string) bool { return strings.HasSuffix(request, "/secrets/a") }
		want := len(s.seen(isCheck)) + count
		kit.Eventually(t, func() error {
			if got := len(s.seen(isCheck)); got < want {
				return fmt.Errorf("%d of %d checks", got, want)
			}
			return nil
		})
	}
	checks(2)
	versions := s.Get(s.url("workspaceobjects")).Field(".items[*].metadata.resourceVersion")
	writes, before := len(s.seen(isWrite)), len(s.seen(isAny))
	checks(2)
	for _, request := range s.seen(isAny)[before:] {
		if !strings.HasSuffix(request, "/a") && !strings.HasSuffix(request, "/things.example.io") {
			t.Errorf("a check takes more than a read of its target: %s", request)
		}
	}
	w.killOperator(t)
	checks(3)
	s.Get(s.url("workspaceobjects")).Has(".items[*].metadata.resourceVersion", versions)
	if more := s.seen(isWrite)[writes:]; len(more) > 0 {
		t.Errorf("with nothing changed, the operator sent %q", more)
	}
	// The new process's only writes to the host are for its Lease, which it creates with an event and then updates.
	if reads, patches := w.metric(t, `rest_client_requests_total.*method="GET"`), w.metric(t,
		`rest_client_requests_total.*method="(?:PATCH|DELETE)"`); reads == 0 || patches > 0 {
		t.Errorf("with nothing changed, the operator sent %v patches or deletes beside %v reads", patches, reads)
	}
	s.Delete(s.url("workspaceobjects")).OK()
	s.Await(s.url("workspaceobjects"), kit.Names, "")
}

// testBackstop has credentials that can neither watch nor read the LogicalCluster.
func testBackstop(t *testing.T, w world) {
	s := w.newSite(t)
	s.inside.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: narrow}, rules: [
  {nonResourceURLs: [/], verbs: [access]}, {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}]}`).OK()
	s.inside.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: narrow},
  roleRef: {kind: ClusterRole, name: narrow}, subjects: [{kind: User, name: ann}]}`).OK()
	s.setSecret("access", "kubeconfig", kubeconfigText(t, w.server.UserConfig(t, "", "ann")))
	s.keep("a", "", settings("a", "a: wanted"))
	kit.Contains(t, message(s.await(object("a"), "Synced", "True"), "Synced"), "only by the periodic check")
	s.inside.Patch(kit.ConfigMaps+"/a", "{data: {a: drifted}}").OK()
	s.inside.Await(kit.ConfigMaps+"/a", ".data.a", "wanted")
	s.remove(object("a"))
	s.inside.Get(kit.ConfigMaps + "/a").Want(http.StatusNotFound)
}

// testCrash kills the operator after the server has done a write, and before the operator has heard so.
func testCrash(t *testing.T, w world) {
	s := w.newSite(t)
	crashAfter := func(method string, cause, meanwhile func()) {
		done, killed := make(chan struct{}), make(chan struct{})
		signal := sync.OnceFunc(func() { close(done) })
		s.set(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
			if req.Method != method {
				server.ServeHTTP(w, req)
				return
			}
			server.ServeHTTP(httptest.NewRecorder(), req)
			signal()
			<-killed
		})
		defer close(killed)
		cause()
		kit.Eventually(t, func() error {
			select {
			case <-done:
				return nil
			default:
				return fmt.Errorf("no %s yet", method)
			}
		})
		meanwhile()
		s.set(nil)
		w.killOperator(t)
	}
	// The next process knows of no UID, and must still delete what its predecessor made.
	crashAfter(http.MethodPatch, func() { s.keep("a", "", settings("a", "")) }, func() {
		s.inside.Get(kit.ConfigMaps + "/a").OK()
		s.Delete(s.url(object("a"))).Has(".status.target.uid", "")
	})
	s.AwaitCode(s.url(object("a")), http.StatusNotFound)
	s.inside.Get(kit.ConfigMaps + "/a").Want(http.StatusNotFound)

	// What someone has made since is not the target.
	s.keep("b", "", settings("b", ""))
	s.await(object("b"), "Ready", "True")
	crashAfter(http.MethodDelete, func() { s.Delete(s.url(object("b"))).OK() }, func() {
		s.inside.Post(kit.ConfigMaps, settings("b", "by: someone")).OK()
	})
	s.AwaitCode(s.url(object("b")), http.StatusNotFound)
	s.inside.Get(kit.ConfigMaps+"/b").Has(".data.by", "someone")
}

func testDeletion(t *testing.T, w world) {
	s := w.newSite(t)
	held := func(name string) {
		s.keep(name, "", settings(name, ""))
		s.await(object(name), "Ready", "True")
		s.inside.Patch(kit.ConfigMaps+"/"+name, "{metadata: {finalizers: [example.io/hold]}}").OK()
	}
	release := func(name string) { s.inside.Patch(kit.ConfigMaps+"/"+name, "{metadata: {finalizers: null}}").OK() }

	held("a")
	s.inside.Delete(kit.ConfigMaps + "/a").OK()
	s.await(object("a"), "Available", "False/TargetTerminating")
	release("a")
	s.await(object("a"), "Ready", "True")

	held("b")
	s.Delete(s.url(object("b"))).OK()
	s.await(object("b"), "Available", "False/TargetTerminating")
	release("b")
	s.AwaitCode(s.url(object("b")), http.StatusNotFound)

	// Neither a kind nor a workspace that has gone holds anything up, whether that was named by its path or by its id.
	child := s.workspace.Child(t)
	s.inside.Create(kit.CRD("Thing", "Cluster", "")).OK()
	s.keep("kind", "", `{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}}`)
	s.keepIn(child.Child(t).Path, "path", "", settings("a", "")).OK()
	s.keepIn(child.ID, "id", "", settings("a", "")).OK()
	s.kubectl("", "wait", "workspaceobjects", "--all", "--for=condition=Ready", "--timeout=1m")
	s.inside.Delete(kit.CRDs + "/things.example.io").OK()
	s.inside.Delete(kit.Workspaces).OK()
	for name, reason := range map[string]string{"kind": "WaitingForAPI", "path": "WaitingForWorkspace", "id": "WaitingForWorkspace"} {
		s.await(object(name), "Ready", "False/"+reason)
		s.remove(object(name))
	}

	// Nor do credentials that have gone, as they do with their namespace.
	s.Delete(s.url("secrets/access")).OK()
	s.remove(object("a"))
	s.awaitEvent("a", "TargetLeft")
	s.inside.Get(kit.ConfigMaps + "/a").OK()
}

// testDeletionInOutage checks that no failure is taken for the target's absence.
func testDeletionInOutage(t *testing.T, w world) {
	s := w.newSite(t)
	for _, code := range []int{http.StatusServiceUnavailable, http.StatusForbidden, http.StatusNotFound} {
		name := fmt.Sprint("c", code)
		s.keep(name, "", settings(name, ""))
		s.await(object(name), "Ready", "True")
		s.set(answer(code))
		s.Delete(s.url(object(name))).OK()
		s.await(object(name), "Available", "False/DeletionFailed")
		s.set(nil)
		s.AwaitCode(s.url(object(name)), http.StatusNotFound)
		s.inside.Get(kit.ConfigMaps + "/" + name).Want(http.StatusNotFound)
	}

	// A worker does not wait for a shard that is down, however often it is asked to.
	s.set(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		w.Header().Set("Retry-After", "1")
		answer(http.StatusServiceUnavailable)(w, req, server)
	})
	before := len(s.seen(isAny))
	s.keep("early", "", settings("early", ""))
	s.await(object("early"), "Available", "False/WorkspaceConnectionFailed")
	if requests := s.seen(isAny)[before:]; len(requests) >= 10 {
		t.Errorf("the outage was reported only after %q", requests)
	}
	s.set(nil)
	s.await(object("early"), "Ready", "True")

	s.keep("stuck", "", settings("stuck", ""))
	s.await(object("stuck"), "Ready", "True")
	s.set(answer(http.StatusServiceUnavailable))
	s.Delete(s.url(object("stuck"))).OK()
	s.await(object("stuck"), "Available", "False/DeletionFailed")
	s.edit("stuck", "managementPolicies: [Create, Update]").OK()
	s.AwaitCode(s.url(object("stuck")), http.StatusNotFound)
	s.inside.Get(kit.ConfigMaps + "/stuck").OK()
}

// testAdoption checks that a target which was found outlasts its WorkspaceObject, unless that says otherwise.
func testAdoption(t *testing.T, w world) {
	s := w.newSite(t)
	s.inside.Create(kit.Workspace("prod", "")).OK()
	s.keep("found", "", kit.Workspace("prod", ""))
	s.await(object("found"), "Ready", "True").Has(".status.target.created", "")
	s.remove(object("found"))
	s.inside.Get(kit.Workspaces+"/prod").Has(".metadata.deletionTimestamp", "")

	s.keep("adopted", "", kit.Workspace("prod", ""))
	s.edit("adopted", "adopt: true").OK()
	s.await(object("adopted"), "Ready", "True")
	s.remove(object("adopted"))
	s.inside.Get(kit.Workspaces + "/prod").Want(http.StatusNotFound)

	// Someone else is quicker, between the operator's read and its write.
	var first sync.Once
	s.set(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.Method == http.MethodPatch {
			first.Do(func() { s.inside.Post(kit.ConfigMaps, settings("raced", "by: someone")) })
		}
		server.ServeHTTP(w, req)
	})
	s.keep("raced", "", settings("raced", "a: b"))
	s.await(object("raced"), "Ready", "True").Has(".status.target.created", "")
	s.set(nil)
	s.remove(object("raced"))
	s.inside.Get(kit.ConfigMaps+"/raced").Has(".data.by", "someone")

	// A copy that replaces what it has created is not its own.
	s.keep("replaced", "[Create, Delete]", settings("replaced", ""))
	s.await(object("replaced"), "Ready", "True").Has(".status.target.created", "true")
	s.set(answer(http.StatusServiceUnavailable))
	creator := s.inside.Get(kit.ConfigMaps + "/replaced").Field(kit.Annotation("coppice.dev/created-by"))
	s.inside.Delete(kit.ConfigMaps + "/replaced").OK()
	copied := s.inside.Create(kit.ConfigMap("name: replaced, annotations: {coppice.dev/created-by: '" + creator + "'}")).OK()
	s.set(nil)
	s.Await(s.url(object("replaced")), ".status.target.uid", copied.Field(".metadata.uid"))
	s.remove(object("replaced"))
	s.inside.Get(kit.ConfigMaps + "/replaced").OK()
}
