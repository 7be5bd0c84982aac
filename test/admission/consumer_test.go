package admission

import (
	"net/http"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const keepsProd = `request.operation != 'DELETE' || oldObject.metadata.name != 'prod'`

// view returns the admin's client for a consumer, through one of this workspace's exports.
func (s space) view(export string, consumer space) *kit.Client {
	s.T.Helper()
	return s.AtURL(kit.ShardOf(consumer.Client).Field(".spec.virtualWorkspaceURL") +
		"/services/apiexport/" + s.ID + "/" + export + "/clusters/" + consumer.ID)
}

func TestConsumersPolicyHoldsBesideTheProviders(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	consumer, other := consumerOf(t, provider), consumerOf(t, provider)
	provider.enforce("keep", "gadgets", `request.name != 'banned'`)
	consumer.enforce("keep", "gadgets", keepsProd)
	consumer.enforce("status", "gadgets/status", "false")
	for _, ws := range []space{consumer, other} {
		ws.Post(kit.Gadgets, kit.Gadget("name: prod")).OK()
		ws.Post(kit.Gadgets, kit.Gadget("name: banned")).Want(http.StatusUnprocessableEntity, "banned")
	}
	const status = "{status: {assembled: true}}"
	consumer.Delete(kit.Gadgets+"/prod").Want(http.StatusUnprocessableEntity, "'keep'")
	consumer.Delete(kit.Gadgets).Want(http.StatusUnprocessableEntity, "'keep'")
	consumer.Patch(kit.Gadgets+"/prod/status", status).Want(http.StatusUnprocessableEntity, "'status'")
	other.Delete(kit.Gadgets + "/prod").OK()

	// Another export's claim is no way round.
	claimant := newSpace(t)
	claim := `group: example.io, resource: gadgets, verbs: ["*"], identityHash: "` +
		provider.Get(kit.Exports+"/gadgets").Field(".status.identityHash") + `"`
	claimant.Create(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: other}, spec: {permissionClaims: [{` +
		claim + `}]}}`).OK()
	consumer.Create(kit.Binding("other", claimant.Path, "other")).OK()
	consumer.Patch(kit.Bindings+"/other", `{spec: {permissionClaims: [{`+claim+`, state: Accepted, selector: {matchAll: true}}]}}`).OK()
	claimant.view("other", consumer).Delete(kit.Gadgets+"/prod").Want(http.StatusUnprocessableEntity, "'keep'")

	view := provider.view("gadgets", consumer)
	view.Post(kit.Gadgets, kit.Gadget("name: banned")).Want(http.StatusUnprocessableEntity, "banned")
	view.Patch(kit.Gadgets+"/prod/status", status).OK()
	view.Delete(kit.Gadgets + "/prod").OK()
}

func TestConsumersPoliciesUseItsOwnParametersAndMutateFirst(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	consumer := consumerOf(t, provider)
	consumer.namespace("name: shop, annotations: {team: blue}")
	consumer.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: rules}, data: {name: mine}}`).OK()
	provider.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: rules}, data: {name: theirs}}`).OK()
	consumer.Post(validatingPolicies, policy("name", "gadgets", `paramKind: {apiVersion: v1, kind: ConfigMap},
  validations: [{expression: "object.metadata.name == params.data.name && namespaceObject.metadata.annotations.team == 'blue'"}]`)).OK()
	consumer.Post(validatingBindings,
		binding("name", `validationActions: [Deny], paramRef: {namespace: default, name: rules, parameterNotFoundAction: Deny}`)).OK()
	consumer.mutate("paint", "gadgets", `Object{spec: Object.spec{colour: "red", buttons: 3}}`)
	provider.Post(mutatingPolicies, policy("paint", "gadgets",
		`reinvocationPolicy: Never, mutations: [{patchType: ApplyConfiguration,
    applyConfiguration: {expression: 'Object{spec: Object.spec{colour: "blue"}}'}}]`)).OK()
	provider.Post(mutatingBindings, binding("paint", "")).OK()

	consumer.Post(gadgetsIn("shop"), kit.Gadget("name: theirs")).Want(http.StatusUnprocessableEntity, "'name'")
	consumer.Post(gadgetsIn("shop"), kit.Gadget("name: mine")).Has(".spec.buttons", "3").Has(".spec.colour", "blue")
	provider.view("gadgets", consumer).Patch(gadgetsIn("shop")+"/mine", "{spec: {buttons: 5}}").Has(".spec.buttons", "5")

	provider.Patch(kit.Exports+"/gadgets", "{spec: {maximalPermissionPolicy: {local: {}}}}").OK()
	consumer.AwaitCode(kit.Gadgets, http.StatusForbidden)
	consumer.master(t).Patch(gadgetsIn("shop")+"/mine", "{spec: {buttons: 6}}").Want(http.StatusForbidden,
		"only their labels and annotations")
}

func TestPolicyOnWorkspaces(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	top.Post(kit.Workspaces, kit.Workspace("team", "")).OK()
	team := space{&coppicetest.Workspace{Path: top.Path + ":team"}, top.In(top.Path + ":team")}
	team.Await("/apis/core.kcp.io/v1alpha1/logicalclusters/cluster", ".status.phase", "Ready")
	team.enforce("keep", "workspaces", keepsProd)
	team.mutate("label", "workspaces", `Object{metadata: Object.metadata{labels: {"team": "blue"}}}`)
	team.Post(kit.Workspaces, kit.Workspace("prod", "")).OK().Has(kit.Label("team"), "blue")
	team.Delete(kit.Workspaces+"/prod").Want(http.StatusUnprocessableEntity, "'keep'")
	team.Delete(kit.Workspaces).Want(http.StatusUnprocessableEntity, "'keep'")

	// Whoever creates a Workspace next may have rights that the policy's author lacks.
	for name, mutation := range map[string]string{
		"spec":  `Object{spec: Object.spec{cluster: "0123456789abcdef"}}`,
		"order": `Object{metadata: Object.metadata{annotations: {"coppice.dev/anything": "true"}}}`,
	} {
		team.mutate(name, "workspaces", mutation)
		team.Post(kit.Workspaces, kit.Workspace("a", "")).Want(http.StatusForbidden, "only their labels and annotations")
		team.Delete(mutatingBindings + "/" + name).OK()
	}
	top.Delete(kit.Workspaces + "/team").OK()
	top.AwaitCode(kit.Workspaces+"/team", http.StatusNotFound)
}

func TestWebhookThatNamesABoundResourceIsWarnedOf(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	consumer := consumerOf(t, provider)
	provider.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	warning := func(ws space, collection, rule string) string {
		return ws.Post(collection+dryRun, configuration("a", someURL, rule)).OK().Header.Get("Warning")
	}
	for _, collection := range []string{validatingWebhooks, mutatingWebhooks} {
		kit.Contains(t, warning(consumer, collection, rule("gadgets/status")), "will not be called for gadgets.example.io")
		kit.Contains(t, warning(consumer, collection,
			`{operations: [DELETE], apiGroups: [tenancy.kcp.io], apiVersions: ["*"], resources: ["*"]}`), "workspaces.tenancy.kcp.io")
		if got := warning(consumer, collection, rule("configmaps")) + warning(provider, collection, rule("gadgets")); got != "" {
			t.Errorf("a webhook that will be called is warned of: %s", got)
		}
	}
}
