package sharing

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const resourceNames = ".resources[*].name"

func sorted(words string) string {
	return strings.Join(slices.Sorted(strings.FieldsSeq(words)), " ")
}

func wantSet(t *testing.T, got string, want ...string) {
	t.Helper()
	if sorted(got) != sorted(strings.Join(want, " ")) {
		t.Fatalf("got %q, want %q in any order", got, want)
	}
}

func TestDiscoveryAndOpenAPIDescribeExactlyTheVirtualWorkspace(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets, claimOn("", "serviceaccounts", every))
	s.Create(gadgetSchema(t, "gadget", "gizmo", "Gadget", "Gizmo", "[gd]", "[gz]",
		"{status: {}}", "{status: {}, scale: {specReplicasPath: .spec.buttons, statusReplicasPath: .status.buttons}}")).OK()
	s.offer("first.gadgets.example.io", "first.gizmos.example.io")
	tenant := s.consumer(claimOn("", "serviceaccounts", every).accepted())
	tenant.Create(kit.CRD("Private", "Cluster", "")).OK()
	for _, cluster := range []string{"*", tenant.ID} {
		view := s.view(cluster)
		wantSet(t, view.Get("/apis").OK().Field(".groups[*].versions[*].groupVersion"),
			"example.io/v1", "apis.kcp.io/v1alpha1", "apis.kcp.io/v1alpha2")
		wantSet(t, view.Get("/apis/example.io/v1").OK().Field(resourceNames), "gadgets", "gadgets/status", "gizmos", "gizmos/status")
		wantSet(t, view.Get("/api/v1").OK().Field(resourceNames), "secrets", "serviceaccounts")
		view.Get("/apis/apis.kcp.io/v1alpha2").Has(resourceNames, "apibindings").Has(".resources[0].verbs[*]", "get list watch")

		for _, document := range []string{"/openapi/v3/apis/example.io/v1", "/openapi/v2"} {
			if body := string(view.Get(document).Want(http.StatusOK, "io.example.v1.Gadget",
				"io.example.v1.Gizmo").Body); strings.Contains(body, "Private") {
				t.Errorf("%s describes the consumer's own CRD", document)
			}
		}
		if body := string(view.Get("/openapi/v3/api/v1").Want(http.StatusOK, "/secrets").Body); strings.Contains(body, "/configmaps") {
			t.Error("OpenAPI describes a resource that is not claimed")
		}
	}
	tenant.Create("{apiVersion: example.io/v1, kind: Gizmo, metadata: {name: a}}").OK()
	s.view(tenant.ID).Get("/apis/example.io/v1/namespaces/default/gizmos/a/scale").Want(http.StatusNotFound)
	s.view(tenant.ID).Post("/api/v1/namespaces/default/serviceaccounts/default/token", "{spec: {}}").Want(http.StatusNotFound)

	s.offer("first.gizmos.example.io")
	s.view("*").Get(allGadgets).Want(http.StatusNotFound)
	tenant.Get(allGadgets).OK()
	view := s.view("*")
	s.Delete(export).OK()
	view.Get("/apis/example.io/v1/gizmos").Want(http.StatusForbidden)
}

func TestAURLOfTheWrongShapeSaysWhichIsExpected(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tenant := s.consumer()
	base := s.as("controller").AtURL(s.url())
	for _, rest := range []string{"", "/", "/api", "/apis/example.io/v1/gadgets", "/clusters", "/" + tenant.ID + "/api"} {
		if status := base.Get(rest).Want(http.StatusNotFound,
			"/services/apiexport/<workspace>/<export>/clusters/<id or *>"); status.Field(".kind") != "Status" {
			t.Errorf("want a Status from %s", status)
		}
	}
	base.Post("/clusters/*"+kit.Gadgets, kit.Gadget("name: a")).Want(http.StatusMethodNotAllowed, "in the `*` logical cluster")
	base.Delete("/clusters/*" + kit.Gadgets).Want(http.StatusMethodNotAllowed)
	base.Get("/clusters/*" + allGadgets + ":" + s.identity).Want(http.StatusNotFound)
	base.Get("/clusters/system:admin" + kit.Gadgets).Want(http.StatusForbidden)
}

