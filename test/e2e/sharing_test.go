package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// shared returns a provider of Gadgets, and a tenant that has bound them.
func shared(t *testing.T) (provider, tenant space) {
	t.Helper()
	provider, tenant = newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	tenant.Create(kit.Binding("gadgets", provider.Path, "gadgets")).Has(phase, "Bound").Has(".status.apiExportClusterName", provider.ID)
	return provider, tenant
}

// gadgetSchema returns the example schema with some replacements.
func gadgetSchema(t *testing.T, oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(kit.Example(t, "gadgets/schema.yaml"))
}

func offer(provider space, schemas ...string) *kit.Response {
	var resources []string
	for _, schema := range schemas {
		resources = append(resources, fmt.Sprintf("{name: %s, group: example.io, schema: %s}", strings.Split(schema, ".")[1], schema))
	}
	return provider.Patch(kit.Exports+"/gadgets", "{spec: {resources: ["+strings.Join(resources, ",")+"]}}")
}

func TestBoundAPIIsServedToItsConsumersOnly(t *testing.T) {
	t.Parallel()
	provider, tenant := shared(t)
	tenant.Create(kit.Gadget("name: a")).Has(".spec.colour", "green")
	tenant.Get("/openapi/v3/apis/example.io/v1").Want(http.StatusOK, "The colour of the casing.")
	tenant.Get(kit.CRDs).Has(kit.Names, "")
	provider.Get("/apis/example.io/v1").Want(http.StatusNotFound)
	provider.Get("/openapi/v3/apis/example.io/v1").Want(http.StatusNotFound)

	apply := func(manager, part string) *kit.Response {
		return tenant.Do(http.MethodPatch, kit.Gadgets+"/a?fieldManager="+manager, "application/apply-patch+yaml",
			"{apiVersion: example.io/v1, kind: Gadget, metadata: {name: a}, spec: {parts: [{name: "+part+"}]}}")
	}
	apply("one", "spring").OK()
	apply("two", "bell").Has(".spec.parts[*].name", "spring bell")
	tenant.Patch(kit.Gadgets+"/a/status", "{spec: {buttons: 9}, status: {assembled: true}}").Has(".spec.buttons",
		"2").Has(".status.assembled", "true")
	tenant.Do(http.MethodPatch, kit.Gadgets+"/a", "application/json-patch+json", "[{op: replace, path: /spec/buttons, value: 13}]").
		Want(http.StatusUnprocessableEntity, "at most 12 buttons")
	tenant.With("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Get(kit.Gadgets).Has(".rows[0].cells[*]", "a green 2")
	tenant.Delete(kit.Gadgets).OK()
	tenant.Get(kit.Gadgets).Has(kit.Names, "")
}

func TestIdentitiesKeepTwoProvidersApart(t *testing.T) {
	t.Parallel()
	for range 2 {
		provider, tenant := shared(t)
		tenant.Create(kit.Gadget("name: a")).OK()
		identity := provider.Get(kit.Exports + "/gadgets").Field(".status.identityHash")
		master(t, "*").Get("/apis/example.io/v1/gadgets:"+identity).Has(".items[*]"+clusterOf, tenant.ID)
		tenant.Get(kit.Gadgets+":"+identity).Has(kit.Names, "a")
		tenant.Get(kit.Gadgets + ":" + strings.Repeat("0", 64)).Want(http.StatusNotFound)
	}
}

func TestIdentityFollowsItsSecret(t *testing.T) {
	t.Parallel()
	ws, export, reason := newSpace(t), kit.Exports+"/own", kit.Condition("IdentityValid", "reason")
	ws.Create(
		`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: own},
    spec: {identity: {secretRef: {namespace: default, name: id}}}}`).
		Has(reason, "IdentityVerificationFailed").Has(pathOf, ws.Path)
	ws.Create(kit.Binding("own", "", "own")).Has(kit.Condition("APIExportValid", "reason"), "MissingIdentityHash")
	ws.Create(`{apiVersion: v1, kind: Secret, metadata: {name: id}, stringData: {key: abc}}`).OK()
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte("abc")))
	ws.Await(export, ".status.identityHash", hash).Has(reason, "")
	ws.Await(kit.Bindings+"/own", phase, "Bound")

	ws.Patch("/api/v1/namespaces/default/secrets/id", "{stringData: {key: other}}").OK()
	ws.Await(export, reason, "IdentityVerificationFailed").Has(".status.identityHash", hash)
	ws.Patch(export+"/status", "{status: {identityHash: forged}}").Want(http.StatusForbidden)
	master(t, ws.ID).Patch(export+"/status", "{status: {identityHash: forged}}").Want(http.StatusForbidden, "set once")
}

