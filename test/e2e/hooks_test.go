package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const logicalClusters = "/apis/core.kcp.io/v1alpha1/logicalclusters"

// hookCase is one of the two kinds of hook, with the types a and b that have one each, and both, which extends them.
type hookCase struct {
	platform                   space
	hook, verb, service, phase string
}

func eachHook(t *testing.T, extraSpec string, test func(*testing.T, hookCase)) {
	t.Parallel()
	for _, c := range []hookCase{
		{hook: "initializer", verb: "initialize", service: "initializingworkspaces", phase: "Initializing"},
		{hook: "terminator", verb: "terminate", service: "terminatingworkspaces", phase: "Terminating"},
	} {
		t.Run(c.hook, func(t *testing.T) {
			t.Parallel()
			c.platform = newSpace(t)
			for _, name := range []string{"a", "b"} {
				c.platform.Create(workspaceType(name,
					extendsUniversal+", "+c.hook+": true, "+strings.ReplaceAll(extraSpec, "HOOK", c.hook))).OK()
				grant(c.platform.Client, "controller-"+name, onType(c.verb, name))
			}
			c.platform.Create(workspaceType("both", "extend: {with: [{name: a}, {name: b}]}")).OK()
			bindRole(c.platform.Client, "alice", "cluster-admin")
			test(t, c)
		})
	}
}

func (c hookCase) name(hook string) string { return c.platform.ID + ":" + hook }

// view returns a user's client for one hook's view of a cluster.
func (c hookCase) view(t *testing.T, who, hook, cluster string) *kit.Client {
	return user(t, "", who).At("/services/" + c.service + "/" + c.name(hook) + "/clusters/" + cluster)
}

// waiting has alice make a workspace that waits for the hooks of a type, and returns its id.
func (c hookCase) waiting(t *testing.T, name, kind string) string {
	alice := user(t, c.platform.Path, "alice")
	id := alice.Create(kit.Workspace(name, ofType(kind))).OK().Field(".spec.cluster")
	if c.hook == "terminator" {
		alice.Delete(kit.Workspaces + "/" + name).OK()
	}
	// The hooks have ids for names, but people are told paths.
	kit.Contains(t, alice.Get(kit.Workspaces+"/"+name).Has(phase, c.phase).Field(".status.conditions[*].message"),
		"still exist: ["+c.platform.Path+":")
	return id
}

func (c hookCase) leave(hooks ...string) string {
	for i := range hooks {
		hooks[i] = fmt.Sprintf("%q", c.name(hooks[i]))
	}
	return fmt.Sprintf("{status: {%ss: [%s]}}", c.hook, strings.Join(hooks, ","))
}

func TestInitializerSeesOnlyTheWorkspacesThatWaitForIt(t *testing.T) {
	eachHook(t, "", func(t *testing.T, c hookCase) {
		c.view(t, "controller-b", "a", "*").Get(logicalClusters).Want(http.StatusForbidden, c.verb)
		c.view(t, "controller-b", "a", "*").Get("/apis").Want(http.StatusForbidden)
		watch := c.view(t, "controller-a", "a", "*").Watch(logicalClusters + "?watch=1")
		others, ready := c.waiting(t, "others", "b"), c.platform.child(t).ID
		mine := c.waiting(t, "mine", "a")
		hash := fmt.Sprintf("%x", sha256.Sum224([]byte(c.name("a"))))
		watch.Want("ADDED", "cluster").Has(clusterOf, mine).Has(kit.Label((c.hook + ".internal.kcp.io/" + hash)[:63]), hash)
		c.view(t, "controller-a", "a", "*").Get(logicalClusters+"?limit=1").Has(".items[*]"+clusterOf,
			mine).Has(".metadata.remainingItemCount", "")
		c.view(t, "controller-a", "a", "*").Get("/api/v1/secrets").Want(http.StatusNotFound)
		c.view(t, "controller-a", "a", "*").With("Accept",
			"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").Get(kit.Workspaces).Want(http.StatusNotFound)

		for _, hidden := range []string{others, ready, "root", "zzzzzzzzzzzzzzzz", "root:missing"} {
			view := c.view(t, "controller-a", "a", hidden)
			view.Get(logicalClusters).Has(kit.Names, "")
			view.Get(kit.LogicalCluster).Want(http.StatusNotFound)
			view.Get(kit.LogicalCluster + "/status").Want(http.StatusNotFound)
			view.Patch(kit.LogicalCluster+"/status", c.leave()).Want(http.StatusNotFound)
			view.Get(kit.ConfigMaps).Want(http.StatusForbidden)
		}

		view := c.view(t, "controller-a", "a", mine)
		content := view.Watch("/api/v1/secrets?watch=1")
		view.Patch(kit.LogicalCluster+"/status", c.leave()).OK()
		for event := watch.Next(); event.Type != "DELETED"; event = watch.Next() {
			event.Has(clusterOf, mine)
		}
		content.Drain()
		view.Get(kit.LogicalCluster).Want(http.StatusNotFound)
		view.Get(kit.ConfigMaps).Want(http.StatusForbidden)
	})
}

