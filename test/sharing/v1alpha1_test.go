package sharing

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	oldExports  = "/apis/apis.kcp.io/v1alpha1/apiexports"
	oldBindings = "/apis/apis.kcp.io/v1alpha1/apibindings"
	claims      = ".spec.permissionClaims[*]"
)

func oldExport(spec string) string {
	return "{apiVersion: apis.kcp.io/v1alpha1, kind: APIExport, metadata: {name: gadgets}, spec: {" + spec + "}}"
}

func (s service) oldBinding(answers ...string) string {
	return strings.Replace(s.binding(answers...), "v1alpha2", "v1alpha1", 1)
}

// eachCreate runs a test for each way of making an object.
func eachCreate(t *testing.T, test func(t *testing.T, create func(in space, collection, manifest string) *kit.Response)) {
	t.Parallel()
	t.Run("create", func(t *testing.T) {
		test(t, func(in space, collection, manifest string) *kit.Response { return in.Post(collection, manifest) })
	})
	t.Run("apply", func(t *testing.T) {
		test(t, func(in space, collection, manifest string) *kit.Response {
			apply(in.Client, collection+"/gadgets", manifest).OK()
			return apply(in.Client, collection+"/gadgets", manifest)
		})
	})
}

func TestAServiceWrittenInV1alpha1Works(t *testing.T) {
	eachCreate(t, func(t *testing.T, create func(space, string, string) *kit.Response) {
		s, tenant := service{space: newSpace(t), export: "gadgets"}, newSpace(t)
		s.grant("User", "controller", mayEnter, onContent(every))
		s.Create(gadgetSchema(t)).OK()
		create(s.space, oldExports, oldExport(`latestResourceSchemas: [first.gadgets.example.io],
  permissionClaims: [{resource: secrets, all: true}, {resource: configmaps, resourceSelector: [{name: one}]}]`)).
			Has(".spec.identity.secretRef.name", "gadgets").Has(".spec.latestResourceSchemas[*]", "first.gadgets.example.io").Has(claims+
			".all", "true").Has(claims+".resourceSelector[*].name", "one")
		s.Get(export).Has(".spec.resources[0]",
			`{"group":"example.io","name":"gadgets","schema":"first.gadgets.example.io","storage":{"crd":{}}}`).Has(claims+".verbs[*]",
			"* *")

		create(tenant, oldBindings, s.oldBinding("{resource: secrets, all: true, state: Accepted}",
			"{resource: configmaps, resourceSelector: [{name: one}], state: Rejected}")).
			Has(phase, "Bound").Has(claims+".resourceSelector[*].name", "one").Has(".status.appliedPermissionClaims[*].all",
			"true").Has(".metadata.finalizers[*]", "apis.kcp.io/apibinding-finalizer")
		tenant.Get(binding).Has(claims+".selector.matchAll", "true true").Has(claims+".verbs[*]", "* *").Has(claims+".state",
			"Accepted Rejected")
		s.view(tenant.ID).Post(secrets, secret("name: a")).OK()
		s.view(tenant.ID).Get(kit.ConfigMaps).Want(http.StatusForbidden)

		// A write in the newer version keeps what only the older one can say.
		tenant.Patch(binding, "{metadata: {labels: {a: b}}}").OK()
		tenant.Get(oldBindings).Has(".items[*]"+claims+".resourceSelector[*].name", "one")
	})
}