func TestObjectsCanBeAppliedInAnyOrder(t *testing.T) {
	t.Parallel()
	ws, valid := newSpace(t), kit.Condition("APIExportValid", "reason")
	ws.Create(kit.Binding("gadgets", "", "gadgets")).Has(phase, "Binding").Has(valid, "APIExportNotFound")
	ws.Create(kit.Example(t, "gadgets/export.yaml")).OK()
	kit.Contains(t, ws.Await(kit.Bindings+"/gadgets", valid, "InternalError").Field(kit.Condition("Ready", "message")),
		`"first.gadgets.example.io" does not exist`)
	ws.Create(gadgetSchema(t)).OK()
	ws.Await(kit.Bindings+"/gadgets", phase, "Bound").Has(kit.Condition("Ready", "status"), "True")
	ws.Create(kit.Gadget("name: a")).OK()
}

func TestNewSchemaHoldsForTheNextRequest(t *testing.T) {
	t.Parallel()
	provider, tenant := shared(t)
	version := tenant.Create(kit.Gadget("name: old")).Field(".metadata.resourceVersion")
	watch := tenant.Watch(kit.Gadgets + "?watch=1&resourceVersion=" + version)
	provider.Create(gadgetSchema(t, "first.", "second.", "buttons: {type",
		"size: {type: integer, default: 7}\n              buttons: {type", "{buttons: 2}", "{buttons: 2, size: 7}")).OK()
	offer(provider, "second.gadgets.example.io").OK()
	tenant.Get(kit.Gadgets+"/old").Has(".spec.size", "7")
	if events := watch.Drain(); len(events) > 0 {
		t.Errorf("a watch with the old schema went on: %v", events)
	}
	tenant.Await(kit.Bindings+"/gadgets", ".status.boundResources[0].schema.name", "second.gadgets.example.io")

	provider.Create(gadgetSchema(t, "first.", "third.", "Namespaced", "Cluster")).OK()
	offer(provider, "third.gadgets.example.io").OK()
	kit.Contains(t, tenant.Await(kit.Bindings+"/gadgets", kit.Condition("BindingUpToDate", "status"), "False").String(),
		"changes the scope")
	offer(provider).OK()
	tenant.Await(kit.Bindings+"/gadgets", kit.Condition("BindingUpToDate", "status"), "True")
	tenant.Get(kit.Gadgets).Has(kit.Names, "old")
}

func TestConsumersKeepTheirDataWhenTheProviderGoes(t *testing.T) {
	t.Parallel()
	top, tenant := newSpace(t), newSpace(t)
	newProvider := func() *kit.Client {
		top.Create(kit.Workspace("provider", "")).OK()
		return top.In(top.Path + ":provider")
	}
	identity := kit.ExportGadgets(newProvider())
	pinned := tenant.Create(kit.Binding("gadgets", top.Path+":provider", "gadgets")).Field(".status.apiExportClusterName")
	tenant.Create(kit.Gadget("name: kept")).OK()
	deleteWorkspace(top.Client, "provider")
	tenant.Await(kit.Bindings+"/gadgets", kit.Condition("APIExportValid", "reason"), "APIExportNotFound").Has(phase, "Bound")

	// Whoever takes the path next does not get the old one's consumers.
	usurper := newProvider()
	usurper.Create(gadgetSchema(t, "green", "black")).OK()
	usurper.Create(kit.Example(t, "gadgets/export.yaml")).OK()
	tenant.Patch(kit.Bindings+"/gadgets", "{metadata: {labels: {touched: again}}}").
		Has(".status.apiExportClusterName", pinned).Has(".status.boundResources[0].schema.identityHash", identity)
	tenant.Create(kit.Gadget("name: new")).Has(".spec.colour", "green")
	tenant.Get(kit.Gadgets).Has(kit.Names, "kept new")

	everywhere := "/apis/example.io/v1/gadgets:" + identity
	master(t, "*").Get(everywhere).Has(kit.Names, "kept new")
	tenant.Delete(kit.Bindings + "/gadgets").OK()
	master(t, "*").AwaitCode(everywhere, http.StatusNotFound)
}