func TestInitializerCanRemoveOnlyItself(t *testing.T) {
	eachHook(t, "", func(t *testing.T, c hookCase) {
		id, status := c.waiting(t, "w", "both"), kit.LogicalCluster+"/status"
		view := c.view(t, "controller-a", "a", id)
		only := fmt.Sprintf("only removing the %q %s is supported", c.name("a"), c.hook)
		list := c.hook + "s"
		for _, bad := range []string{
			c.leave(), c.leave("a"), c.leave("b", "c"), strings.Replace(c.leave("b"), "{status: {", "{status: {phase: Ready, ", 1),
		} {
			view.Patch(status, bad).Want(http.StatusUnprocessableEntity, only)
			view.Do(http.MethodPatch, status+"?fieldManager=a&force=true", "application/apply-patch+yaml",
				"{apiVersion: core.kcp.io/v1alpha1, kind: LogicalCluster, metadata: {name: cluster}, "+
					bad[1:]).Want(http.StatusUnprocessableEntity, only)
		}
		view.Do(http.MethodPatch, status, "application/json-patch+json",
			"[{op: remove, path: /status/"+list+"/1}]").Want(http.StatusUnprocessableEntity, only)
		current := string(view.Get(kit.LogicalCluster).Body)
		view.Put(status, strings.ReplaceAll(current, fmt.Sprintf(",%q", c.name("b")), "")).Want(http.StatusUnprocessableEntity, only)
		view.Patch(kit.LogicalCluster, release).Want(http.StatusMethodNotAllowed)
		view.Put(kit.LogicalCluster, current).Want(http.StatusMethodNotAllowed)
		view.Delete(kit.LogicalCluster).Want(http.StatusMethodNotAllowed)
		view.Delete(logicalClusters).Want(http.StatusMethodNotAllowed)

		view.Put(status, strings.ReplaceAll(current, fmt.Sprintf("%q,", c.name("a")), "")).Has(phase, c.phase)
		c.view(t, "controller-b", "b", id).Put(status, current).Want(http.StatusConflict)
		c.platform.Get(kit.Workspaces+"/w").Has(".status."+list+"[*]", c.name("b"))
		c.view(t, "controller-b", "b", c.platform.Path+":w").Do(http.MethodPatch, status,
			"application/json-patch+json", "[{op: remove, path: /status/"+list+"/0}]").OK()
		if c.hook == "initializer" {
			c.platform.Get(kit.Workspaces+"/w").Has(phase, "Ready").Has(kit.Condition("WorkspaceInitialized", "status"), "True")
		} else {
			c.platform.AwaitCode(kit.Workspaces+"/w", http.StatusNotFound)
		}
	})
}

func TestInitializerActsAsTheCreator(t *testing.T) {
	eachHook(t, "", func(t *testing.T, c hookCase) {
		id := c.waiting(t, "w", "a")
		view := c.view(t, "controller-a", "a", id)
		view.Create("{apiVersion: authentication.k8s.io/v1, kind: SelfSubjectReview}").Has(".status.userInfo.username", "alice")
		view.Create(kit.ConfigMap("name: welcome")).OK()
		view.Patch(kit.ConfigMaps+"/welcome", "{data: {a: b}}").OK()
		user(t, id, "alice").Get(kit.ConfigMaps+"/welcome").Has(".data.a", "b")
		view.Delete(kit.ConfigMaps + "/welcome").OK()
		view.With("Impersonate-User", "kcp-admin").Get(kit.ConfigMaps).Want(http.StatusForbidden)
		user(t, id, "controller-a").Get(kit.ConfigMaps).Want(http.StatusForbidden)
		user(t, id, "controller-a", "system:kcp:"+c.hook+":"+c.name("a")).Get(kit.ConfigMaps).Want(http.StatusForbidden)
	})
}

