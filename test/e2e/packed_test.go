package e2e

import (
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/internal/app/server"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/backup"
)

// startPacking returns a member of system:masters on a new server, which packs initial content or stores each object on its own.
func startPacking(t *testing.T, packs bool) *kit.Client {
	var options server.Options
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(flags)
	kit.Must(t, flags.Parse([]string{"--root-directory", t.TempDir(), "--secure-port", "0", "--shard-base-url", "https://coppice.invalid"}))
	options.Store.NeverPack = !packs
	running, err := server.Start(t.Context(), options)
	kit.Must(t, err)
	t.Cleanup(func() { kit.Must(t, running.Close()) })
	kubeconfig, err := clientcmd.LoadFromFile(running.KubeconfigPath)
	kit.Must(t, err)
	config, err := clientcmd.NewNonInteractiveClientConfig(*kubeconfig, "shard-base", nil, nil).ClientConfig()
	kit.Must(t, err)
	return kit.NewClient(t, config)
}

func storedKeys(master *kit.Client) int64 {
	dump, err := backup.Read(strings.NewReader(string(master.At("").Get(backup.Path).OK().Body)))
	kit.Must(master.T, err)
	return dump.Keys
}

// chance matches what differs between two installations.
var chance = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{64}|\d{4}-\d\d-\d\dT[\d:]{8}Z|` +
	`"(resourceVersion|continue)":"[^"]*"|-----BEGIN[^"]*|"[a-z.]*claimed[a-z.]*/\w+":"\w+"`)

// useInitialContent returns all that clients see while they read, change and delete the initial content of workspaces.
func useInitialContent(t *testing.T, master *kit.Client) (seen []string) {
	note := func(response *kit.Response) *kit.Response {
		seen = append(seen, fmt.Sprint(response.Code, " ", chance.ReplaceAllString(string(response.Body), "?")))
		return response
	}
	const accounts, caConfigMap = "/api/v1/namespaces/default/serviceaccounts", kit.ConfigMaps + "/kube-root-ca.crt"
	const adminBinding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/workspace-admin"
	collections := []string{kit.Namespaces, "/api/v1/configmaps", "/api/v1/serviceaccounts", kit.Bindings, path.Dir(adminBinding)}
	root, all := master.In("root"), master.In("*")
	hint := root.Create(kit.Workspace("first", "")).Field(".spec.cluster")[:3]
	create := func(name string) (*kit.Client, string) {
		id := hint + strings.Repeat(name[:1], 13)
		root.Create(strings.Replace(kit.Workspace(name, universal+", cluster: "+id), "metadata: {",
			`metadata: {annotations: {experimental.tenancy.kcp.io/owner: '{"username":"owner"}'}, `, 1)).Has(phase, "Ready")
		return master.In(id), id
	}
	deleteWorkspace(root, "first")
	from := all.Get(kit.Namespaces).Field(".metadata.resourceVersion")
	provider, providerID := create("provider")
	changed, _ := create("changed")
	claimed, _ := create("guest")
	untouched, _ := create("untouched")

	uid := note(changed.Get(accounts + "/default")).Field(".metadata.uid")
	note(changed.Create("{apiVersion: v1, kind: Namespace, metadata: {name: kube-system}}")).Want(http.StatusConflict)
	note(changed.Patch(caConfigMap, `{metadata: {resourceVersion: "1", labels: {a: b}}}`)).Want(http.StatusConflict)
	version := changed.Get(caConfigMap).Field(".metadata.resourceVersion")
	note(changed.Patch(caConfigMap, `{metadata: {resourceVersion: "`+version+`", labels: {a: b}}}`)).OK()
	note(changed.Create(kit.ConfigMap("name: owned, ownerReferences: [{apiVersion: v1, kind: ServiceAccount, name: default, uid: " +
		uid + "}]"))).OK()
	note(changed.Delete(accounts + "/default")).OK()
	changed.AwaitCode(kit.ConfigMaps+"/owned", http.StatusNotFound)
	changed.AwaitCode(accounts+"/default", http.StatusOK)
	if changed.Get(accounts+"/default").Field(".metadata.uid") == uid {
		t.Error("the account has come back with its old UID")
	}
	note(changed.Delete(adminBinding)).OK()
	note(changed.Get(adminBinding)).Want(http.StatusNotFound)
	changed.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: default}, spec: {hard: {configmaps: "1"}}}`).OK()
	note(changed.Create(kit.ConfigMap("name: second"))).Want(http.StatusForbidden)

	const claim = `group: "", resource: configmaps, verbs: [get, list, watch]`
	provider.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: e}, spec: {permissionClaims: [{" +
		claim + "}]}}").OK()
	claimed.Create(strings.Replace(kit.Binding("e", "root:provider", "e"), "spec: {",
		"spec: {permissionClaims: [{"+claim+", state: Accepted, selector: {matchAll: true}}], ", 1)).OK()
	claimed.Await(kit.Bindings+"/e", kit.Condition("PermissionClaimsApplied", "status"), "True")
	note(master.At("/services/apiexport/"+providerID+"/e/clusters/*").Get("/api/v1/configmaps")).
		Has(kit.Names, "kube-root-ca.crt kube-root-ca.crt")
	note(master.At("/services/apiexport/root/topology.kcp.io/clusters/*").Get(kit.Bindings)).OK()

	for _, collection := range collections {
		note(untouched.Get(collection)).OK()
		for page := note(all.Get(collection + "?limit=3")); page.Field(".metadata.continue") != ""; {
			page = note(all.Get(collection + "?limit=3&continue=" + page.Field(".metadata.continue"))).OK()
		}
	}
	deleteWorkspace(root, "untouched")
	for _, collection := range collections[:4] {
		seen = append(seen, eventsUpToDeletion(t, all, collection, from, hint+strings.Repeat("u", 13))...)
	}
	return seen
}

// eventsUpToDeletion returns each object's events until a workspace has lost its two. A watch from any event must go on with the next.
func eventsUpToDeletion(t *testing.T, all *kit.Client, collection, from, last string) (seen []string) {
	watch := all.Watch(collection + "?watch=1&resourceVersion=" + from)
	for deleted := 0; deleted < 2; {
		event := watch.Next()
		resumed := all.Watch(collection + "?watch=1&resourceVersion=" + from).Next()
		if resumed.Type != event.Type || string(resumed.Body) != string(event.Body) {
			t.Fatalf("a watch from %s begins with %s, and not with %s", from, resumed, event)
		}
		from = event.Field(".metadata.resourceVersion")
		seen = append(seen, event.Field(clusterOf)+event.Field(".metadata.namespace")+event.Field(name)+"|"+event.Type+
			chance.ReplaceAllString(string(event.Body), "?"))
		if event.Type == "DELETED" && event.Field(clusterOf) == last {
			deleted++
		}
	}
	// Jobs write several objects at once.
	slices.SortStableFunc(seen, func(a, b string) int { return strings.Compare(strings.Split(a, "|")[0], strings.Split(b, "|")[0]) })
	return seen
}

func TestPackedContentIsThePlainAnswer(t *testing.T) {
	t.Parallel()
	var answers [2][]string
	for i, keys := range []int64{5, 15} {
		master := startPacking(t, i == 0)
		answers[i] = useInitialContent(t, master)
		// Earlier jobs may still be ending.
		kit.Eventually(t, func() error {
			before := storedKeys(master)
			master.In("root").Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {generateName: w-, annotations: {` +
				`experimental.tenancy.kcp.io/owner: '{"username":"owner"}'}}, spec: {` + universal + `}}`).OK()
			if got := storedKeys(master) - before; got != keys {
				return fmt.Errorf("a new workspace has %d keys, and not %d", got, keys)
			}
			return nil
		})
	}
	for i := range min(len(answers[0]), len(answers[1])) {
		if answers[0][i] != answers[1][i] {
			t.Fatalf("answer %d is\n%s\nbut without packs\n%s", i, answers[0][i], answers[1][i])
		}
	}
	if len(answers[0]) != len(answers[1]) {
		t.Errorf("there are %d answers, but %d without packs", len(answers[0]), len(answers[1]))
	}
}
