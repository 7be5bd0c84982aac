package sharing

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// asConsumer starts the names in a maximal permission policy.
const asConsumer = "apis.kcp.io:binding:"

func newCappedService(t *testing.T) service {
	t.Helper()
	s := newService(t)
	s.Patch(export, "{spec: {maximalPermissionPolicy: {local: {}}}}").OK()
	return s
}

func TestThePolicyCapsAConsumersAdmin(t *testing.T) {
	t.Parallel()
	s := newCappedService(t)
	tenant := s.consumer()
	tenant.grant("User", "alice", mayAll)
	s.grant("User", "alice", mayAll) // rights in the provider's workspace are another matter
	alice, status := tenant.as("alice", "staff"), "{status: {assembled: true}}"
	for _, url := range []string{kit.Gadgets, kit.Gadgets + ":" + s.identity} {
		alice.Get(url).Want(http.StatusForbidden)
		tenant.Get(url).Want(http.StatusForbidden)
	}
	alice.Get(kit.ConfigMaps).OK()
	kit.NewClient(t, coppicetest.Shared(t).MasterConfig(tenant.Path)).Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	s.view(tenant.ID).Patch(kit.Gadgets+"/a/status", status).OK()

	s.grant("Group", asConsumer+"staff", rule("example.io", "gadgets", "list, patch"))
	alice.Get(kit.Gadgets).Has(kit.Names, "a")
	alice.Patch(kit.Gadgets+"/a", "{spec: {buttons: 1}}").OK()
	alice.Patch(kit.Gadgets+"/a/status", status).Want(http.StatusForbidden)
	alice.Patch(kit.Gadgets+":"+s.identity+"/a/status", status).Want(http.StatusForbidden)
	apply(alice, kit.Gadgets+"/b", kit.Gadget("name: b")).Want(http.StatusForbidden)
	alice.Post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
		"{spec: {resourceAttributes: {group: example.io, resource: gadgets, verb: delete}}}").
		Has(".status.allowed", "false")
	tenant.grant("User", "bob", mayEnter)
	tenant.as("bob", "staff").Get(kit.Gadgets).Want(http.StatusForbidden) // the policy grants nothing

	granted := s.grant("User", asConsumer+"alice", rule("example.io", "gadgets/status", "patch"))
	alice.Patch(kit.Gadgets+"/a/status", status).OK()
	s.Delete(granted).OK()
	alice.Patch(kit.Gadgets+"/a/status", status).Want(http.StatusForbidden)
	s.Delete(export).OK()
	alice.Patch(kit.Gadgets+"/a/status", status).OK()
}

