// Package auth tests authentication and authorization from the outside, through the real server.
package auth

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(kit.WithEngine(func(flags ...string) int { return coppicetest.Run(m, flags...) }))
}

const (
	clusterRoles    = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
	clusterBindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	roles           = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles"
	bindings        = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings"
	secrets         = "/api/v1/namespaces/default/secrets"

	accessRole = "system:kcp:workspace:access"
	denied     = "access denied"
	notHeld    = "is attempting to grant RBAC permissions not currently held"
)

// space is a test's own workspace, with kcp-admin's client for it.
type space struct {
	*coppicetest.Workspace
	*kit.Client
	server *coppicetest.Server
}

func newSpace(t *testing.T) space {
	t.Helper()
	return newSpaceOn(t, coppicetest.Shared(t))
}

func newSpaceOn(t *testing.T, server *coppicetest.Server) space {
	t.Helper()
	ws := server.Workspace(t)
	return space{ws, kit.NewClient(t, ws.Config()), server}
}

func (s space) master() *kit.Client { return kit.NewClient(s.T, s.server.MasterConfig(s.Path)) }

// user returns the client of a user, who has only what has been granted.
func (s space) user(name string, groups ...string) *kit.Client {
	return kit.NewClient(s.T, s.server.UserConfig(s.T, s.Path, name, groups...))
}

// member returns a user who may enter, and has the ClusterRoles.
func (s space) member(name string, roles ...string) *kit.Client {
	s.T.Helper()
	for _, role := range append(roles, accessRole) {
		s.grant(role, "User", name)
	}
	return s.user(name)
}

// grant binds a ClusterRole, and returns the binding's URL.
func (s space) grant(role, kind, name string) string {
	s.T.Helper()
	return clusterBindings + "/" + s.Post(clusterBindings, binding("ClusterRole", role, kind, name)).OK().Field(".metadata.name")
}

// binding returns a RoleBinding or ClusterRoleBinding. A service account is one of the namespace default.
func binding(roleKind, role, kind, name string) string {
	namespace := ""
	if kind == "ServiceAccount" {
		namespace = "default"
	}
	return fmt.Sprintf(`{metadata: {generateName: b-}, roleRef: {kind: %s, name: %q}, subjects: [{kind: %s, name: %q, namespace: %q}]}`,
		roleKind, role, kind, name, namespace)
}

// role returns a Role or ClusterRole.
func role(name string, rules ...string) string {
	return fmt.Sprintf(`{metadata: {name: %q}, rules: [%s]}`, name, strings.Join(rules, ","))
}

func rule(verbs, group, resources string) string {
	return fmt.Sprintf(`{verbs: [%s], apiGroups: [%q], resources: [%s]}`, verbs, group, resources)
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
