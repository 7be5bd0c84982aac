package kinds

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func applyTo(c *kit.Client, url, manifest string) *kit.Response {
	c.T.Helper()
	return c.Do(http.MethodPatch, url+"?fieldManager=gitops", string(types.ApplyYAMLPatchType), manifest)
}

// saved returns an object as one keeps it in git.
func saved(response *kit.Response) string {
	var u unstructured.Unstructured
	response.OK().Into(&u)
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"} {
		unstructured.RemoveNestedField(u.Object, "metadata", field)
	}
	encoded, _ := u.MarshalJSON() // it came from JSON
	return string(encoded)
}

func wantNoServerKeyOwned(t *testing.T, response *kit.Response) {
	t.Helper()
	for _, key := range []string{"kcp.io/cluster", "kcp.io/path", "internal.", "-finalizer"} {
		if owned := response.OK().Field(".metadata.managedFields[*].fieldsV1"); strings.Contains(owned, key) {
			t.Errorf("a client owns %s in %s", key, response)
		}
	}
}

func TestAnObjectSavedInOneWorkspaceAppliesInAnother(t *testing.T) {
	t.Parallel()
	from, to, provider := newSpace(t), newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	from.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	from.Create(kit.Gadget("name: a")).OK()
	from.Create(kit.ConfigMap("name: a")).OK()
	urls := []string{
		kit.Namespaces + "/default", "/api/v1/namespaces/default/serviceaccounts/default", kit.ConfigMaps + "/kube-root-ca.crt",
		kit.ConfigMaps + "/a", kit.Bindings + "/gadgets", kit.Gadgets + "/a",
	}
	versions := map[string]string{}
	for _, url := range urls {
		first := applyTo(to.Client, url, saved(from.Get(url))).Has(kit.Annotation("kcp.io/cluster"), to.ID)
		wantNoServerKeyOwned(t, first)
		versions[url] = first.Field(".metadata.resourceVersion")
	}
	awaitNextSecond()
	for _, url := range urls {
		applyTo(to.Client, url, saved(from.Get(url))).Has(".metadata.resourceVersion", versions[url])
	}
	wantNoServerKeyOwned(t, to.Post(kit.ConfigMaps, strings.Replace(saved(from.Get(kit.ConfigMaps+"/a")), `"name":"a"`, `"name":"b"`, 1)))
	wantNoServerKeyOwned(t, to.Put(kit.Gadgets+"/a", strings.Replace(string(to.Get(kit.Gadgets+"/a").Body), to.ID, from.ID, 1)))
}

func TestAnUnchangedApplyOfAKcpKindWritesNothing(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const apis, tenancy = "/apis/apis.kcp.io/v1alpha1/", "apiVersion: tenancy.kcp.io/v1alpha1"
	manifests := [][2]string{
		{kit.Schemas + "/first.gadgets.example.io", kit.Example(t, "gadgets/schema.yaml")},
		{kit.Exports + "/gadgets", kit.Example(t, "gadgets/export.yaml")},
		{
			kit.Exports + "/empty",
			`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: empty, annotations: {}},
    spec: {resources: [], permissionClaims: []}, status: {}}`,
		},
		{
			apis + "apiexports/old",
			`{apiVersion: apis.kcp.io/v1alpha1, kind: APIExport, metadata: {name: old},
    spec: {permissionClaims: [{resource: secrets, all: true}]}}`,
		},
		{
			apis + "apiconversions/a",
			`{apiVersion: apis.kcp.io/v1alpha1, kind: APIConversion, metadata: {name: a},
    spec: {conversions: [{from: v1, to: v2, rules: [], preserve: []}]}}`,
		},
		{kit.Bindings + "/gadgets", kit.Binding("gadgets", "", "gadgets")},
		{apis + "apibindings/old", `{apiVersion: apis.kcp.io/v1alpha1, kind: APIBinding, metadata: {name: old, labels: {}, finalizers: []},
			spec: {reference: {export: {name: old}}, permissionClaims: [{resource: secrets, all: true, state: Rejected}]}}`},
		{
			apis + "apiexportendpointslices/own",
			`{apiVersion: apis.kcp.io/v1alpha1, kind: APIExportEndpointSlice, metadata: {name: own},
    spec: {export: {name: empty}, partition: ""}}`,
		},
		{kit.Gadgets + "/a", kit.Gadget("name: a, labels: {}")},
		{
			kit.WorkspaceTypes + "/shop", `{` + tenancy +
				`, kind: WorkspaceType, metadata: {name: shop}, spec: {initializer: false, defaultAPIBindings: [], extend: {}}}`,
		},
		{kit.Workspaces + "/plain", kit.Workspace("plain", "")},
		{
			kit.Workspaces + "/typed", `{` + tenancy +
				`, kind: Workspace, metadata: {name: typed, labels: {}, annotations: {}}, spec: {type: {name: universal}}, status: {}}`,
		},
		{
			"/apis/topology.kcp.io/v1alpha1/partitions/a",
			`{apiVersion: topology.kcp.io/v1alpha1, kind: Partition, metadata: {name: a}, spec: {selector: {matchLabels: {}}}}`,
		},
		{
			"/apis/topology.kcp.io/v1alpha1/partitionsets/a",
			`{apiVersion: topology.kcp.io/v1alpha1, kind: PartitionSet, metadata: {name: a}, spec: {dimensions: []}}`,
		},
		{
			kit.LogicalCluster,
			`{apiVersion: core.kcp.io/v1alpha1, kind: LogicalCluster, metadata: {name: cluster, labels: {team: a}}, spec: {}}`,
		},
	}
	for _, m := range manifests {
		wantNoServerKeyOwned(t, applyTo(ws.Client, m[0], m[1]))
	}
	ws.Await(kit.Workspaces+"/plain", ".status.phase", "Ready")
	ws.Await(kit.Workspaces+"/typed", ".status.phase", "Ready")
	awaitNextSecond()
	for _, m := range manifests {
		live := ws.Get(m[0]).OK()
		dryRun := ws.Do(http.MethodPatch, m[0]+"?fieldManager=gitops&dryRun=All", string(types.ApplyYAMLPatchType), m[1]).OK()
		if was, is := withoutManagers(live), withoutManagers(dryRun); was != is {
			t.Errorf("a dry run shows drift:\n%s\n%s", was, is)
		}
		if again := applyTo(ws.Client, m[0],
			m[1]).OK(); again.Field(".metadata.resourceVersion") != live.Field(".metadata.resourceVersion") {
			t.Errorf("an unchanged apply is written:\n%s\n%s", live, again)
		}
	}
}

