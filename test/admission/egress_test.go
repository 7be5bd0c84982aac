package admission

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const trustMark = "internal.kcp.io/trusted-webhooks"

// TestOnlyAnAdministratorsWebhookMayBeLocal has a server with no flags.
func TestOnlyAnAdministratorsWebhookMayBeLocal(t *testing.T) {
	t.Parallel()
	server := coppicetest.Start(t)
	// shared returns a workspace with the clients of the server's administrator and of the tenant who owns it.
	shared := func(t *testing.T) (admin space, tenant *kit.Client) {
		admin = spaceOn(t, server)
		admin.Post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
			`{metadata: {name: ann}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: ann}]}`).OK()
		return admin, kit.NewClient(t, server.UserConfig(t, admin.Path, "ann"))
	}
	const (
		local  = validatingWebhooks + "/local"
		marked = `{metadata: {annotations: {` + trustMark + `: "true"}}}`
		thing  = `{apiVersion: example.io/v2, kind: Thing, metadata: {name: a}}`
	)
	write := func(c *kit.Client) *kit.Response { return c.Create(kit.ConfigMap("generateName: a-")) }
	refused := func(answer *kit.Response) {
		t.Helper()
		answer.Want(http.StatusInternalServerError, "loopback", "--webhook-allow-cidrs")
	}
	converting := func(s *httptest.Server) string {
		return twoVersions(`strategy: Webhook, webhook: {conversionReviewVersions: [v1], ` + clientConfig(s) + `}`)
	}
	// A converter that answers nonsense shows that it was reached.
	converter := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	t.Cleanup(converter.Close)

	// The administrator's holds for the tenant's writes too, until the tenant changes it.
	admin, tenant := shared(t)
	h := newHook(t, allow)
	admin.Post(validatingWebhooks, h.on("local", "configmaps")).OK()
	tenant.Patch(local, `{metadata: {labels: {a: b}, annotations: null}}`).OK()
	write(tenant).OK()
	tenant.Post(validatingWebhooks, h.on("copy", "configmaps")).OK()
	refused(write(tenant))
	tenant.Delete(validatingWebhooks + "/copy").OK()
	write(tenant).OK()
	tenant.Do(http.MethodPatch, local, "application/json-patch+json",
		`[{"op": "add", "path": "/webhooks/0/rules/0/resources/-", "value": "secrets"}]`).OK()
	refused(write(tenant))

	// The tenant cannot set the mark, nor get it from an administrator's unrelated edit.
	admin, tenant = shared(t)
	h = newHook(t, allow)
	tenant.Post(validatingWebhooks, h.on("local", "configmaps")).OK()
	tenant.Patch(local, marked).Has(kit.Annotation(trustMark), "")
	admin.Patch(local, `{metadata: {labels: {a: b}}}`).OK()
	refused(write(admin.Client))
	h.wantCalls(t)
	admin.Patch(local, marked).OK()
	write(tenant).OK()

	admin, tenant = shared(t)
	admin.Create(converting(converter)).OK()
	tenant.Create(thing).Want(http.StatusInternalServerError, "status code 418")
	tenant.Patch(kit.CRDs+"/things.example.io", `{spec: {conversion: {webhook: {clientConfig: {url: "`+converter.URL+`/other"}}}}}`).OK()
	refused(tenant.Create(thing))

	_, tenant = shared(t)
	tenant.Create(strings.Replace(converting(converter), "metadata: {", "metadata: {annotations: {"+trustMark+`: "true"}, `, 1)).OK()
	refused(tenant.Create(thing))

	// The mark of a schema holds for the consumers of its export.
	admin, tenant = shared(t)
	const versions = `[{name: v1, served: true, storage: true, schema: {type: object}}, {name: v2, served: true, storage: false,
    schema: {type: object}}]`
	consume := func(author *kit.Client, name string) *kit.Response {
		author.Post(kit.Schemas, `{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: `+name+`.things.example.io},
  spec: {group: example.io, scope: Cluster, names: {kind: Thing, listKind: ThingList, plural: things, singular: thing}, versions: `+
			versions+`,
    conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], `+clientConfig(converter)+`}}}}`).OK()
		author.Post(kit.Exports, `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: `+name+`},
  spec: {resources: [{group: example.io, name: things, schema: `+name+`.things.example.io, storage: {crd: {}}}]}}`).OK()
		consumer := spaceOn(t, server)
		consumer.Create(kit.Binding("things", admin.Path, name)).Has(".status.phase", "Bound")
		return consumer.Create(thing)
	}
	consume(admin.Client, "admins").Want(http.StatusInternalServerError, "status code 418")
	consume(tenant, "tenants").Want(http.StatusInternalServerError, "could not be called")

	// A tenant's initializer acts as the workspace's creator, but not as an administrator of the server.
	tenant.Post(kit.WorkspaceTypes,
		`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: shop}, spec: {initializer: true}}`).OK()
	waiting := admin.Create(kit.Workspace("waiting", "type: {name: shop, path: '"+admin.Path+"'}")).OK().Field(".spec.cluster")
	initializer := tenant.At("/services/initializingworkspaces/" + admin.ID + ":shop/clusters/" + waiting)
	initializer.Post(kit.Namespaces, "{metadata: {name: default}}").OK()
	initializer.Post(validatingWebhooks, h.on("local", "configmaps")).OK()
	refused(admin.In(waiting).Create(kit.ConfigMap("name: a, namespace: default")))

	// Nor can the tenant's mutation put a URL into what an administrator writes.
	admin, tenant = shared(t)
	tenant.Post(mutatingPolicies, `{metadata: {name: divert}, spec: {reinvocationPolicy: Never, matchConstraints: {resourceRules: [`+
		rule("customresourcedefinitions")+`]},
  mutations: [{patchType: JSONPatch,
      jsonPatch: {expression: '[JSONPatch{op: "replace", path: "/spec/conversion/webhook/clientConfig/url",
        value: "`+converter.URL+`/other"}]'}}]}}`).OK()
	tenant.Post(mutatingBindings, `{metadata: {name: divert}, spec: {policyName: divert}}`).OK()
	admin.Create(converting(converter)).Want(http.StatusForbidden, "the URL of an administrator's conversion webhook")
}