func TestThePolicyKnowsNamespacesAndServiceAccounts(t *testing.T) {
	t.Parallel()
	s := newCappedService(t)
	named, other := s.consumer(), s.consumer()
	s.Create("{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}, rules: [" +
		rule("example.io", "gadgets", "list") + "]}").OK()
	s.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: r}, roleRef: {kind: Role, name: r},
  subjects: [{kind: User, name: "` + asConsumer + "system:kcp:serviceaccount:" + named.ID + `:default:default"}]}`).OK()
	for _, tenant := range []space{named, other} {
		tenant.grant("User", "system:serviceaccount:default:default", mayAll)
	}
	named.robot().Get(kit.Gadgets).OK()
	named.robot().Get(allGadgets).Want(http.StatusForbidden)
	other.robot().Get(kit.Gadgets).Want(http.StatusForbidden)
}

func TestImpersonationDoesNotLiftThePolicy(t *testing.T) {
	t.Parallel()
	s := newCappedService(t)
	tenant := s.consumer()
	s.grant("User", asConsumer+"operator", rule("example.io", "gadgets", every))
	s.grant("Group", asConsumer+"operators", rule("example.io", "gadgets", every))
	for _, user := range []string{"alice", "operator"} {
		tenant.grant("User", user, mayAll)
	}
	tenant.as("operator").Get(kit.Gadgets).OK()
	pretender := tenant.as("alice").With("Impersonate-User", "operator").With("Impersonate-Group", "operators")
	pretender.Get(kit.ConfigMaps).OK()
	pretender.Get(kit.Gadgets).Want(http.StatusForbidden)
}

func TestThePolicyCapsAnInitializer(t *testing.T) {
	t.Parallel()
	for actsAs, permissions := range map[string]string{
		"creator": "", "initializer": ", initializerPermissions: [" + rule("*", every, every) + "]",
	} {
		s, parent := newCappedService(t), newSpace(t)
		url := parent.Create(
			fmt.Sprintf(
				`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: shop},
    spec: {extend: {with: [{name: universal, path: root}]},
  initializer: true, defaultAPIBindings: [{path: %q, export: gadgets}]%s}}`, s.Path,
				permissions)).OK().Field(`.status.virtualWorkspaces[0].url`)
		parent.grant("User", "initializer", rule("tenancy.kcp.io", "workspacetypes", "initialize"))
		parent.grant("User", "creator", mayAll)
		id := parent.as("creator").Post(kit.Workspaces, kit.Workspace("a", "type: {name: shop}")).OK().Field(".spec.cluster")
		view := parent.as("initializer").AtURL(url + "/clusters/" + id)
		view.AwaitCode("/apis/example.io/v1", http.StatusOK)
		view.Get(kit.Gadgets).Want(http.StatusForbidden)
		view.Get(kit.Gadgets + ":" + s.identity).Want(http.StatusForbidden)
		s.grant("User", asConsumer+actsAs, rule("example.io", "gadgets", "list, patch"))
		view.Get(kit.Gadgets).OK()
		apply(view, kit.Gadgets+"/a", kit.Gadget("name: a")).Want(http.StatusForbidden)
	}
}

func TestAClaimedResourceObeysItsOwnProvidersPolicy(t *testing.T) {
	t.Parallel()
	owner := newCappedService(t)
	onGadgets := claimOn("example.io", "gadgets", every).of(owner.identity)
	s, tenant := newClaimant(t, onGadgets), owner.consumer()
	s.bindIn(tenant, onGadgets.accepted())
	owner.view(tenant.ID).Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	for _, cluster := range []string{"*", tenant.ID} {
		s.view(cluster).Get(allGadgets).Want(http.StatusForbidden)
	}
	owner.grant("User", asConsumer+"controller", rule("example.io", "gadgets", "list, patch"))
	for _, cluster := range []string{"*", tenant.ID} {
		s.view(cluster).Get(allGadgets).Has(kit.Names, "a")
	}
	view := s.view(tenant.ID)
	view.Delete(kit.Gadgets + "/a").Want(http.StatusForbidden)
	view.Patch(kit.Gadgets+"/a/status", "{status: {assembled: true}}").Want(http.StatusForbidden)
	apply(view, kit.Gadgets+"/b", kit.Gadget("name: b")).Want(http.StatusForbidden)
}

func TestOnlyTheServersAdminsWriteTheStatusOfAWorkspace(t *testing.T) {
	t.Parallel()
	parent := newSpace(t)
	parent.grant("User", "alice", mayAll)
	alice := parent.as("alice")
	alice.Post(kit.Workspaces, kit.Workspace("a", "")).OK()
	url, change := kit.Workspaces+"/a/status",
		`[{op: add, path: /status/conditions/-, value: {type: TYPE, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}}]`
	write := func(who *kit.Client, condition string) *kit.Response {
		return who.Do(http.MethodPatch, url, "application/json-patch+json", strings.Replace(change, "TYPE", condition, 1))
	}
	write(alice, "ByAlice").Want(http.StatusForbidden)
	write(parent.Client, "ByAdmin").OK()
	write(kit.NewClient(t, coppicetest.Shared(t).MasterConfig(parent.Path)), "ByMaster").OK()
}
