// Package sharing tests, from the outside, what providers and their consumers can do and see.
package sharing

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	os.Exit(kit.WithEngine(func(flags ...string) int {
		return coppicetest.Run(m, append(flags, "--webhook-allow-cidrs=127.0.0.0/8")...)
	}))
}

// URLs below a workspace's prefix.
const (
	export        = kit.Exports + "/gadgets"
	binding       = kit.Bindings + "/gadgets"
	endpointSlice = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices"
	shards        = "/apis/core.kcp.io/v1alpha1/shards"
	allGadgets    = "/apis/example.io/v1/gadgets"
	secrets       = "/api/v1/namespaces/default/secrets"
	allSecrets    = "/api/v1/secrets"
)

// Fields of an answer.
const (
	name     = ".metadata.name"
	phase    = ".status.phase"
	revision = ".metadata.resourceVersion"
	uid      = ".metadata.uid"
	urls     = ".status.endpoints[*].url"
)

var clusterOf = kit.Annotation("kcp.io/cluster")

// space is a test's own workspace, with kcp-admin's client for it.
type space struct {
	*coppicetest.Workspace
	*kit.Client
}

func newSpace(t *testing.T) space {
	t.Helper()
	ws := coppicetest.Shared(t).Workspace(t)
	return space{ws, kit.NewClient(t, ws.Config())}
}

// as returns the client of a user who has only the rights that the test grants.
func (s space) as(user string, groups ...string) *kit.Client {
	return kit.NewClient(s.T, coppicetest.Shared(s.T).UserConfig(s.T, s.Path, user, groups...))
}

// grant gives a subject the rules, which are YAML, and returns the URL of the role binding.
func (s space) grant(kind, subject string, rules ...string) string {
	s.T.Helper()
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	role := s.Post(rbac+"clusterroles", "{metadata: {generateName: test-}, rules: ["+strings.Join(rules, ", ")+"]}").OK().Field(name)
	s.Post(rbac+"clusterrolebindings",
		fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: %s, name: %q}]}",
			role, kind, subject)).OK()
	return rbac + "clusterrolebindings/" + role
}

func rule(group, resources, verbs string) string {
	return fmt.Sprintf("{apiGroups: [%q], resources: [%s], verbs: [%s]}", group, resources, verbs)
}

const (
	every    = `"*"`
	mayEnter = "{nonResourceURLs: [/], verbs: [access]}"
	mayAll   = `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}, {nonResourceURLs: ["*"], verbs: ["*"]}`
	mayBind  = "{apiGroups: [apis.kcp.io], resources: [apiexports], verbs: [bind]}"
)

func onContent(verbs string) string { return rule("apis.kcp.io", "apiexports/content", verbs) }

// service is an export in its provider's workspace, where the user "controller" may do all with its content.
type service struct {
	space
	export, identity string
}

// newService exports Gadgets.
func newService(t *testing.T, claims ...claim) service {
	t.Helper()
	s := service{space: newSpace(t), export: "gadgets"}
	s.identity = kit.ExportGadgets(s.Client)
	s.grant("User", "controller", mayEnter, onContent(every))
	s.ask(claims...)
	return s
}

// newClaimant makes an export that has only claims.
func newClaimant(t *testing.T, claims ...claim) service {
	t.Helper()
	s := service{space: newSpace(t), export: "claimant"}
	s.identity = s.Post(kit.Exports, "{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: claimant}}").OK().Field(
		".status.identityHash")
	s.grant("User", "controller", mayEnter, onContent(every))
	s.ask(claims...)
	return s
}

// claim is the YAML of the fields that an export's claim and a binding's have in common.
type claim string

func claimOn(group, resource, verbs string) claim {
	return claim(fmt.Sprintf("group: %q, resource: %s, verbs: [%s]", group, resource, verbs))
}

var onSecrets = claimOn("", "secrets", every)