func TestInitializerBorrowsNoRightsBeyondItsWorkspace(t *testing.T) {
	eachHook(t, "", func(t *testing.T, c hookCase) {
		provider := newSpace(t)
		kit.ExportGadgets(provider.Client)
		provider.Create(workspaceType("private", "")).OK()
		bindRole(provider.Client, "alice", "cluster-admin")
		view := c.view(t, "controller-a", "a", c.waiting(t, "w", "a"))
		view.Create(kit.Binding("gadgets", provider.Path, "gadgets")).Want(http.StatusForbidden, "no permission to bind")
		view.Create(kit.Workspace("child", fmt.Sprintf("type: {name: private, path: %q}", provider.Path))).Want(http.StatusForbidden,
			"verb='use'")
		bindRole(provider.Client, "controller-a", "cluster-admin")
		view.Create(kit.Binding("gadgets", provider.Path, "gadgets")).Has(phase, "Bound")
	})
}

func TestInitializerWithPermissionsGetsOnlyThose(t *testing.T) {
	const permissions = `HOOKPermissions: [{apiGroups: [""], resources: [configmaps], verbs: [get, list, patch]},
  {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], verbs: [create]}]`
	eachHook(t, permissions, func(t *testing.T, c hookCase) {
		view := c.view(t, "controller-a", "a", c.waiting(t, "w", "a"))
		view.Get(kit.ConfigMaps).Has(kit.Names, "kube-root-ca.crt")
		view.Get("/api/v1/secrets").Want(http.StatusForbidden, c.hook+"Permissions")
		bindRole(view, "auditor", "view")
		apply := func() *kit.Response {
			return view.Do(http.MethodPatch, kit.ConfigMaps+"/new?fieldManager=a",
				"application/apply-patch+yaml", kit.ConfigMap("name: new"))
		}
		apply().Want(http.StatusForbidden)
		bindRole(view, "controller-a", "cluster-admin") // which counts only outside the view
		apply().Want(http.StatusForbidden, "does not allow the verb create")
		c.platform.Patch(kit.WorkspaceTypes+"/a",
			fmt.Sprintf(`{spec: {%sPermissions: [{apiGroups: [""], resources: [configmaps], verbs: [patch, create]}]}}`, c.hook)).OK()
		apply().Want(http.StatusCreated)
		view.Get(kit.ConfigMaps).Want(http.StatusForbidden)

		c.platform.Delete(kit.WorkspaceTypes + "/a").OK()
		apply().Want(http.StatusForbidden, "has been deleted")
		view.Patch(kit.LogicalCluster+"/status", c.leave()).OK()
	})
}

func TestDiscoveryOfTheInitializersVirtualWorkspaces(t *testing.T) {
	t.Parallel()
	sum := sha256.Sum256([]byte("core.kcp.io/v1alpha1/LogicalCluster"))
	master(t, "root").Get("/apis/core.kcp.io/v1alpha1").
		Has(`.resources[?(@.name=="logicalclusters")].storageVersionHash`, base64.StdEncoding.EncodeToString(sum[:8]))
	want := map[string][]metav1.APIResource{"v1": {}, "core.kcp.io/v1alpha1": {{
		Name: "logicalclusters", SingularName: "logicalcluster", Kind: "LogicalCluster", Categories: []string{"kcp"},
		Verbs: []string{"get", "list", "watch"}, StorageVersionHash: base64.StdEncoding.EncodeToString(sum[:8]),
	}, {Name: "logicalclusters/status", Kind: "LogicalCluster"}}}
	for _, service := range []string{"/services/initializingworkspaces/", "/services/terminatingworkspaces/"} {
		for _, hook := range []string{"whatever", "root:missing:type"} {
			_, lists, err := discovery.NewDiscoveryClientForConfigOrDie(master(t, "").At(service +
				hook + "/clusters/*").Config).ServerGroupsAndResources()
			kit.Must(t, err)
			got := map[string][]metav1.APIResource{}
			for _, list := range lists {
				got[list.GroupVersion] = list.APIResources
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v, want %+v", service, got, want)
			}
		}
		master(t, "").Get(service+"root:universal/api").Want(http.StatusNotFound, "/clusters/<id or *>")
	}
}