func TestEachResourceNameHasOneOwner(t *testing.T) {
	t.Parallel()
	provider, tenant := shared(t)
	upToDate := kit.Condition("BindingUpToDate", "reason")
	tenant.Create(kit.CRD("Gadget", "Namespaced", "")).Want(http.StatusForbidden, `bound by APIBinding "gadgets"`)
	kit.Contains(t, tenant.Create(kit.Binding("second", provider.ID, "gadgets")).Has(phase, "Binding").Has(upToDate, "NamingConflicts").
		Field(kit.Condition("Ready", "message")), `naming conflict with APIBinding "gadgets"`)
	tenant.Delete(kit.Bindings + "/gadgets").OK()
	tenant.Await(kit.Bindings+"/second", phase, "Bound")

	// An export that gains a resource does not capture a tenant's CRD.
	tenant.Create(kit.CRD("Gizmo", "Namespaced", "mine: {type: boolean, default: true}")).OK()
	tenant.Create("{apiVersion: example.io/v1, kind: Gizmo, metadata: {name: a}, spec: {}}").OK()
	provider.Create(gadgetSchema(t, "gadget", "gizmo", "Gadget", "Gizmo", "[gd]", "[gz]")).OK()
	offer(provider, "first.gadgets.example.io", "first.gizmos.example.io").OK()
	tenant.Await(kit.Bindings+"/second", upToDate, "NamingConflicts").Has(phase, "Bound")
	tenant.Get("/apis/example.io/v1/gizmos").Has(".items[*].spec.mine", "true")
	tenant.Delete(kit.CRDs + "/gizmos.example.io").OK()
	tenant.Await(kit.Bindings+"/second", ".status.boundResources[*].resource", "gadgets gizmos")
	tenant.Get("/apis/example.io/v1/gizmos").Has(kit.Names, "")
}

func TestDeletingABindingDeletesItsObjects(t *testing.T) {
	t.Parallel()
	provider, tenant := shared(t)
	binding := kit.Bindings + "/gadgets"
	tenant.Create(kit.Gadget("name: held, " + hold)).OK()
	watch := tenant.Watch(kit.Gadgets + "?watch=1&resourceVersion=" +
		tenant.Create(kit.Gadget("name: free")).Field(".metadata.resourceVersion"))
	tenant.Delete(binding).OK()
	kit.Contains(t, tenant.Await(binding, kit.Condition("BindingResourceDeleteSuccess", "status"), "False").String(),
		"default/held", "example.io/hold")
	tenant.Create(kit.Gadget("name: late")).Want(http.StatusForbidden, "terminating")
	tenant.Patch(binding, release).Want(http.StatusForbidden, "belongs to the server")
	master(t, tenant.ID).Patch(binding, release).Want(http.StatusConflict, "still holds objects")

	tenant.Patch(kit.Gadgets+"/held", release).OK()
	tenant.AwaitCode(binding, http.StatusNotFound)
	if events := watch.Drain(); len(events) != 3 || events[2].Type != "DELETED" || events[2].Field(name) != "held" {
		t.Errorf("the watch ended after %v", events)
	}
	tenant.Get(kit.Gadgets).Want(http.StatusNotFound)
	tenant.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	tenant.Get(kit.Gadgets).Has(kit.Names, "")
}

