// Package limits tests fair queuing, the limits of a workspace, and those on input, through the real server.
package limits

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
	os.Exit(kit.WithEngine(func(flags ...string) int {
		return coppicetest.Run(m, append(flags, "--webhook-allow-cidrs=127.0.0.0/8")...)
	}))
}

const (
	registration = "/apis/admissionregistration.k8s.io/v1/"
	things       = "/apis/example.io/v1/things"
	jsonType     = "application/json"
)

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

// owner returns a user who may do everything in the workspace, and is no admin of the server.
func (s space) owner() *kit.Client {
	s.T.Helper()
	s.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: owner},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: olga}]}`).OK()
	return kit.NewClient(s.T, coppicetest.Shared(s.T).UserConfig(s.T, s.Path, "olga"))
}

// sized returns a ConfigMap, as JSON, with that many bytes of data.
func sized(name string, bytes int) string {
	return fmt.Sprintf(`{"metadata": {"name": %q}, "data": {"text": %q}}`, name, strings.Repeat("x", bytes))
}

// send takes a body that YAML would change or choke on.
func send(c *kit.Client, method, path, contentType, body string) *kit.Response {
	c.T.Helper()
	response, err := c.Try(method, path, contentType, []byte(body))
	kit.Must(c.T, err)
	return response
}

func thing(spec string) string {
	return `{"apiVersion": "example.io/v1", "kind": "Thing", "metadata": {"generateName": "t-"}, "spec": ` + spec + `}`
}