func (c claim) of(identity string) claim {
	return c + claim(fmt.Sprintf(", identityHash: %q", identity))
}
func (c claim) accepted() string { return c.within("matchAll: true") }
func (c claim) rejected() string { return strings.Replace(c.accepted(), "Accepted", "Rejected", 1) }

func (c claim) within(selector string) string {
	return fmt.Sprintf("{%s, state: Accepted, selector: {%s}}", c, selector)
}

// ask replaces the export's claims.
func (s service) ask(claims ...claim) {
	s.T.Helper()
	var list string
	for _, c := range claims {
		list += "{" + string(c) + "},"
	}
	s.Patch(kit.Exports+"/"+s.export, "{spec: {permissionClaims: ["+list+"]}}").OK()
}

// binding returns the manifest of one that has the export's name.
func (s service) binding(answers ...string) string {
	return strings.Replace(kit.Binding(s.export, s.Path, s.export), "spec: {",
		"spec: {permissionClaims: ["+strings.Join(answers, ", ")+"], ", 1)
}

// consumer returns a new workspace that has bound the export.
func (s service) consumer(answers ...string) space {
	s.T.Helper()
	tenant := newSpace(s.T.(*testing.T))
	s.bindIn(tenant, answers...)
	return tenant
}

func (s service) bindIn(tenant space, answers ...string) {
	s.T.Helper()
	tenant.Post(kit.Bindings, s.binding(answers...)).Has(phase, "Bound")
	s.awaitClaims(tenant)
}

// answer replaces a consumer's answers to the claims. It does not wait for lists to catch up.
func (s service) answer(tenant space, answers ...string) *kit.Response {
	s.T.Helper()
	return tenant.Patch(kit.Bindings+"/"+s.export, "{spec: {permissionClaims: ["+strings.Join(answers, ", ")+"]}}")
}

func (s service) awaitClaims(tenant space) *kit.Response {
	s.T.Helper()
	return tenant.Await(kit.Bindings+"/"+s.export, kit.Condition("PermissionClaimsApplied", "status"), "True")
}

// url waits for the one that the export's slice publishes.
func (s service) url() (url string) {
	s.T.Helper()
	kit.Eventually(s.T, func() error {
		slice := s.Get(endpointSlice + "/" + s.export)
		url = slice.Field(urls)
		if url == "" {
			return fmt.Errorf("no URL in %s", slice)
		}
		return nil
	})
	return url
}

// expectedURL is the one that the slice will have once there is a consumer.
func (s service) expectedURL() string {
	s.T.Helper()
	return kit.ShardOf(s.Client).Field(".spec.virtualWorkspaceURL") + "/services/apiexport/" + s.ID + "/" + s.export
}

// view returns the controller's client for one consumer's id, or for "*".
func (s service) view(cluster string) *kit.Client {
	s.T.Helper()
	return s.viewAs("controller", cluster)
}

func (s service) viewAs(user, cluster string) *kit.Client {
	s.T.Helper()
	return s.as(user).AtURL(s.url() + "/clusters/" + cluster)
}

func secret(metadata string) string {
	return "{apiVersion: v1, kind: Secret, metadata: {" + metadata + "}, stringData: {password: swordfish}}"
}

func apply(client *kit.Client, url, manifest string) *kit.Response {
	client.T.Helper()
	return client.Do("PATCH", url+"?fieldManager=test", "application/apply-patch+yaml", manifest)
}

// gadgetSchema returns the example schema with some replacements.
func gadgetSchema(t testing.TB, oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(kit.Example(t, "gadgets/schema.yaml"))
}

// offer points the export at schemas in example.io.
func (s service) offer(schemas ...string) *kit.Response {
	s.T.Helper()
	var list string
	for _, schema := range schemas {
		parts := strings.SplitN(schema, ".", 3)
		list += fmt.Sprintf("{name: %s, group: %s, schema: %s},", parts[1], parts[2], schema)
	}
	return s.Patch(kit.Exports+"/"+s.export, "{spec: {resources: ["+list+"]}}").OK()
}
