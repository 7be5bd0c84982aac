package sharing

import (
	"fmt"
	"net/http"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const roleBindings = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings"

func roleBinding(user, role string) string {
	return fmt.Sprintf("{metadata: {generateName: test-}, roleRef: {kind: ClusterRole, name: %q}, subjects: [{kind: User, name: %s}]}",
		role, user)
}

// member returns the client of a user who has a ClusterRole across the workspace.
func (s space) member(user, role string) *kit.Client {
	s.T.Helper()
	s.grant("User", user, mayEnter)
	s.Post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", roleBinding(user, role)).OK()
	return s.as(user)
}

func TestTheUserRolesCoverBoundResources(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tenant := s.consumer()
	viewer, editor, admin := tenant.member("vi", "view"), tenant.member("ed", "edit"), tenant.member("ad", "admin")
	editor.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	admin.Patch(kit.Gadgets+"/a", "{spec: {buttons: 2}}").OK()
	viewer.Get(allGadgets).Has(kit.Names, "a")
	viewer.Delete(kit.Gadgets + "/a").Want(http.StatusForbidden)
	for _, user := range []*kit.Client{editor, admin} {
		user.Patch(kit.Gadgets+"/a/status", "{status: {assembled: true}}").Want(http.StatusForbidden)
		user.Post(kit.Workspaces, kit.Workspace("a", "")).Want(http.StatusForbidden)
		for _, url := range []string{
			kit.Workspaces, kit.Bindings, "/apis/tenancy.kcp.io/v1alpha1/workspacetypes", "/apis/topology.kcp.io/v1alpha1/partitions",
		} {
			user.Get(url).Want(http.StatusForbidden)
		}
	}
	viewer.Post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", "{spec: {namespace: default}}").
		Has(`.status.resourceRules[?(@.apiGroups[0]=="example.io")].verbs[*]`, "get list watch")

	// Handing out view now takes the right to read Gadgets.
	admin.Post(roleBindings, roleBinding("new", "edit")).OK()
	tenant.grant("User", "clerk", mayEnter, rule("", every, every), rule("events.k8s.io", every, every),
		rule("rbac.authorization.k8s.io", "rolebindings", "create"))
	tenant.as("clerk").Post(roleBindings, roleBinding("clerk", "view")).Want(http.StatusForbidden, "gadgets")

	tenant.Delete(binding).OK()
	tenant.AwaitCode(binding, http.StatusNotFound)
	editor.Get(kit.Gadgets).Want(http.StatusForbidden)
}

func TestAnExportSuppliesRoles(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tenant := s.consumer()
	tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	viewer, editor, admin, fitter := tenant.member("vi", "view"), tenant.member("ed", "edit"),
		tenant.member("ad", "admin"), tenant.member("fi", "apiexport:gadgets:fitter")
	fitter.Get(kit.Gadgets).Want(http.StatusForbidden)
	s.Patch(export,
		fmt.Sprintf("{spec: {roles: [{name: view}, {name: edit, rules: [%s]}, {name: admin, rules: [%s]}, {name: fitter, rules: [%s]}]}}",
			rule("example.io", "gadgets", "list"), rule("example.io", "gadgets", "delete"), rule("*", `"*", "*/status"`, every))).OK()
	s.Get(oldExports+"/gadgets").Has(".spec.roles[*].name", "view edit admin fitter")

	fitter.AwaitCode(kit.Gadgets, http.StatusOK)
	fitter.Patch(kit.Gadgets+"/a/status", "{status: {assembled: true}}").OK()
	fitter.Get(secrets).Want(http.StatusForbidden)
	viewer.Get(kit.Gadgets).Want(http.StatusForbidden)
	editor.Get(kit.Gadgets).OK()
	editor.Delete(kit.Gadgets + "/a").Want(http.StatusForbidden)
	admin.Delete(kit.Gadgets + "/a").OK()
	admin.Post(roleBindings, roleBinding("ad", "apiexport:gadgets:fitter")).Want(http.StatusForbidden, "gadgets/status")
}

func TestAnExportsRolesReachNothingElse(t *testing.T) {
	t.Parallel()
	s := newService(t)
	for given, cause := range map[string]string{
		rule("", "secrets", "get"):                   "offers nothing in this group",
		rule("*", "secrets", "get"):                  "own resources",
		rule("example.io", "gadgets/token", "get"):   "own resources",
		rule("example.io", "gadgets", "impersonate"): "Unsupported value",
		mayEnter: "no nonResourceURLs",
	} {
		s.Patch(export, "{spec: {roles: [{name: edit, rules: ["+given+"]}]}}").Want(http.StatusForbidden, cause)
	}

	// The export offers Gadgets, but here the name belongs to a CRD.
	s.Create(gadgetSchema(t, "adget", "izmo", "[gd]", "[gz]")).OK()
	s.offer("first.gadgets.example.io", "first.gizmos.example.io")
	tenant := newSpace(t)
	tenant.Create(kit.Example(t, "gadgets/crd.yaml")).OK()
	tenant.Post(kit.Bindings, s.binding()).OK()
	editor := tenant.member("ed", "edit")
	editor.AwaitCode("/apis/example.io/v1/gizmos", http.StatusOK)
	editor.Get(kit.Gadgets).Want(http.StatusForbidden)
}