func TestWritesThroughTheVirtualWorkspaceAreOrdinaryWrites(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tenant := s.consumer()
	view := s.view(tenant.ID)
	view.Patch(kit.Gadgets+"/a", "{spec: {buttons: 1}}").Want(http.StatusNotFound)
	apply(view, kit.Gadgets+"/a", kit.Gadget("name: a")).Want(http.StatusCreated).Has(".spec.colour", "green").Has(clusterOf, tenant.ID)
	view.Patch(kit.Gadgets+"/a/status", "{status: {assembled: true}}").OK()
	tenant.Get(kit.Gadgets+"/a").Has(".status.assembled", "true")
	view.Patch(kit.Gadgets+"/a", "{spec: {buttons: 13}}").Want(http.StatusUnprocessableEntity, "at most 12 buttons")
	view.Post("/apis/example.io/v1/namespaces/missing/gadgets", kit.Gadget("name: a")).Want(http.StatusNotFound, "missing")

	s.grant("User", "patcher", mayEnter, onContent("patch"))
	apply(s.viewAs("patcher", tenant.ID), kit.Gadgets+"/b", kit.Gadget("name: b")).Want(http.StatusForbidden)

	tenant.Create("{apiVersion: v1, kind: ResourceQuota, metadata: {name: one}, spec: {hard: {count/gadgets.example.io: 1}}}").OK()
	view.Post(kit.Gadgets, kit.Gadget("name: b")).Want(http.StatusForbidden, "exceeded quota")
}

// denyNamed refuses objects of that name, and says who asked.
func denyNamed(ws space, denied string) {
	ws.T.Helper()
	ws.Create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: deny}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], resources: [gadgets, secrets], operations: [CREATE]}]},
  validations: [{expression: "object.metadata.name != '%s'", messageExpression: "'not for ' + request.userInfo.username"}]}}`, denied)).OK()
	ws.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: deny},
  spec: {policyName: deny, validationActions: [Deny]}}`).OK()
}

func TestAdmissionThroughTheVirtualWorkspaceIsThatOfTheResourcesOwner(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	onGadgets := claimOn("example.io", "gadgets", every).of(s.identity)
	other, tenant := newClaimant(t, onGadgets), s.consumer(onSecrets.accepted())
	other.bindIn(tenant, onGadgets.accepted())
	denyNamed(s.space, "provider")
	denyNamed(tenant, "consumer")
	for _, view := range []*kit.Client{s.view(tenant.ID), other.view(tenant.ID)} {
		view.Post(kit.Gadgets, kit.Gadget("name: provider")).Want(http.StatusUnprocessableEntity, "not for controller")
	}
	// The consumer's policy spares the resource's own provider, and nobody else.
	s.view(tenant.ID).Post(kit.Gadgets+"?dryRun=All", kit.Gadget("name: consumer")).OK()
	other.view(tenant.ID).Post(kit.Gadgets, kit.Gadget("name: consumer")).Want(http.StatusUnprocessableEntity, "not for controller")
	s.view(tenant.ID).Post(secrets, secret("name: consumer")).Want(http.StatusUnprocessableEntity, "not for controller")
	s.view(tenant.ID).Post(secrets, secret("name: provider")).OK()
}

