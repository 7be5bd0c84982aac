package sharing

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// twin returns another export in the same workspace, with the same identity, and a schema of that workspace.
func (s service) twin(schema string) service {
	s.T.Helper()
	s.export = "twin"
	s.Post(kit.Exports, `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: twin},
  spec: {identity: {secretRef: {namespace: kcp-system, name: gadgets}}}}`).Has(".status.identityHash", s.identity)
	s.offer(schema)
	return s
}

func TestTwoExportsWithOneIdentityDoNotSeeEachOthersConsumers(t *testing.T) {
	t.Parallel()
	first := newService(t, onSecrets)
	second := first.twin("first.gadgets.example.io")
	second.ask(onSecrets)
	services, tenants := []service{first, second}, []space{first.consumer(onSecrets.accepted()), second.consumer(onSecrets.accepted())}
	for url, manifest := range map[string]func(string) string{kit.Gadgets: kit.Gadget, secrets: secret} {
		mirrors := []*mirror{follow(first.view("*"), url), follow(second.view("*"), url)}
		for _, name := range []string{"a", "b"} {
			for _, tenant := range tenants {
				tenant.Post(url, manifest("name: "+name)).OK()
			}
		}
		for i, s := range services {
			mirrors[i].watch.Want("ADDED", "a").Has(clusterOf, tenants[i].ID)
			mirrors[i].watch.Want("ADDED", "b").Has(clusterOf, tenants[i].ID)
			s.view("*").Get(url).Has(".items[*]"+clusterOf, tenants[i].ID+" "+tenants[i].ID)
			s.view(tenants[1-i].ID).Get(url).Want(http.StatusForbidden)
			s.view("*").Get(kit.Bindings).Has(kit.Names, s.export)
		}
	}
}

func TestAWaitingSuccessorAdoptsTheObjects(t *testing.T) {
	t.Parallel()
	old := newService(t)
	successor, tenant := old.twin("first.gadgets.example.io"), old.consumer()
	var names []string
	for i := range 300 {
		names = append(names, tenant.Post(kit.Gadgets, kit.Gadget(fmt.Sprint("name: g", i))).OK().Field(name))
	}
	before := tenant.Get(kit.Gadgets).Field(".items[*]" + uid)
	tenant.Post(kit.Bindings, successor.binding()).Has(phase, "Binding").Has(kit.Condition("BindingUpToDate", "reason"), "NamingConflicts")
	successor.view(tenant.ID).Get(kit.Gadgets).Want(http.StatusForbidden)
	oldView, leaving, arriving := old.view(tenant.ID), follow(old.view("*"), allGadgets), follow(successor.view("*"), allGadgets)

	tenant.Delete(binding).OK()
	tenant.Await(kit.Bindings+"/twin", phase, "Bound")
	oldView.Get(kit.Gadgets).Want(http.StatusForbidden)
	tenant.AwaitCode(binding, http.StatusNotFound)
	leaving.await()
	arriving.await(names...)
	tenant.Get(kit.Gadgets).Has(".items[*]"+uid, before)
	successor.view("*").Get(allGadgets).Has(".items[*]"+uid, before)
	tenant.Post(kit.Gadgets, kit.Gadget("name: later")).OK()
}

func TestASuccessorWithAnotherIdentityOrSchemaStartsEmpty(t *testing.T) {
	t.Parallel()
	old := newService(t)
	old.Create(gadgetSchema(t, "first.", "second.")).OK()
	for _, successor := range []service{old.twin("second.gadgets.example.io"), newService(t)} {
		tenant := old.consumer()
		tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
		tenant.Post(kit.Bindings, kit.Binding("next", successor.Path, successor.export)).Has(phase, "Binding")
		tenant.Delete(binding).OK()
		tenant.Await(kit.Bindings+"/next", phase, "Bound")
		tenant.Get(kit.Gadgets).Has(kit.Names, "")
	}
}

func TestConsumersKeepTheirAPIWithoutItsSchemaOrExport(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tenant := s.consumer()
	for i, url := range []string{kit.Schemas + "/first.gadgets.example.io", export} {
		tenant.Post(kit.Gadgets, kit.Gadget("name: old")).OK()
		s.Delete(url).OK()
		tenant.Await(binding, kit.Condition("APIExportValid", "reason"), []string{"InternalError", "APIExportNotFound"}[i]).Has(phase,
			"Bound")
		tenant.Post(kit.Gadgets, kit.Gadget("name: new")).OK()
		tenant.Get(kit.Gadgets).Has(kit.Names, "new old")
		tenant.Delete(kit.Gadgets).OK()
	}
}

func TestAnExportThatIsCreatedAgainFindsItsConsumers(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant := s.consumer(onSecrets.accepted())
	tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	tenant.Post(secrets, secret("name: a")).OK()
	s.Delete(export).OK()
	s.AwaitCode(endpointSlice+"/gadgets", http.StatusNotFound)
	s.Create(kit.Example(t, "gadgets/export.yaml")).Has(".status.identityHash", s.identity)
	s.ask(onSecrets)
	s.view("*").Get(allGadgets).Has(kit.Names, "a")
	s.view("*").Await(allSecrets, kit.Names, "a")

	// With another identity it is a stranger.
	view := s.view(tenant.ID)
	s.Delete(export).OK()
	s.Delete(kit.Namespaces + "/kcp-system/secrets/gadgets").OK()
	s.Create(kit.Example(t, "gadgets/export.yaml")).OK()
	s.ask(onSecrets)
	for _, url := range []string{kit.Gadgets, secrets, kit.Bindings} {
		view.Get(url).Want(http.StatusForbidden)
	}
}