func TestDeletionNeedsNoConversionWebhook(t *testing.T) {
	t.Parallel()
	top, provider := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	tenant := top.In(top.Create(kit.Workspace("tenant", "")).Field(".spec.cluster"))
	tenant.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	tenant.Create(kit.Gadget("name: a")).OK()

	// The webhook's address is one that the egress rule refuses to dial.
	provider.Create(gadgetSchema(t, "first.", "second.", "      storage: true\n", "      storage: false\n", "  versions:\n",
		"  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: \"https://127.0.0.1:"+
			fmt.Sprint(kit.FreePort(t))+"\"}}}\n"+
			"  versions:\n    - {name: v2, served: true, storage: true, schema: {type: object}}\n")).OK()
	offer(provider, "second.gadgets.example.io").OK()
	tenant.Get("/apis/example.io/v2/gadgets").Want(http.StatusInternalServerError, "conversion webhook")
	id := tenant.Get(kit.LogicalCluster).Field(clusterOf)
	deleteWorkspace(top.Client, "tenant")
	master(t, id).Get(kit.Bindings).Has(kit.Names, "")
}

func TestBadSharingIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	provider, tenant := shared(t)
	for cause, change := range map[string][]string{
		"must be <prefix>.gadgets.example.io": {"first.gadgets", "first.things"},
		"spec.names.listKind":                 {"first.", "a.", ", listKind: GadgetList", ""},
		"undefined field 'knobs'":             {"first.", "a.", "self.buttons", "self.knobs"},
		"api-approved.kubernetes.io":          {"example.io", "example.k8s.io"},
		"at least one dot":                    {"example.io", "core"},
		"spec.conversion": {
			"first.", "a.", "  versions:\n", "  versions:\n    - {name: v2, served: true, storage: false, schema: {type: object}}\n",
		},
	} {
		provider.Create(gadgetSchema(t, change...)).Want(http.StatusForbidden, cause)
	}
	provider.Patch(kit.Schemas+"/first.gadgets.example.io", "{spec: {scope: Cluster}}").Want(http.StatusForbidden, "immutable")
	provider.Patch(kit.Exports+"/gadgets", "{spec: {resources: [{name: a, group: b.io, schema: c}]}}").Want(http.StatusForbidden,
		"must end in .a.b.io")
	provider.Patch(kit.Exports+"/gadgets", "{spec: {permissionClaims: [{group: b.io, resource: as, verbs: [get]}]}}").Want(
		http.StatusForbidden, "identityHash is required")
	provider.Patch(kit.Exports+"/gadgets", "{spec: {resources: 3}}").Want(http.StatusUnprocessableEntity, "spec.resources")

	tenant.Create(kit.Binding("x", provider.Path, "missing")).Want(http.StatusForbidden,
		"no permission to bind to export "+provider.Path+":missing")
	tenant.Create(kit.Binding("x", "root:missing", "gadgets")).Want(http.StatusForbidden,
		"no permission to bind to export root:missing:gadgets")
	tenant.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: x}}").Want(http.StatusUnprocessableEntity,
		"spec: Required")
	for _, path := range []string{"root", "root:missing"} {
		tenant.Patch(kit.Bindings+"/gadgets", fmt.Sprintf("{spec: {reference: {export: {path: %q}}}}", path)).
			Want(http.StatusUnprocessableEntity, "APIExport reference must not be changed")
	}
}

func TestBindingTakesTheVerbBind(t *testing.T) {
	t.Parallel()
	provider, tenant := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	bindRole(tenant.Client, "alice", "cluster-admin")
	alice := user(t, tenant.Path, "alice")
	alice.Create(kit.Binding("gadgets", provider.Path, "gadgets")).Want(http.StatusForbidden, "no permission to bind")
	grant(provider.Client, "alice", "{apiGroups: [apis.kcp.io], resources: [apiexports], resourceNames: [gadgets], verbs: [bind]}")
	alice.Create(kit.Binding("gadgets", provider.Path, "gadgets")).Has(phase, "Bound")
	alice.In(provider.Path).Get(kit.Exports).Want(http.StatusForbidden)
}