func TestAClientOfV1alpha1DoesNotWidenAClaim(t *testing.T) {
	t.Parallel()
	reading := claimOn("", "secrets", "get, list")
	s := newService(t, reading+", defaultSelector: {matchLabels: {a: b}}")
	tenant := s.consumer(reading.within("matchLabels: {a: b}"))
	for _, object := range []struct {
		in             space
		url, old, kind string
	}{{s.space, export, oldExports + "/gadgets", "APIExport"}, {tenant, binding, oldBindings + "/gadgets", "APIBinding"}} {
		ws, before := object.in, object.in.Get(object.url)
		for _, write := range []func() *kit.Response{
			func() *kit.Response { return ws.Put(object.old, string(ws.Get(object.old).OK().Body)) },
			func() *kit.Response { return ws.Patch(object.old, "{metadata: {labels: {patched: once}}}") },
			func() *kit.Response {
				return ws.Do(http.MethodPatch, object.old, "application/json-patch+json",
					"[{op: add, path: /metadata/labels/patched, value: twice}]")
			},
			func() *kit.Response {
				spec := ""
				if object.kind == "APIBinding" {
					spec = ", spec: {reference: " + before.Field(".spec.reference") + "}"
				}
				return apply(ws.Client, object.old,
					fmt.Sprintf("{apiVersion: apis.kcp.io/v1alpha1, kind: %s, metadata: {name: gadgets, labels: {applied: once}}%s}",
						object.kind, spec))
			},
		} {
			write().OK()
			ws.Get(object.url).Has(".spec", before.Field(".spec")).Has(".metadata.annotations", before.Field(".metadata.annotations")).
				Has(".metadata.generation", before.Field(".metadata.generation"))
		}
	}
	tenant.Do(http.MethodPatch, oldBindings+"/gadgets", "application/json-patch+json",
		"[{op: replace, path: /spec/permissionClaims/0/state, value: Rejected}]").OK()
	tenant.Get(binding).Has(claims+".state", "Rejected").Has(claims+".verbs[*]", "get list").Has(claims+".selector.matchLabels.a", "b")
}

func TestV1alpha1IsHeldToTheSameRules(t *testing.T) {
	t.Parallel()
	s, tenant := newService(t, onSecrets), newSpace(t)
	for spec, cause := range map[string]string{
		"latestResourceSchemas: [gadgets]":                                     "<prefix>.<plural>.<group>",
		"latestResourceSchemas: [a.gadgets.example.io, b.gadgets.example.io]":  "Duplicate",
		"permissionClaims: [{group: example.io, resource: things, all: true}]": "identityHash is required",
	} {
		tenant.Post(oldExports, oldExport(spec)).Want(http.StatusForbidden, cause)
	}
	tenant.Post(oldExports, oldExport("permissionClaims: [{resource: secrets}]")).Want(http.StatusUnprocessableEntity,
		`either "all" or "resourceSelector"`)
	const accepted = "{resource: secrets, all: true, state: Accepted}"
	tenant.Post(oldBindings, s.oldBinding(accepted, accepted)).Want(http.StatusForbidden, "Duplicate")
	tenant.grant("User", "alice", mayAll)
	tenant.as("alice").Post(oldBindings, s.oldBinding()).Want(http.StatusForbidden, "no permission to bind")

	// Any client can write the annotation, so what it holds must not be stored unchecked.
	for _, carried := range []string{"not JSON", `[{"resource":"secrets","verbs":["get","get"]}]`} {
		manifest := strings.Replace(s.oldBinding(accepted), "metadata: {",
			fmt.Sprintf("metadata: {annotations: {apis.v1alpha2.kcp.io/acceptable-permission-claims: %q}, ", carried), 1)
		tenant.Post(oldBindings, manifest).Want(http.StatusBadRequest, "acceptable-permission-claims is malformed")
	}
}

func TestAnAnnotationCannotBreakTheListsOfV1alpha1(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant := s.consumer(onSecrets.accepted())
	const damage = "{metadata: {annotations: {apis.v1alpha2.kcp.io/v1alpha1-permission-claims: not JSON}}}"
	tenant.Patch(binding, damage).Want(http.StatusUnprocessableEntity, "v1alpha1-permission-claims")
	s.Patch(export, damage).Want(http.StatusUnprocessableEntity, "v1alpha1-permission-claims")
	s.view("*").Get(oldBindings).Has(kit.Names, "gadgets")
	s.Get(oldExports).Has(kit.Names, "gadgets")
}

