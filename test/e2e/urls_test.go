package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var (
	clusterOf = kit.Annotation("kcp.io/cluster")
	pathOf    = kit.Annotation("kcp.io/path")
)

func TestPathAndIDLeadToTheSamePlace(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	middle := top.Create(kit.Workspace("a", "")).Has(phase, "Ready").Field(".spec.cluster")
	leaf := top.In(middle).Create(kit.Workspace("b", "")).Has(".spec.URL", top.In(top.Path+":a:b").Config.Host).Field(".spec.cluster")
	if !regexp.MustCompile(`^[0-9a-z]{16}$`).MatchString(leaf) {
		t.Errorf("the id is %q", leaf)
	}
	top.In(leaf).Create(kit.ConfigMap("name: here")).OK()
	for _, way := range []string{top.Path + ":a:b", top.ID + ":a:b", middle + ":b", leaf} {
		top.In(way).Get(kit.ConfigMaps+"/here").Has(clusterOf, leaf)
		top.In(way).Get(kit.LogicalCluster).Has(pathOf, top.Path+":a:b").Has(".spec.owner.cluster", middle)
	}
	top.In(middle).Get(kit.ConfigMaps + "/here").Want(http.StatusNotFound)
}

func TestExactlyOnePrefixIsStripped(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Get(kit.LogicalCluster+"/status").Has(phase, "Ready")
	ws.Get("/clusters/root" + kit.LogicalCluster + "/status").Want(http.StatusNotFound)
	ws.Get("/clusters/root/clusters/root" + kit.LogicalCluster).Want(http.StatusNotFound)
	ws.Get("").Want(http.StatusOK, `"/apis"`)
	ws.In("Root").Get("/api").Want(http.StatusBadRequest, `invalid cluster: "Root" does not match the regex`)
	ws.Get("/metrics").Want(http.StatusNotImplemented)
	master(t, "").Get(kit.ConfigMaps).Want(http.StatusBadRequest, "/clusters/<path>")
	ws.At("").Get("/version").Want(http.StatusForbidden)
	ws.Get("/version").Has(".gitVersion", "v1.37.2+coppice")
	for _, odd := range []string{
		"/api/v1/watch", "/api/v1/configmaps/a", "/api/v2/configmaps", "/apis/v1", "/api/apis.kcp.io",
		"/api/v1/namespaces/default/namespaces/default", kit.ConfigMaps + "/a/b/c",
	} {
		ws.Get(odd).Want(http.StatusNotFound)
	}
}

func TestMissingAndForbiddenLookAlike(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	stranger, anonymous := user(t, "", "stranger"), kit.NewClient(t, rest.AnonymousClientConfig(ws.Client.Config))
	for _, url := range []string{"/api", "/version", "/openapi/v3", kit.ConfigMaps, kit.LogicalCluster} {
		refusal := string(stranger.In(ws.Path).Get(url).Want(http.StatusForbidden, "access denied").Body)
		for _, other := range []string{
			ws.ID, ws.Path + ":missing", "root:missing", "zzzzzzzzzzzzzzzz", "zzzzzzzzzzzzzzzz:a", "user:nobody",
		} {
			if got := string(stranger.In(other).Get(url).Body); got != refusal {
				t.Errorf("%s in %s gives\n%s\nbut in a forbidden workspace\n%s", url, other, got, refusal)
			}
			anonymous.In(other).Get(url).Want(http.StatusUnauthorized)
		}
	}
	ws.In("root:missing").Get("/api").Want(http.StatusForbidden, `"root:missing" does not exist`)
	for _, missing := range []string{"root:missing", ws.Path + ":missing:below", "user:nobody:notes"} {
		for _, prefix := range []string{"/clusters/", "/services/initializingworkspaces/root:universal/clusters/"} {
			for _, url := range []string{"/api", kit.ConfigMaps} {
				master(t, "").At(prefix+missing).Get(url).Want(http.StatusNotFound, `workspaces.tenancy.kcp.io "`+missing+`" not found`)
			}
		}
	}
	for _, probe := range []string{"/healthz", "/livez", "/readyz"} {
		anonymous.At("").Get(probe).Want(http.StatusOK, "ok")
	}
}

