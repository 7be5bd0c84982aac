package admission

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestWebhookActsInItsOwnWorkspaceOnly(t *testing.T) {
	t.Parallel()
	ws, other, h := newSpace(t), newSpace(t), newHook(t, deny)
	child := ws.child(t)
	for i := range 5 {
		name := fmt.Sprintf("name: c%d", i)
		ws.Post(validatingWebhooks, h.on("guard", "configmaps")).OK()
		ws.Create(kit.ConfigMap(name)).Want(http.StatusBadRequest, `admission webhook "guard.example.io" denied the request: not today`)
		other.Create(kit.ConfigMap(name)).OK()
		child.Create(kit.ConfigMap(name)).OK()
		ws.Delete(validatingWebhooks + "/guard").OK()
		ws.Create(kit.ConfigMap(name)).OK()
	}
	h.wantCalls(t, "c0", "c1", "c2", "c3", "c4")
	if got := objectOf(t, h.calls()[0]).Annotations["kcp.io/cluster"]; got != ws.ID {
		t.Errorf("the webhook saw the cluster %q, want %q", got, ws.ID)
	}
	if credential := h.headers.Get("Authorization"); credential != "" {
		t.Errorf("the webhook was sent the credential %q", credential)
	}
}

func TestMutatingWebhookChangesEveryKindOfObject(t *testing.T) {
	t.Parallel()
	ws, mutator, validator := newSpace(t), newHook(t,
		patchWith(`[{"op":"add","path":"/metadata/labels","value":{"seen":"yes"}}]`)), newHook(t, allow)
	ws.Create(kit.CRD("Widget", "Namespaced", "")).OK()
	ws.Post(mutatingWebhooks, mutator.on("label", "*")).OK()
	ws.Post(validatingWebhooks, validator.on("look", "*")).OK()
	ws.Create(kit.ConfigMap("name: a")).Has(kit.Label("seen"), "yes")
	ws.Create(`{apiVersion: example.io/v1, kind: Widget, metadata: {name: b}}`).Has(kit.Label("seen"), "yes")
	ws.Patch(kit.ConfigMaps+"/a", `{metadata: {labels: {seen: "no"}}}`).Has(kit.Label("seen"), "yes")
	ws.Get(kit.ConfigMaps+"/a").Has(kit.Label("seen"), "yes")
	validator.wantCalls(t, "a", "b", "a")
	if labels := objectOf(t, validator.calls()[0]).Labels; labels["seen"] != "yes" {
		t.Errorf("the validating webhook saw the labels %v", labels)
	}
}

func TestWebhookSelectorsAndConditions(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	byNamespace, byObject, byCondition, ofNamespaces := newHook(t, allow), newHook(t, allow), newHook(t, allow), newHook(t, allow)
	const selector = `{matchLabels: {watched: "yes"}}`
	ws.Post(validatingWebhooks, byNamespace.on("a", "configmaps", "namespaceSelector: "+selector)).OK()
	ws.Post(validatingWebhooks, byObject.on("b", "configmaps", "objectSelector: "+selector)).OK()
	ws.Post(mutatingWebhooks, ofNamespaces.on("c", "namespaces", "namespaceSelector: "+selector)).OK()
	ws.Post(mutatingWebhooks, byCondition.on("d", "configmaps",
		`matchConditions: [{name: c, expression: "request.name == 'named' && authorizer.requestResource.check('delete').allowed()"}]`)).OK()
	ws.namespace(`name: watched, labels: {watched: "yes"}`)
	ws.namespace(`name: plain`)

	ws.Create(kit.ConfigMap("name: inside, namespace: watched")).OK()
	ws.Create(kit.ConfigMap(`name: labelled, namespace: plain, labels: {watched: "yes"}`)).OK()
	ws.Create(kit.ConfigMap("name: named, namespace: plain")).OK()
	ws.Patch(kit.Namespaces+"/plain", `{metadata: {labels: {watched: "yes"}}}`).OK()
	ws.Create(kit.ConfigMap("name: later, namespace: plain")).OK()
	ws.Delete(kit.Namespaces + "/watched").OK()

	byNamespace.wantCalls(t, "inside", "later")
	byObject.wantCalls(t, "labelled")
	byCondition.wantCalls(t, "named")
	ofNamespaces.wantCalls(t, "watched", "plain", "watched")
}