func TestListsPageAcrossConsumers(t *testing.T) {
	t.Parallel()
	s, rival := newService(t, onSecrets), newService(t, onSecrets)
	var want []string
	for i := range 12 {
		owner := []service{s, s, rival}[i%3]
		tenant := owner.consumer(onSecrets.within("matchLabels: {shared: always}"))
		tenant.Post(secrets, secret("name: private")).OK()
		for j := range i % 4 {
			metadata := fmt.Sprintf("name: o%d-%d, labels: {shared: always}", i, j)
			tenant.Post(secrets, secret(metadata)).OK()
			if created := tenant.Post(kit.Gadgets, kit.Gadget(metadata)).OK(); owner.ID == s.ID {
				want = append(want, created.Field(name))
			}
		}
	}
	view := s.view("*")
	for _, collection := range []string{allGadgets, allSecrets, secrets} {
		for _, limit := range []int{1, 2, 5, len(want), 500} {
			var got []string
			for token, more := "", true; more; more = token != "" {
				page := view.Get(fmt.Sprintf("%s?limit=%d&continue=%s", collection, limit,
					url.QueryEscape(token))).Has(".metadata.remainingItemCount", "")
				names := strings.Fields(page.Field(kit.Names))
				if len(names) > limit {
					t.Fatalf("more than %d items in %s", limit, page)
				}
				got, token = append(got, names...), page.Field(".metadata.continue")
			}
			wantSet(t, strings.Join(got, " "), want...)
		}
		// These two forms must not fall back on what a master gets, which is every identity and every workspace.
		wantSet(t,
			view.With("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").Get(collection).OK().Field(kit.Names),
			want...)
		wantSet(t, view.With("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Get(collection).OK().Field(".rows[*].cells[1]"),
			want...)
		view.Get(collection+"?fieldSelector=metadata.name="+want[0]).Has(kit.Names, want[0])
		view.Get(collection+"?labelSelector=shared!=always").Has(kit.Names, "")
	}
}

func TestKubectlAppliesALargeCRDThroughTheVirtualWorkspace(t *testing.T) {
	t.Parallel()
	onCRDs := claimOn("apiextensions.k8s.io", "customresourcedefinitions", every)
	s := newService(t, onCRDs)
	tenant := s.consumer(onCRDs.accepted())
	var properties string
	for i := range 500 {
		properties += fmt.Sprintf("p%d: {type: object, description: Part %[1]d., properties: "+
			"{sizes: {type: array, items: {type: integer, minimum: 1}}}},", i)
	}
	manifest := kit.CRD("Large", "Cluster", properties)
	kubectl := kit.NewCommand(t, "kubectl", coppicetest.Kubeconfig(t, s.view(tenant.ID).Config))
	kubectl.Run(string(kit.JSON(t, manifest)), "apply", "-f", "-")
	const schema = ".spec.versions[0].schema"
	tenant.Get(kit.CRDs+"/larges.example.io").Has(schema, s.Post(kit.CRDs+"?dryRun=All", manifest).OK().Field(schema))
	tenant.Create("{apiVersion: example.io/v1, kind: Large, metadata: {name: a}}").OK()

	kubectl.Run(kit.Example(t, "gadgets/gadget.yaml"), "apply", "-f", "-")
	kit.Contains(t, kubectl.Run("", "explain", "gadgets.spec.colour"), "The colour of the casing.")
	kit.Contains(t, kubectl.Run("", "get", "gd", "-A", "--server", s.url()+"/clusters/*"), "doorbell", "green")
}

// This test runs alone, since a workspace that turns inactive ends every watch across the shard.
func TestAnInactiveConsumerRefusesItsProviderToo(t *testing.T) {
	s := newService(t)
	tenant := s.consumer()
	tenant.Patch(kit.LogicalCluster, `{metadata: {annotations: {internal.kcp.io/inactive: "true"}}}`).OK()
	s.view(tenant.ID).Post(kit.Gadgets, kit.Gadget("name: a")).Want(http.StatusForbidden, "inactive")
	tenant.Patch(kit.LogicalCluster, "{metadata: {annotations: {internal.kcp.io/inactive: null}}}").OK()
	s.view(tenant.ID).Post(kit.Gadgets, kit.Gadget("name: a")).OK()
}
