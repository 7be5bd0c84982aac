// Package e2e tests workspaces and sharing from the outside, through the real server.
package e2e

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(kit.WithEngine(func(flags ...string) int { return coppicetest.Run(m, flags...) }))
}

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

func (s space) child(t *testing.T) space {
	t.Helper()
	ws := s.Child(t)
	return space{ws, kit.NewClient(t, ws.Config())}
}

func master(t *testing.T, path string) *kit.Client {
	t.Helper()
	return kit.NewClient(t, coppicetest.Shared(t).MasterConfig(path))
}

func user(t *testing.T, path, name string, groups ...string) *kit.Client {
	t.Helper()
	return kit.NewClient(t, coppicetest.Shared(t).UserConfig(t, path, name, groups...))
}

const (
	phase   = ".status.phase"
	name    = ".metadata.name"
	hold    = "finalizers: [example.io/hold]"
	release = "{metadata: {finalizers: null}}"
	// universal is the spec of a Workspace that may stand anywhere but below a home.
	universal = "type: {name: universal, path: root}"
)

// grant binds a new ClusterRole with the rules, given as YAML, to a user.
func grant(admin *kit.Client, who, rules string) {
	admin.T.Helper()
	role := admin.Create(
		fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {generateName: test-}, rules: [%s]}`, rules))
	bindRole(admin, who, role.OK().Field(name))
}

func bindRole(admin *kit.Client, who, role string) {
	admin.T.Helper()
	admin.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {generateName: test-},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %q}, subjects: [{kind: User, name: %q}]}`, role, who)).OK()
}

// onType is the rule for a verb on one WorkspaceType.
func onType(verb, name string) string {
	return fmt.Sprintf("{apiGroups: [tenancy.kcp.io], resources: [workspacetypes], resourceNames: [%s], verbs: [%s]}", name, verb)
}

// workspaceType returns the manifest of a type, whose spec is YAML.
func workspaceType(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: %q}, spec: {%s}}`, name, spec)
}

const extendsUniversal = "extend: {with: [{name: universal, path: root}]}"

// deleteWorkspace returns once the Workspace is gone.
func deleteWorkspace(parent *kit.Client, name string) {
	parent.T.Helper()
	parent.Delete(kit.Workspaces + "/" + name).OK()
	parent.AwaitCode(kit.Workspaces+"/"+name, http.StatusNotFound)
}
