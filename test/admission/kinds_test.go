package admission

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const someURL = `clientConfig: {url: "https://hook.invalid/"}`

func TestDefaults(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(mutatingWebhooks, configuration("a", someURL, rule("nothings"))).Has(".metadata.generation", "1").
		Has(".webhooks[0]['failurePolicy', 'matchPolicy', 'reinvocationPolicy', 'timeoutSeconds', 'namespaceSelector', 'objectSelector']",
			"Fail Equivalent Never 10 {} {}").
		Has(".webhooks[0].rules[0].scope", "*")
	ws.Post(validatingPolicies, policy("a", "nothings", `validations: [{expression: "true"}]`)).Has(".spec.failurePolicy", "Fail").
		Has(".spec.matchConstraints['matchPolicy', 'namespaceSelector', 'objectSelector']", "Equivalent {} {}")
	ws.Post(mutatingBindings, binding("a", "matchResources: {}")).Has(".spec.matchResources.objectSelector", "{}")
	ws.Post(quotasIn("default"), quota("q", `cpu: "0.0001"`)).Has(".spec.hard.cpu", "1m")
}

func TestInvalidObjectsNameTheirFields(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	for _, c := range []struct{ path, body, fields string }{
		{validatingWebhooks, `{metadata: {name: a}, webhooks: [{}]}`,
			"webhooks[0].name webhooks[0].sideEffects webhooks[0].clientConfig webhooks[0].admissionReviewVersions"},
		{mutatingWebhooks, configuration("a", `clientConfig: {url: "http://hook.invalid"}`,
			rule("a"), "timeoutSeconds: 31", "reinvocationPolicy: Always"),
			"webhooks[0].timeoutSeconds webhooks[0].reinvocationPolicy webhooks[0].clientConfig.url"},
		{validatingWebhooks, configuration("a", someURL, `{operations: [GET], apiGroups: ["*", a], resources: ["a/*", a/b]}`),
			"webhooks[0].rules[0].operations[0] webhooks[0].rules[0].apiGroups " +
				"webhooks[0].rules[0].apiVersions webhooks[0].rules[0].resources[1]"},
		{validatingWebhooks,
			configuration("a", someURL, rule("a"), `matchConditions: [{name: c, expression: "params.x"}, {name: c, expression: "true"}]`),
			"webhooks[0].matchConditions[0].expression webhooks[0].matchConditions[1].name"},
		{validatingPolicies, `{metadata: {name: a}}`, "spec.matchConstraints spec.validations spec.auditAnnotations"},
		{validatingPolicies, policy("a", "a", `paramKind: {apiVersion: v1}, variables: [{name: a-b, expression: "1 +"}],
  validations: [{expression: "1", messageExpression: "authorizer.path('/').check('get').reason()", reason: Gone}],
      auditAnnotations: [{key: k, valueExpression: "1"}]`),
			"spec.paramKind.kind spec.variables[0].name spec.variables[0].expression spec.validations[0].expression " +
				"spec.validations[0].messageExpression spec.validations[0].reason spec.auditAnnotations[0].valueExpression"},
		{mutatingPolicies,
			policy("a", "a",
				`mutations: [{patchType: JSONPatch, applyConfiguration: {}}, {patchType: ApplyConfiguration,
    applyConfiguration: {expression: "1"}}]`),
			"spec.mutations[0].jsonPatch spec.mutations[0].applyConfiguration " +
				"spec.mutations[1].applyConfiguration.expression spec.reinvocationPolicy"},
		{
			validatingBindings, binding("a", `validationActions: [Deny, Warn], paramRef: {}`),
			"spec.paramRef spec.paramRef.parameterNotFoundAction spec.validationActions",
		},
		{mutatingBindings,
			binding("a", `matchResources: {resourceRules: [{operations: [DELETE], apiGroups: [a], apiVersions: [v1], resources: [a]}]}`),
			"spec.matchResources.resourceRules.operations"},
		{
			quotasIn("default"), quota("q", `count/a: "0.5", secrets: "-1", storage: "1"`),
			"spec.hard[count/a] spec.hard[secrets] spec.hard[storage]",
		},
		{quotasIn("default"),
			`{metadata: {name: q}, spec: {scopes: [BestEffort, NotBestEffort],
    scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In}]}}}`,
			"spec.scopes spec.scopeSelector.matchExpressions.values"},
	} {
		if got := ws.Post(c.path, c.body).Want(http.StatusUnprocessableEntity).Field(".details.causes[*].field"); got != c.fields {
			t.Errorf("%s\n got %s\nwant %s", c.body, got, c.fields)
		}
	}
	ws.Post(quotasIn("default"), quota("q", "")).OK()
	ws.Patch(quotasIn("default")+"/q", `{spec: {scopes: [Terminating]}}`).Want(http.StatusUnprocessableEntity, "field is immutable")
}

func TestKubectlShowsTheKinds(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	kubectl := kit.NewCommand(t, "kubectl", coppicetest.Kubeconfig(t, ws.Workspace.Config()))
	ws.Post(validatingWebhooks, configuration("hook", someURL, rule("nothings"))).OK()
	ws.enforce("check", "nothings", "true")
	ws.mutate("change", "nothings", "Object{}")
	kubectl.Run("", "create", "quota", "room", "--hard=count/configmaps=5")
	tables := regexp.MustCompile(` +`).ReplaceAllString(kubectl.Run("", "get", "api-extensions,quota"), " ")
	kit.Contains(t, tables, "NAME WEBHOOKS AGE", "/hook 1 ", "NAME VALIDATIONS PARAMKIND AGE", "/check 1 <unset> ",
		"NAME MUTATIONS PARAMKIND AGE", "NAME POLICYNAME PARAMREF AGE", "/change change <unset> ", "/room count/configmaps: 1/5 ")
}