func TestSchemasOfProtectedGroupsAndSelectableFields(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.Create(gadgetSchema(t, "example.io", "example.k8s.io", "metadata:\n",
		"metadata:\n  annotations: {api-approved.kubernetes.io: 'https://example.io/approval'}\n",
		"      served: true\n", "      served: true\n      selectableFields: [{jsonPath: .spec.colour}]\n")).OK()
	s.offer("first.gadgets.example.k8s.io")
	tenant := s.consumer()
	for _, colour := range []string{"red", "blue"} {
		tenant.Create(fmt.Sprintf("{apiVersion: example.k8s.io/v1, kind: Gadget, metadata: {name: %s}, spec: {colour: %[1]s}}",
			colour)).OK()
	}
	for _, client := range []*kit.Client{tenant.Client, s.view("*")} {
		client.Get("/apis/example.k8s.io/v1/gadgets?fieldSelector=spec.colour=red").Has(kit.Names, "red")
		client.Get("/apis/example.k8s.io/v1/gadgets?fieldSelector=spec.buttons=2").Want(http.StatusBadRequest, "not supported")
	}
}

func TestAChangedReferenceAlwaysGetsTheSameAnswer(t *testing.T) {
	t.Parallel()
	s, allowed, forbidden := newService(t), newService(t), newService(t)
	tenant := s.consumer()
	tenant.grant("User", "alice", mayAll)
	allowed.grant("User", "alice", mayBind)
	alice := tenant.as("alice")
	for _, version := range []string{"v1alpha1", "v1alpha2"} {
		for _, reference := range [][2]string{
			{allowed.Path, "gadgets"}, {forbidden.Path, "gadgets"}, {s.Path, "missing"}, {"root:missing", "gadgets"},
		} {
			url := strings.Replace(binding, "v1alpha2", version, 1)
			manifest := strings.Replace(kit.Binding("gadgets", reference[0], reference[1]), "v1alpha2", version, 1)
			for _, answer := range []*kit.Response{
				alice.Patch(url, manifest),
				alice.Put(url,
					strings.Replace(manifest, "metadata: {", "metadata: {resourceVersion: '"+alice.Get(url).Field(revision)+"', ", 1)),
				alice.Do(http.MethodPatch, url+"?fieldManager=test&force=true", "application/apply-patch+yaml", manifest),
			} {
				answer.Want(http.StatusUnprocessableEntity, "APIExport reference must not be changed")
			}
		}
	}
}

func TestBindCanBeGrantedToAWholeWorkspace(t *testing.T) {
	t.Parallel()
	s, tenant := newService(t), newSpace(t)
	for _, user := range []string{"system:serviceaccount:default:default", "alice"} {
		tenant.grant("User", user, mayAll)
	}
	master := coppicetest.Shared(t).MasterConfig(tenant.Path)
	with := func(key, value string) *kit.Client {
		config := rest.CopyConfig(master)
		config.Impersonate = rest.ImpersonationConfig{UserName: "alice", Extra: map[string][]string{key: {value}}}
		return kit.NewClient(t, config)
	}
	callers := []*kit.Client{
		tenant.robot(), with("authentication.kcp.io/scopes", "cluster:"+tenant.ID),
		with("authorization.kcp.io/warrant", `{"user":"bob","extra":{"authentication.kcp.io/scopes":["cluster:`+tenant.ID+`"]}}`),
	}
	s.grant("Group", "system:cluster:"+newSpace(t).ID, mayBind)
	for _, caller := range callers {
		caller.Post(kit.Bindings+"?dryRun=All", s.binding()).Want(http.StatusForbidden, "no permission to bind")
	}
	s.grant("Group", "system:cluster:"+tenant.ID, mayBind)
	for _, caller := range callers {
		caller.Post(kit.Bindings+"?dryRun=All", s.binding()).OK()
	}
}

func TestBindingsMirrorTheExportsExtraAnnotations(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tenant := s.consumer()
	for value, want := range map[string]string{"gold": "gold", "null": ""} {
		s.Patch(export, "{metadata: {annotations: {extra.apis.kcp.io/plan: basic}}}").OK()
		tenant.Await(binding, kit.Annotation("extra.apis.kcp.io/plan"), "basic")
		s.Patch(export, "{metadata: {annotations: {extra.apis.kcp.io/plan: "+value+"}}}").OK()
		tenant.Await(binding, kit.Annotation("extra.apis.kcp.io/plan"), want)
	}
}

func TestTwoBindingsToOneExportEachGrantTheirOwn(t *testing.T) {
	t.Parallel()
	s := newClaimant(t, onSecrets)
	tenant := s.consumer(onSecrets.within("matchLabels: {red: x}"))
	tenant.Post(kit.Bindings, strings.Replace(s.binding(onSecrets.within("matchLabels: {blue: x}")),
		`{name: "claimant"}`, "{name: second}", 1)).OK()
	m := follow(s.view("*"), allSecrets)
	for name, labels := range map[string]string{"red": "red: x", "blue": "blue: x", "both": "red: x, blue: x"} {
		tenant.Post(secrets, secret("name: "+name+", labels: {"+labels+"}")).OK()
	}
	m.await("red", "blue", "both")
	tenant.Delete(kit.Bindings + "/second").OK()
	m.watch.Want("DELETED", "blue")
	s.view("*").Get(allSecrets).Has(kit.Names, "both red")
}