func TestServerSaysWhereAnObjectLives(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const lies = `annotations: {kcp.io/cluster: other, kcp.io/path: "root:other"}`
	ws.Post(kit.ConfigMaps+"?dryRun=All", kit.ConfigMap("name: a, "+lies)).Has(clusterOf, ws.ID).Has(pathOf, ws.Path)
	ws.Get(kit.ConfigMaps + "/a").Want(http.StatusNotFound)
	created := ws.Create(kit.ConfigMap("name: a, "+lies)).Has(clusterOf, ws.ID).Has(pathOf, ws.Path)
	ws.Patch(kit.ConfigMaps+"/a", "{metadata: {"+lies+`, creationTimestamp: "2001-01-01T00:00:00Z"}}`).Has(clusterOf, ws.ID).Has(pathOf,
		ws.Path).
		Has(".metadata.creationTimestamp", created.Field(".metadata.creationTimestamp"))
	ws.Create(kit.ConfigMap("name: b")).Has(clusterOf, ws.ID).Has(pathOf, "")
}

func TestWildcard(t *testing.T) {
	t.Parallel()
	a, b, all := newSpace(t), newSpace(t), master(t, "*")
	selector := "?labelSelector=test=" + a.ID
	watch := all.Watch("/api/v1/configmaps" + selector + "&watch=1")
	for _, ws := range []space{a, b} {
		ws.Create(kit.ConfigMap("name: same, labels: {test: " + a.ID + "}")).OK()
		watch.Want("ADDED", "same").Has(clusterOf, ws.ID)
	}
	both := min(a.ID, b.ID) + " " + max(a.ID, b.ID)
	all.Get("/api/v1/configmaps"+selector).Has(".items[*]"+clusterOf, both)
	all.Get(kit.ConfigMaps+selector+"&fieldSelector=metadata.name=same").Has(".items[*]"+clusterOf, both)
	all.Get("/api/v1/namespaces/kube-system/configmaps"+selector).Has(kit.Names, "")

	all.Get(kit.ConfigMaps+"/same").Want(http.StatusMethodNotAllowed, "in the `*` logical cluster")
	all.Post(kit.ConfigMaps, kit.ConfigMap("name: x")).Want(http.StatusMethodNotAllowed)
	all.Delete(kit.ConfigMaps).Want(http.StatusMethodNotAllowed)
	a.In("*").Get("/api/v1/configmaps").Want(http.StatusForbidden)
	a.In("system:admin").Get("/api/v1/configmaps").Want(http.StatusForbidden)

	inA, inB := a.child(t), b.child(t)
	identity := a.In("root").Get(kit.Exports + "/tenancy.kcp.io").Field(".status.identityHash")
	all.Get(kit.Workspaces).Want(http.StatusNotFound)
	kit.Contains(t, all.Get(kit.Workspaces+":"+identity).OK().Field(".items[*].spec.cluster"), inA.ID, inB.ID)
}

func TestCRDsOfOneNameStayApart(t *testing.T) {
	t.Parallel()
	a, b := newSpace(t), newSpace(t)
	a.Create(kit.CRD("Twin", "Namespaced", "size: {type: integer}")).Has(kit.Condition("Established", "status"), "True")
	b.Create(strings.Replace(kit.CRD("Twin", "Cluster", "size: {type: string}"), "name: v1,", "name: v2,", 1)).OK()
	twin := func(version, size string) string {
		return fmt.Sprintf("{apiVersion: example.io/%s, kind: Twin, metadata: {name: t}, spec: {size: %s}}", version, size)
	}
	a.Create(twin("v1", "big")).Want(http.StatusUnprocessableEntity, "spec.size")
	b.Create(twin("v2", "3")).Want(http.StatusUnprocessableEntity, "spec.size")
	a.Create(twin("v1", "3")).OK()
	b.Create(twin("v2", "big")).OK()
	a.Get("/apis/example.io/v2").Want(http.StatusNotFound)

	const twins = "/apis/example.io/v1/twins"
	all := master(t, "*")
	all.Get(twins).Want(http.StatusNotFound)
	metadata := all.With("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").Get(twins).Has(".items[*].spec", "")
	kit.Contains(t, metadata.Field(".items[*]"+clusterOf), a.ID, b.ID)
	kit.Contains(t, metadata.Field(".items[*]"+kit.Annotation("kcp.io/original-api-version")), "example.io/v1", "example.io/v2")
	a.Get(twins).Has(".items[*].spec.size", "3")
}