func TestWebhookMatchPolicy(t *testing.T) {
	t.Parallel()
	ws, equivalent, exact := newSpace(t), newHook(t, patchWith(`[{"op":"add","path":"/spec","value":{"n":1}}]`)), newHook(t, deny)
	const onlyV1 = `{operations: [CREATE], apiGroups: [example.io], apiVersions: [v1], resources: [things]}`
	ws.Create(twoVersions("strategy: None")).OK()
	ws.Post(mutatingWebhooks, configuration("equivalent", clientConfig(equivalent.server), onlyV1)).OK()
	ws.Post(validatingWebhooks, configuration("exact", clientConfig(exact.server), onlyV1, "matchPolicy: Exact")).OK()
	ws.Create(`{apiVersion: example.io/v2, kind: Thing, metadata: {name: a}}`).Has(".spec.n", "1").Has(".apiVersion", "example.io/v2")
	if call := equivalent.calls()[0]; call.Kind.Version != "v1" || call.RequestKind.Version != "v2" {
		t.Errorf("the webhook got %v for %v", call.Kind, call.RequestKind)
	}
	exact.wantCalls(t)
}

func TestWebhookReinvocation(t *testing.T) {
	t.Parallel()
	ws, again, once := newSpace(t), newHook(t, allow), newHook(t, allow)
	ws.Post(mutatingWebhooks, again.on("a", "configmaps", "reinvocationPolicy: IfNeeded")).OK()
	ws.Post(mutatingWebhooks, once.on("b", "configmaps")).OK()
	ws.Create(kit.ConfigMap("name: unchanged")).OK()
	ws.Post(mutatingWebhooks, newHook(t, patchWith(`[{"op":"add","path":"/data","value":{"k":"v"}}]`)).on("c", "configmaps")).OK()
	ws.Create(kit.ConfigMap("name: changed")).Has(".data.k", "v")
	again.wantCalls(t, "unchanged", "changed", "changed")
	once.wantCalls(t, "unchanged", "changed")
}

func TestWebhookSeesDryRunsAndDeletesAndWarns(t *testing.T) {
	t.Parallel()
	ws, h := newSpace(t), newHook(t, func(*review) verdict { return verdict{Allowed: true, Warnings: []string{"mind the gap"}} })
	ws.Post(validatingWebhooks, h.on("warn", "configmaps")).OK()
	kit.Contains(t, ws.Post(kit.ConfigMaps+dryRun, kit.ConfigMap("name: a")).OK().Header.Get("Warning"), "mind the gap")
	ws.Create(kit.ConfigMap("name: a")).OK()
	ws.Delete(kit.ConfigMaps + "/a").OK()
	h.wantCalls(t, "a", "a", "a")
	if calls := h.calls(); !*calls[0].DryRun || *calls[1].DryRun || calls[2].Operation != "DELETE" || len(calls[2].OldObject.Raw) == 0 {
		t.Errorf("want a dry run, a create and a delete with its object, got %v", calls)
	}
}

func TestWebhookWithServiceFailsClearly(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(validatingWebhooks, configuration("svc", `clientConfig: {service: {namespace: default, name: hook}}`, rule("*/*"))).
		Has(".webhooks[0].clientConfig.service.port", "443")
	ws.Create(kit.ConfigMap("name: a")).Want(http.StatusInternalServerError, `"svc.example.io"`, "a workspace has no Services")
	// Its own kind is exempt, so the configuration can be mended.
	ws.Do(http.MethodPatch, validatingWebhooks+"/svc", "application/strategic-merge-patch+json",
		`{webhooks: [{name: svc.example.io, failurePolicy: Ignore}]}`).
		Has(".metadata.generation", "2")
	ws.Create(kit.ConfigMap("name: a")).OK()
}

