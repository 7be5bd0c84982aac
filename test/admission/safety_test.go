package admission

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestConfigurationCannotBlockTheDeletionOfItsWorkspace(t *testing.T) {
	t.Parallel()
	parent, provider := newSpace(t), newProvider(t)
	ws := parent.child(t)
	ws.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	ws.Post(kit.Gadgets, kit.Gadget("name: held, finalizers: [example.io/hold]")).OK()
	ws.Create(kit.ConfigMap("name: held, finalizers: [example.io/hold]")).OK()
	ws.Post(quotasIn("default"), quota("none", `configmaps: "0", resourcequotas: "0"`)).OK()
	ws.enforce("never", "*/*", "false")
	provider.enforce("never", "gadgets", "false")
	// The finalizer keeps the configuration in force while the rest of the content goes.
	ws.Post(validatingWebhooks, newHook(t, deny).on("never", "*/*")).OK()
	ws.Patch(validatingWebhooks+"/never", `{metadata: {finalizers: [example.io/hold]}}`).OK()
	const release = `{metadata: {finalizers: null}}`
	ws.Patch(kit.ConfigMaps+"/held", release).Want(http.StatusUnprocessableEntity, "'never'")
	ws.Patch(kit.LogicalCluster, `{metadata: {labels: {a: b}}}`).OK()

	name := strings.TrimPrefix(ws.Path, parent.Path+":")
	parent.Delete(kit.Workspaces + "/" + name).OK()
	for _, held := range []string{kit.ConfigMaps + "/held", kit.Gadgets + "/held", validatingWebhooks + "/never"} {
		ws.Await(held, ".metadata.deletionGracePeriodSeconds", "0")
	}
	ws.Patch(kit.Gadgets+"/held", `{metadata: {finalizers: null}, spec: {colour: red}}`).Want(http.StatusUnprocessableEntity, "'never'")
	for _, held := range []string{kit.ConfigMaps + "/held", kit.Gadgets + "/held", validatingWebhooks + "/never"} {
		ws.Patch(held, release).OK()
	}
	parent.AwaitCode(kit.Workspaces+"/"+name, http.StatusNotFound)
}

func TestMutationCannotForgeReservedMetadata(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.mutate("owner", "configmaps", `Object{metadata: Object.metadata{annotations: {"authorization.kcp.io/required-groups": "mine"}}}`)
	ws.Post(mutatingWebhooks,
		newHook(t, patchWith(`[{"op":"add","path":"/metadata/labels","value":{"internal.apis.kcp.io/export":"y"}}]`)).on("claim",
			"secrets")).OK()
	ws.Post(mutatingWebhooks,
		newHook(t, patchWith(`[{"op":"add","path":"/metadata/annotations/kcp.io~1cluster","value":"root"}]`)).on("move", "namespaces")).OK()
	for i, client := range []*kit.Client{ws.Client, ws.master(t)} {
		client.Create(kit.ConfigMap("name: a")).Want(http.StatusForbidden, "reserved", "required-groups")
		client.Create(`{apiVersion: v1, kind: Secret, metadata: {name: a}}`).Want(http.StatusForbidden, "reserved", "internal.apis")
		client.Post(kit.Namespaces, fmt.Sprintf(`{metadata: {name: n%d}}`, i)).Has(kit.Annotation("kcp.io/cluster"), ws.ID)
	}
}

func TestMutationCannotRedirectABinding(t *testing.T) {
	t.Parallel()
	wanted, private, ws := newProvider(t), newProvider(t), newSpace(t)
	ws.Post(mutatingWebhooks,
		newHook(t, patchWith(`[{"op":"replace","path":"/spec/reference/export/path","value":"`+private.Path+`"}]`)).on("divert",
			"apibindings")).OK()
	ws.Create(kit.Binding("gadgets", wanted.Path, "gadgets")).Want(http.StatusForbidden, "may not change spec.reference")
}