func TestTypedClientPagesAndWatchesInProtobuf(t *testing.T) {
	t.Parallel()
	config := newSpace(t).Workspace.Config()
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	secrets := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets("default")
	for _, name := range []string{"a", "b", "c"} {
		_, err := secrets.Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"k": name},
		}, metav1.CreateOptions{})
		kit.Must(t, err)
	}
	first, err := secrets.List(t.Context(), metav1.ListOptions{Limit: 2})
	kit.Must(t, err)
	kit.Must(t, secrets.Delete(t.Context(), "c", metav1.DeleteOptions{}))
	second, err := secrets.List(t.Context(), metav1.ListOptions{Limit: 2, Continue: first.Continue})
	if err != nil || len(first.Items) != 2 || len(second.Items) != 1 || string(second.Items[0].Data["k"]) != "c" {
		t.Fatalf("the pages are %v and %v, %v", first, second, err)
	}
	watch, err := secrets.Watch(t.Context(), metav1.ListOptions{ResourceVersion: first.ResourceVersion})
	kit.Must(t, err)
	defer watch.Stop()
	if event := <-watch.ResultChan(); event.Type != "DELETED" || event.Object.(*corev1.Secret).Name != "c" {
		t.Errorf("resuming from the list gave %v", event)
	}
}

func TestWatchListEndsItsInitialEventsEvenIfThereAreNone(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	identity := kit.ExportGadgets(ws.Client)
	const query = "?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
	everywhere := master(t, "*").Watch("/apis/example.io/v1/gadgets:" + identity + query)
	ws.Create(kit.Binding("gadgets", "", "gadgets")).OK()
	here := ws.Watch(kit.Gadgets + query)
	for _, watch := range []*kit.Watch{here, everywhere} {
		watch.Want("BOOKMARK", "").Has(kit.Annotation("k8s.io/initial-events-end"), "true")
	}
	ws.Create(kit.Gadget("name: a")).OK()
	here.Want("ADDED", "a").Has(".spec.colour", "green")
	everywhere.Want("ADDED", "a")
}

func TestBothFormsOfDiscoveryAgree(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	kit.ExportGadgets(ws.Client)
	ws.Create(kit.Binding("gadgets", "", "gadgets")).OK()
	describe := func(legacy bool) (text string) {
		client := discovery.NewDiscoveryClientForConfigOrDie(ws.Client.Config)
		client.UseLegacyDiscovery = legacy
		_, lists, err := client.ServerGroupsAndResources()
		kit.Must(t, err)
		var lines []string
		for _, list := range lists {
			for _, r := range list.APIResources {
				lines = append(lines, fmt.Sprintln(list.GroupVersion, r.Name, r.Kind, r.Namespaced, r.Verbs, r.ShortNames))
			}
		}
		slices.Sort(lines)
		return strings.Join(lines, "")
	}
	legacy, aggregated := describe(true), describe(false)
	kit.Contains(t, legacy, "example.io/v1 gadgets/status Gadget true", "v1 configmaps ConfigMap true")
	if legacy != aggregated {
		t.Errorf("legacy:\n%s\naggregated:\n%s", legacy, aggregated)
	}

	modern := ws.With("Accept", discovery.AcceptV2)
	tag := modern.Get("/apis").Want(http.StatusOK, "APIGroupDiscoveryList").Header.Get("ETag")
	modern.With("If-None-Match", tag).Get("/apis").Want(http.StatusNotModified)
	ws.Create(kit.CRD("Later", "Cluster", "")).OK()
	modern.With("If-None-Match", tag).Get("/apis").Want(http.StatusOK, "laters")
}

func TestEveryOpenAPIDocumentIsServed(t *testing.T) {
	t.Parallel()
	paths, err := discovery.NewDiscoveryClientForConfigOrDie(master(t, "root").Config).OpenAPIV3().Paths()
	kit.Must(t, err)
	if paths["api/v1"] == nil || paths["apis/tenancy.kcp.io/v1alpha1"] == nil {
		t.Fatalf("the index is %v", paths)
	}
	for path, document := range paths {
		content, err := document.Schema(runtime.ContentTypeJSON)
		kit.Must(t, err)
		kit.Contains(t, string(content), `"/`+path+"/")
		if path == "api/v1" || strings.Count(path, "/") == 2 { // the others describe discovery, which has no resources
			kit.Contains(t, string(content), "x-kubernetes-group-version-kind")
		}
	}
}