func TestTheServersAnnotationsCountAgainstNoLimit(t *testing.T) {
	t.Parallel()
	ws, provider := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	const limit = 256 << 10
	full := func(key string, extra int) string {
		return fmt.Sprintf("annotations: {%s: %s}", key, strings.Repeat("x", limit-len(key)+extra))
	}
	provider.Patch(kit.Exports+"/gadgets", "{metadata: {"+full("extra.apis.kcp.io/a", 0)+"}}").OK()
	for _, c := range [][2]string{
		{kit.Bindings, strings.Replace(kit.Binding("a", provider.Path, "gadgets"), `name: "a"`, "name: a", 1)},
		{kit.ConfigMaps, kit.ConfigMap("name: a")}, {kit.Gadgets, kit.Gadget("name: a")},
		{kit.Namespaces, "{metadata: {name: a}}"}, {kit.Workspaces, strings.Replace(kit.Workspace("a", ""), `"a"`, "a", 1)},
	} {
		url, manifest := c[0], c[1]
		ws.Post(url, strings.Replace(manifest, "name: a", "name: a, "+full("a", 1), 1)).Want(http.StatusUnprocessableEntity,
			"metadata.annotations")
		ws.Post(url, strings.Replace(manifest, "name: a", "name: a, "+full("a", 0), 1)).Has(kit.Annotation("kcp.io/cluster"), ws.ID)
		ws.Patch(url+"/a", "{metadata: {labels: {a: b}}}").Has(kit.Annotation("kcp.io/cluster"), ws.ID)
		ws.Patch(url+"/a", "{metadata: {annotations: {b: ''}}}").Want(http.StatusUnprocessableEntity, "metadata.annotations")
	}
	ws.Patch(kit.Gadgets+"/a/status", "{status: {assembled: true}}").Has(".status.assembled", "true")
	ws.Patch(kit.Namespaces+"/a/status", "{status: {conditions: [{type: A, status: 'True'}]}}").OK()
	ws.Get(kit.Bindings+"/a").Want(http.StatusOK, "extra.apis.kcp.io/a")
}

func TestKubectlPrunesWhatAWorkspaceHas(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	kubectl := ws.command(t, "kubectl")
	kubectl.Env = append(kubectl.Env, "KUBECTL_APPLYSET=true")
	for name, flags := range map[string][]string{
		"listed": {"-l", "app=listed", "--prune-allowlist=core/v1/ConfigMap"},
		"set":    {"--applyset=set", "--server-side"},
	} {
		args := append([]string{"apply", "-n", "default", "-f", "-", "--prune"}, flags...)
		one := func(suffix string) string {
			return kit.ConfigMap("name: " + name + suffix + ", labels: {app: " + name + "}")
		}
		kubectl.Run("---\n"+one("-a")+"\n---\n"+one("-b"), args...)
		kubectl.Run("---\n"+one("-a"), args...)
		ws.Get(kit.ConfigMaps+"?labelSelector=app="+name).Has(kit.Names, name+"-a")
	}
	// The manual quotes these two failures.
	output, _ := kubectl.Try("---\n"+kit.ConfigMap("name: c, labels: {app: c}"), "apply", "-f", "-", "--prune", "-l", "app=c")
	kit.Contains(t, output, "configmap/c created", "no matches for kind")
	output, _ = kubectl.Try("", "cluster-info")
	kit.Contains(t, output, `the server doesn't have a resource type "services"`)
}

func TestAnApplyThatOwnsNoFieldWritesNothingAgain(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.CRDs, kit.Example(t, "gadgets/crd.yaml")).OK()
	for url, manifest := range map[string]string{
		kit.Gadgets + "/a": "{apiVersion: example.io/v1, kind: Gadget, metadata: {name: a}, spec: {parts: []}}",
		kit.Exports + "/a": "{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: a}, spec: {resources: []}}",
	} {
		version := applyTo(ws.Client, url, manifest).OK().Field(".metadata.resourceVersion")
		applyTo(ws.Client, url, manifest).Has(".metadata.resourceVersion", version)
	}
}