func TestProvidersWebhooksActOnBoundResources(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	first, second := consumerOf(t, provider), consumerOf(t, provider)
	painter, consumers := newHook(t, patchWith(`[{"op":"replace","path":"/spec/colour","value":"blue"}]`)), newHook(t, deny)
	provider.Post(mutatingWebhooks, painter.on("paint", "*")).OK()
	provider.Post(validatingWebhooks, newHook(t, deny).on("strict", "*", `namespaceSelector: {matchLabels: {strict: "yes"}}`)).OK()
	first.Post(validatingWebhooks, consumers.on("mine", "gadgets")).OK()
	first.namespace(`name: shop, labels: {strict: "yes"}`)
	second.namespace(`name: shop`)

	first.Post(kit.Gadgets, kit.Gadget("name: a")).Has(".spec.colour", "blue")
	first.Post(gadgetsIn("shop"), kit.Gadget("name: b")).Want(http.StatusBadRequest, "strict.example.io")
	second.Post(gadgetsIn("shop"), kit.Gadget("name: c")).OK()
	first.Create(kit.ConfigMap("name: private, namespace: shop")).OK()

	consumers.wantCalls(t)
	painter.wantCalls(t, "a", "b", "c")
	for i, want := range []string{first.ID, first.ID, second.ID} {
		if got := objectOf(t, painter.calls()[i]).Annotations["kcp.io/cluster"]; got != want {
			t.Errorf("call %d has the cluster %q, want %q", i, got, want)
		}
	}
}

func TestConsumerDoesNotLearnTheProvidersURL(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	consumer := consumerOf(t, provider)
	provider.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	// Without its authority, the webhook's certificate is refused.
	untrusted := fmt.Sprintf(`clientConfig: {url: "%s/secret-path"}`, newHook(t, allow).server.URL)
	provider.Post(validatingWebhooks, configuration("broken", untrusted, rule("gadgets"))).OK()
	provider.Post(kit.Gadgets, kit.Gadget("name: a")).Want(http.StatusInternalServerError, "secret-path", "certificate")
	answer := consumer.Post(kit.Gadgets, kit.Gadget("name: a")).Want(http.StatusInternalServerError,
		`failed calling webhook "broken.example.io"`)
	if strings.Contains(string(answer.Body), "secret-path") || strings.Contains(string(answer.Body), "127.0.0.1") {
		t.Errorf("the consumer was told the address: %s", answer)
	}
}

const newEvents = "/apis/events.k8s.io/v1/namespaces/default/events"

func newEvent(name string) string {
	return `{metadata: {name: ` + name + `}, eventTime: "2026-01-01T00:00:00.000000Z", type: Normal, reason: R, action: A,
  reportingController: example.io/c, reportingInstance: i, regarding: {namespace: default}}`
}

func TestBothEventGroupsAreEquivalent(t *testing.T) {
	t.Parallel()
	ws, h := newSpace(t), newHook(t, patchWith(`[{"op":"add","path":"/message","value":"from the core form"}]`))
	const coreEvents = `{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [events]}`
	ws.Post(mutatingWebhooks, configuration("core", clientConfig(h.server), coreEvents)).OK()
	ws.Post(quotasIn("default"), quota("q", `count/events: "1"`)).OK()
	ws.Post(newEvents, newEvent("a")).Has(".note", "from the core form")
	ws.Post(newEvents, newEvent("b")).Want(http.StatusForbidden, "exceeded quota")
}

func TestChildWorkspacesAnswerToTheRoot(t *testing.T) {
	t.Parallel()
	ws, h := newSpace(t), newHook(t, deny)
	ws.Post(validatingWebhooks, h.on("mine", "workspaces")).OK()
	ws.child(t)
	h.wantCalls(t)
}