func TestTenantsNamesReachNoMetric(t *testing.T) {
	t.Parallel()
	const name = "tenants-choice"
	ws := newSpace(t)
	const conditions = `matchConditions: [{name: c,
    expression: "object.metadata.name != 'skipped' && (request.name != 'broken' || object.missing)"}]`
	ws.Post(validatingWebhooks, newHook(t, deny).on(name, "configmaps", conditions)).OK()
	ws.Post(mutatingWebhooks, configuration(name, `clientConfig: {service: {namespace: default, name: `+name+`}}`,
		rule("configmaps"), "failurePolicy: Ignore")).OK()
	ws.mutate(name, "configmaps", `Object{data: {"a": "b"}}`)
	ws.enforce(name, "configmaps", "request.name != 'refused'")
	ws.Create(kit.ConfigMap("name: skipped")).OK()
	ws.Create(kit.ConfigMap("name: denied")).Want(http.StatusBadRequest)
	ws.Create(kit.ConfigMap("name: broken")).Want(http.StatusForbidden)
	ws.Create(kit.ConfigMap("name: refused")).Want(http.StatusUnprocessableEntity)
	ws.Create(
		twoVersions(`strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: ` +
			name + `}}}`)).OK()
	ws.Create(`{apiVersion: example.io/v2, kind: Thing, metadata: {name: a}}`).Want(http.StatusInternalServerError,
		"a workspace has no Services")

	families, err := legacyregistry.DefaultGatherer.Gather()
	kit.Must(t, err)
	var recorded []string
	for _, family := range families {
		if !strings.Contains(family.GetName(), "admission") && !strings.Contains(family.GetName(), "conversion") &&
			!strings.Contains(family.GetName(), "rest_client") {
			continue
		}
		recorded = append(recorded, family.GetName())
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if value := label.GetValue(); strings.Contains(value, name) || strings.Contains(value, "example.io") {
					t.Errorf("%s has the label %s=%q", family.GetName(), label.GetName(), value)
				}
			}
		}
	}
	kit.Contains(t, strings.Join(recorded, " "), "webhook_rejection_count", "webhook_fail_open_count", "match_condition_exclusions_total",
		"match_condition_evaluation_errors_total", "validating_admission_policy_check_total",
		"mutating_admission_policy_check_total", "crd_conversion_webhook")
}

func TestAuditAnnotations(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.log")
	ws := spaceOn(t, coppicetest.Start(t, "--webhook-allow-cidrs=127.0.0.0/8", "--audit-log-path", log,
		"--audit-policy-file", kit.WriteFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]")))
	h := newHook(t, func(*review) verdict {
		return verdict{Allowed: true, AuditAnnotations: map[string]string{"mood": "good"}}
	})
	ws.Post(mutatingWebhooks, h.on("hook", "secrets")).OK()
	ws.Post(validatingPolicies, policy("note", "secrets",
		`validations: [{expression: "false"}], auditAnnotations: [{key: name, valueExpression: "string(object.metadata.name)"}]`)).OK()
	ws.Post(validatingBindings, binding("note", `validationActions: [Audit]`)).OK()
	ws.Create(`{apiVersion: v1, kind: Secret, metadata: {name: pin}}`).OK()
	kit.Eventually(t, func() error {
		events, err := os.ReadFile(log)
		for _, want := range []string{
			`"hook.example.io/mood":"good"`, `"note/name":"pin"`, "validation.policy.admission.k8s.io/validation_failure",
		} {
			if err == nil && !strings.Contains(string(events), want) {
				err = fmt.Errorf("the audit log lacks %s: %s", want, events)
			}
		}
		return err
	})
}

func TestWebhookCannotRedirectToPlainHTTP(t *testing.T) {
	t.Parallel()
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	t.Cleanup(plain.Close)
	redirecting := httptest.NewTLSServer(http.RedirectHandler(plain.URL, http.StatusTemporaryRedirect))
	t.Cleanup(redirecting.Close)
	ws := newSpace(t)
	ws.Post(validatingWebhooks, configuration("moved", clientConfig(redirecting), rule("configmaps"))).OK()
	ws.Create(kit.ConfigMap("name: a")).Want(http.StatusInternalServerError, "only to an https:// URL")
}

func TestBadCIDRStopsTheStart(t *testing.T) {
	t.Parallel()
	output, err := kit.Coppice(t, "start", "--root-directory", t.TempDir(), "--secure-port=0",
		"--webhook-deny-cidrs=10.0.0.1").CombinedOutput()
	if err == nil || strings.Count(string(output), "\n") != 1 {
		t.Errorf("want a failure in one line, got %v: %s", err, output)
	}
	kit.Contains(t, string(output), `--webhook-deny-cidrs: "10.0.0.1" is not a CIDR`)
}
