package admission

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// policy is the manifest of either sort of policy. spec is YAML.
func policy(name, resource, spec string) string {
	return fmt.Sprintf(`{metadata: {name: %s}, spec: {matchConstraints: {resourceRules: [%s]}, %s}}`, name, rule(resource), spec)
}

func binding(name, spec string) string {
	return fmt.Sprintf(`{metadata: {name: %s}, spec: {policyName: %[1]s, %s}}`, name, spec)
}

// enforce has writes of a resource refused unless the expression holds.
func (s space) enforce(name, resource, expression string) {
	s.T.Helper()
	s.Post(validatingPolicies, policy(name, resource, fmt.Sprintf(`validations: [{expression: %q}]`, expression))).OK()
	s.Post(validatingBindings, binding(name, `validationActions: [Deny]`)).OK()
}

// mutate has writes of a resource changed by an apply configuration.
func (s space) mutate(name, resource, expression string) {
	s.T.Helper()
	s.Post(mutatingPolicies, policy(name, resource,
		fmt.Sprintf(`reinvocationPolicy: IfNeeded, mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: %q}}]`,
			expression))).OK()
	s.Post(mutatingBindings, binding(name, "")).OK()
}

func TestPolicyActsInItsOwnWorkspaceOnly(t *testing.T) {
	t.Parallel()
	ws, other := newSpace(t), newSpace(t)
	child := ws.child(t)
	ws.Post(validatingPolicies, policy("names", "configmaps", `variables: [{name: name, expression: object.metadata.name}],
  matchConditions: [{name: creates, expression: "request.operation == 'CREATE'"}],
  validations: [{expression: "variables.name.startsWith(namespaceObject.metadata.name)", reason: Forbidden,
      messageExpression: "variables.name + ' is misnamed'"}]`)).OK()
	ws.Create(kit.ConfigMap("name: unbound")).OK()

	ws.Post(validatingBindings, binding("names", `validationActions: [Deny]`)).OK()
	ws.Create(kit.ConfigMap("name: a")).Want(http.StatusForbidden,
		"ValidatingAdmissionPolicy 'names' with binding 'names' denied request: a is misnamed")
	ws.Post(kit.ConfigMaps+dryRun, kit.ConfigMap("name: a")).Want(http.StatusForbidden)
	ws.Create(kit.ConfigMap("name: default-a")).OK()
	ws.Patch(kit.ConfigMaps+"/unbound", `{data: {k: v}}`).OK()
	other.Create(kit.ConfigMap("name: a")).OK()
	child.Create(kit.ConfigMap("name: a")).OK()

	ws.Patch(validatingBindings+"/names", `{spec: {validationActions: [Warn]}}`).OK()
	kit.Contains(t, ws.Create(kit.ConfigMap("name: a")).OK().Header.Get("Warning"), "a is misnamed")
	ws.Delete(validatingPolicies + "/names").OK()
	if warning := ws.Create(kit.ConfigMap("name: b")).OK().Header.Get("Warning"); warning != "" {
		t.Errorf("a deleted policy warns: %s", warning)
	}
}

func TestPolicyParameters(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(validatingPolicies, policy("ban", "configmaps", `paramKind: {apiVersion: example.io/v1, kind: Ban},
  validations: [{expression: "object.metadata.name != params.spec.name",
      messageExpression: "'banned by ' + params.kind + ' ' + params.metadata.name"}]`)).OK()
	ws.Post(validatingBindings, binding("ban",
		`validationActions: [Deny], paramRef: {selector: {matchLabels: {active: "yes"}}, parameterNotFoundAction: Deny}`)).OK()
	ws.Create(kit.ConfigMap("name: a")).Want(http.StatusUnprocessableEntity, "failed to find resource referenced by paramKind")
	ws.Create(kit.CRD("Ban", "Namespaced", "name: {type: string}")).OK()
	ws.Create(kit.ConfigMap("name: a")).Want(http.StatusUnprocessableEntity, "no params found")

	ws.Create(`{apiVersion: example.io/v1, kind: Ban, metadata: {name: one, labels: {active: "yes"}}, spec: {name: a}}`).OK()
	ws.Create(`{apiVersion: example.io/v1, kind: Ban, metadata: {name: two}, spec: {name: b}}`).OK()
	ws.Create(kit.ConfigMap("name: a")).Want(http.StatusUnprocessableEntity, "banned by Ban one")
	ws.Create(kit.ConfigMap("name: b")).OK()
	ws.Patch("/apis/example.io/v1/namespaces/default/bans/one", `{spec: {name: c}}`).OK()
	ws.Create(kit.ConfigMap("name: a")).OK()

	ws.namespace("name: other")
	ws.Create(kit.ConfigMap("name: a, namespace: other")).Want(http.StatusUnprocessableEntity, "no params found")
}