func TestAppliesInBothVersionsShareOneObject(t *testing.T) {
	t.Parallel()
	reading := claimOn("", "secrets", "get")
	s, tenant := newService(t, reading), newSpace(t)
	force := func(url, manager, manifest string) *kit.Response {
		return tenant.Do(http.MethodPatch, url+"?force=true&fieldManager="+manager, "application/apply-patch+yaml", manifest)
	}
	force(binding, "new", s.binding(reading.within("matchLabels: {a: b}"))).OK()
	force(oldBindings+"/gadgets", "old", s.oldBinding("{resource: secrets, state: Rejected}")).Has(claims+".state", "Rejected")
	tenant.Get(binding).Has(claims+".verbs[*]", "get").Has(claims+".selector", `{"matchLabels":{"a":"b"}}`)
	force(oldBindings+"/gadgets", "old", s.oldBinding("{resource: secrets, all: true, state: Accepted}")).OK()
	tenant.Get(binding).Has(claims+".selector", `{"matchAll":true}`)
	force(oldBindings+"/gadgets", "old", s.oldBinding()).Has(claims, "")
}

func TestAResourceSelectorGrantsNoMoreThanItSays(t *testing.T) {
	t.Parallel()
	const (
		all   = "resource: secrets, all: true"
		named = "resource: secrets, resourceSelector: [{namespace: default, name: one}, {namespace: shop}]"
	)
	for side, claim := range map[string]struct{ asked, accepted string }{"binding": {all, named}, "export": {named, all}} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			s, tenant := newService(t), newSpace(t)
			s.Patch(oldExports+"/gadgets", "{spec: {permissionClaims: [{"+claim.asked+"}]}}").OK()
			tenant.Post(kit.Namespaces, "{metadata: {name: shop}}").OK()
			for _, metadata := range []string{
				"name: one", "name: two", "name: one, namespace: kube-system", "name: three, namespace: shop",
			} {
				tenant.Create(secret(metadata)).OK()
			}
			tenant.Post(oldBindings, s.oldBinding("{"+claim.accepted+", state: Accepted}")).OK()
			s.awaitClaims(tenant)

			view := s.view(tenant.ID)
			view.Get(secrets + "/one").OK()
			view.Get(secrets + "/two").Want(http.StatusNotFound)
			view.Patch(secrets+"/two", "{stringData: {a: b}}").Want(http.StatusNotFound)
			view.Delete(secrets + "/two").Want(http.StatusNotFound)
			view.Post(secrets, secret("name: four")).Want(http.StatusForbidden, "does not cover")
			view.Get(allSecrets).Has(kit.Names, "one three")
			listed := s.view("*").Get(allSecrets).Has(kit.Names, "one three")

			watch := s.view("*").Watch(allSecrets + "?watch=true&resourceVersion=" + listed.Field(revision))
			tenant.Patch(secrets+"/two", "{stringData: {a: b}}").OK()
			tenant.Delete(secrets + "/two").OK()
			view.Post(kit.Namespaces+"/shop/secrets", secret("name: four")).OK()
			watch.Want("ADDED", "four")
		})
	}
}

func TestAChangedResourceSelectorReachesTheWatch(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant := s.consumer(onSecrets.accepted())
	tenant.Create(secret("name: one")).OK()
	tenant.Create(secret("name: two")).OK()
	watch := s.view("*").Watch(allSecrets + "?watch=true&resourceVersion=" +
		s.view("*").Get(allSecrets).Has(kit.Names, "one two").Field(revision))
	// This is the form in which such a claim has always been stored.
	tenant.Patch(binding, `{metadata: {annotations: {apis.v1alpha2.kcp.io/v1alpha1-permission-claims:
  '[{"group":"","resource":"secrets","state":"Accepted","resourceSelector":[{"name":"one"}]}]'}}}`).OK()
	s.view(tenant.ID).Get(secrets + "/two").Want(http.StatusNotFound)
	watch.Want("DELETED", "two")
}