func TestMutatingPolicies(t *testing.T) {
	t.Parallel()
	ws, other := newSpace(t), newSpace(t)
	ws.Create(`{apiVersion: v1, kind: Secret, metadata: {name: settings, labels: {team: blue}}}`).OK()
	// The first policy sees the work of the second only when it is invoked again.
	ws.mutate("a-copy", "configmaps", `Object{data: {"team": object.metadata.?labels.?team.orValue("none")}}`)
	ws.Post(mutatingPolicies, policy("b-label", "configmaps", `reinvocationPolicy: Never, paramKind: {apiVersion: v1, kind: Secret},
  mutations: [{patchType: JSONPatch,
      jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/labels', value: {'team': params.metadata.labels.team}}]"}}]`)).OK()
	ws.Post(mutatingBindings, binding("b-label", `paramRef: {name: settings, parameterNotFoundAction: Deny}`)).OK()

	ws.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {own: kept}}`).Has(kit.Label("team"), "blue").Has(".data.team",
		"blue").Has(".data.own", "kept")
	other.Create(kit.ConfigMap("name: a")).Has(".data", "")
	ws.Delete(kit.ConfigMaps + "/a").OK()
}

func TestProvidersPoliciesActOnBoundResources(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	consumer := consumerOf(t, provider)
	consumer.namespace(`name: shop, labels: {strict: "yes"}, annotations: {private: matter}`)
	consumer.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: rules}, data: {colour: red}}`).OK()
	provider.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: rules}, data: {colour: blue}}`).OK()
	provider.mutate("parts", "gadgets", `Object{spec: Object.spec{parts: [Object.spec.parts{name: "battery"}]}}`)
	provider.enforce("discreet", "gadgets", `!("private" in namespaceObject.metadata.annotations)`)
	provider.Post(validatingPolicies, policy("colour", "gadgets",
		`paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: "object.spec.colour == params.data.colour"}]`)).OK()
	provider.Post(validatingBindings,
		binding("colour", `validationActions: [Deny], paramRef: {namespace: default, name: rules, parameterNotFoundAction: Deny},
  matchResources: {namespaceSelector: {matchLabels: {strict: "yes"}}}`)).OK()

	gadget := func(colour string) string {
		return `{apiVersion: example.io/v1, kind: Gadget, metadata: {name: a}, spec: {colour: ` + colour + `, parts: [{name: bell}]}}`
	}
	consumer.Post(kit.Gadgets, gadget("red")).Has(".spec.parts[*].name", "bell battery")
	consumer.Post(gadgetsIn("shop"), gadget("red")).Want(http.StatusUnprocessableEntity, "'colour'")
	consumer.Post(gadgetsIn("shop"), gadget("blue")).OK()
}

func TestProviderMayAskOnlyAboutItsOwnResources(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	consumer := consumerOf(t, provider)
	const secrets = `authorizer.group('').resource('secrets').check('get')`
	provider.enforce("own", "gadgets", `authorizer.requestResource.check('approve').allowed()`)
	consumer.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	for i, question := range []string{
		secrets, `authorizer.path('/metrics').check('get')`,
		`authorizer.serviceAccount('default', 'default').group('example.io').resource('gadgets').check('get')`,
	} {
		provider.enforce(fmt.Sprint("pries-", i), "gadgets",
			question+".error().contains('a provider may ask only') && !"+question+".allowed()")
	}
	consumer.Post(kit.Gadgets, kit.Gadget("name: b")).OK()
	consumer.enforce("own", "configmaps", secrets+".allowed()")
	consumer.Create(kit.ConfigMap("name: a")).OK()
}

func TestPolicyStatusReportsTypeErrors(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	ws := consumerOf(t, provider)
	const warnings = ".status.typeChecking.expressionWarnings"
	created := ws.Post(validatingPolicies, `{metadata: {name: p}, spec: {matchConstraints: {resourceRules: [
    {operations: [CREATE], apiGroups: [example.io, ""], apiVersions: [v1], resources: [gadgets, configmaps]}]},
  validations: [{expression: "object.metadata.name != ''"}, {expression: "object.spec.wheels > 1"}]}}`).
		Has(".status.observedGeneration", "1").Has(warnings+"[*].fieldRef", "spec.validations[1].expression")
	kit.Contains(t, created.Field(warnings+"[0].warning"), "Kind=ConfigMap",
		"undefined field 'spec'", "Kind=Gadget", "undefined field 'wheels'")

	ws.Patch(validatingPolicies+"/p", `{spec: {validations: [{expression: "true"}]}}`).Has(".status.observedGeneration", "2").Has(warnings,
		"")
	ws.Patch(validatingPolicies+"/p", `{metadata: {labels: {a: b}}, status: {observedGeneration: 9}}`).Has(".metadata.generation",
		"2").Has(".status.observedGeneration", "2")
	ws.Patch(validatingPolicies+"/p/status", `{spec: {failurePolicy: Ignore}, status: {conditions: [
    {type: Checked, status: "True", reason: Yes1, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}]}}`).
		Has(".spec.failurePolicy", "Fail").Has(kit.Condition("Checked", "status"), "True")
}

// grant gives a subject, written as YAML, access to the workspace and the rules.
func (s space) grant(name, subject, rules string) {
	s.T.Helper()
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	s.Post(rbac+"clusterroles",
		fmt.Sprintf(`{metadata: {name: %s}, rules: [{verbs: [access], nonResourceURLs: [/]}, %s]}`, name, rules)).OK()
	s.Post(rbac+"clusterrolebindings",
		fmt.Sprintf(`{metadata: {name: %s}, subjects: [%s], roleRef: {kind: ClusterRole, name: %[1]s}}`, name, subject)).OK()
}

func (s space) user(t *testing.T, name string) *kit.Client {
	t.Helper()
	return kit.NewClient(t, coppicetest.Shared(t).UserConfig(t, s.Path, name))
}

func TestAuthorizerAnswersForTheObjectsWorkspace(t *testing.T) {
	t.Parallel()
	provider := newProvider(t)
	strict, lenient := consumerOf(t, provider), consumerOf(t, provider)
	provider.Post(validatingWebhooks, newHook(t, deny).on("approval", "gadgets",
		`matchConditions: [{name: c, expression: "!authorizer.requestResource.check('approve').allowed()"}]`)).OK()
	strict.grant("ann", `{kind: User, name: ann}`, `{verbs: [create], apiGroups: [example.io], resources: [gadgets]}`)
	lenient.grant("ann", `{kind: User, name: ann}`, `{verbs: [create, approve], apiGroups: [example.io], resources: [gadgets]}`)
	strict.user(t, "ann").Post(kit.Gadgets, kit.Gadget("name: a")).Want(http.StatusBadRequest, "not today")
	lenient.user(t, "ann").Post(kit.Gadgets, kit.Gadget("name: a")).OK()

	strict.enforce("robot", "configmaps",
		`authorizer.serviceAccount('default', 'robot').group('').resource('secrets').check('get').allowed()`)
	strict.Create(kit.ConfigMap("name: a")).Want(http.StatusUnprocessableEntity)
	strict.grant("robot", `{kind: ServiceAccount, namespace: default, name: robot}`,
		`{verbs: [get], apiGroups: [""], resources: [secrets]}`)
	strict.Create(kit.ConfigMap("name: a")).OK()
}

func TestParametersNeedTheRightToReadThem(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.grant("ann", `{kind: User, name: ann}`, `{verbs: ["*"], apiGroups: [admissionregistration.k8s.io], resources: ["*"]},
  {verbs: [get], apiGroups: [""], resources: [configmaps]}, {verbs: [get], apiGroups: [""], resources: [secrets], resourceNames: [open]}`)
	ann := ws.user(t, "ann")
	over := func(name, kind string) string {
		return policy(name, "configmaps", `paramKind: {apiVersion: v1, kind: `+kind+`}, validations: [{expression: "true"}]`)
	}
	to := func(policy, param string) string {
		return binding(policy, `validationActions: [Deny], paramRef: {name: `+param+`, parameterNotFoundAction: Allow}`)
	}
	ann.Post(validatingPolicies, over("maps", "ConfigMap")).OK()
	ann.Post(validatingPolicies, over("secrets", "Secret")).Want(http.StatusUnprocessableEntity,
		"spec.paramKind: Forbidden", `"get" permission`)
	ann.Post(validatingPolicies, over("unknown", "Unknown")).Want(http.StatusUnprocessableEntity, "all groups, versions and resources")
	ann.Post(validatingBindings, to("secrets", "open")).Want(http.StatusUnprocessableEntity, "all groups, versions and resources")
	ws.Post(validatingPolicies, over("secrets", "Secret")).OK()
	ann.Post(validatingBindings, to("secrets", "closed")).Want(http.StatusUnprocessableEntity, "spec.paramRef: Forbidden")
	ann.Post(validatingBindings, to("secrets", "open")).OK()
	ann.Patch(validatingPolicies+"/secrets", `{spec: {failurePolicy: Ignore}}`).OK()
}
