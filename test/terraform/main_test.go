// Package terraform drives the real OpenTofu and Terraform, with the unmodified provider, against the real server.
package terraform

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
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

// grant binds a ClusterRole to a user, and returns that user's access to the workspace.
func (s space) grant(t *testing.T, user, role string) *rest.Config {
	t.Helper()
	s.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {generateName: grant-},
  roleRef: {kind: ClusterRole, name: %q}, subjects: [{kind: User, name: %q}]}`, role, user)).OK()
	return coppicetest.Shared(t).UserConfig(t, s.Path, user)
}

// toolchain is a program, and the conda prefix below .tools that has a version of the provider.
type toolchain struct{ program, prefix, provider string }

// The provider's two major versions differ in how they read discovery.
var (
	tofu           = toolchain{"tofu", "conda", "3"}
	terraform      = toolchain{"terraform", "conda", "3"}
	olderTerraform = toolchain{"terraform", "conda/older", "2"}
)

func (c toolchain) String() string { return c.program + "-provider" + c.provider }

// mirror lays the provider out under the registries that the two programs assume for "hashicorp/kubernetes".
func (c toolchain) mirror(t *testing.T) string {
	t.Helper()
	platform := runtime.GOOS + "_" + runtime.GOARCH
	found, err := filepath.Glob(filepath.Join(kit.Root(), ".tools", c.prefix, "plugins/*/hashicorp/kubernetes", c.provider+".*", platform))
	if err != nil || len(found) != 1 {
		t.Fatalf("want one provider %s, and found %q (%v): run make tools", c.provider, found, err)
	}
	mirror := t.TempDir()
	for _, registry := range []string{"registry.terraform.io", "registry.opentofu.org"} {
		version := filepath.Join(mirror, registry, "hashicorp/kubernetes", filepath.Base(filepath.Dir(found[0])))
		kit.Must(t, os.MkdirAll(version, 0o700))
		kit.Must(t, os.Symlink(found[0], filepath.Join(version, platform)))
	}
	return mirror
}

// project is an initialized copy of a configuration. Its program can reach nothing but the mirror and the server.
type project struct {
	t         *testing.T
	directory string
	command   *kit.Command
	variables map[string]any
}

func (c toolchain) open(t *testing.T, configuration string) *project {
	t.Helper()
	p := &project{t: t, directory: t.TempDir(), command: kit.NewCommand(t, c.program, ""), variables: map[string]any{}}
	settings := fmt.Sprintf("disable_checkpoint = true\nprovider_installation {\n  filesystem_mirror { path = %q }\n}\n", c.mirror(t))
	p.command.Env = append(p.command.Env, "TF_CLI_CONFIG_FILE="+kit.WriteFile(t, "settings.tfrc", settings),
		"CHECKPOINT_DISABLE=1", "TF_IN_AUTOMATION=1", "TF_INPUT=0", "TF_CLI_ARGS=-no-color")
	files, err := filepath.Glob(filepath.Join(configuration, "*.tf"))
	kit.Must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		kit.Must(t, err)
		p.write(filepath.Base(file), content)
	}
	p.run("init")
	return p
}

func (p *project) write(name string, content []byte) {
	p.t.Helper()
	kit.Must(p.t, os.WriteFile(filepath.Join(p.directory, name), content, 0o600))
}

// set gives a variable its value for all later commands.
func (p *project) set(name string, value any) {
	p.t.Helper()
	p.variables[name] = value
	p.write("terraform.tfvars.json", toJSON(p.t, p.variables))
}

func (p *project) try(args ...string) (string, error) {
	return p.command.Try("", append([]string{"-chdir=" + p.directory}, args...)...)
}

func (p *project) run(args ...string) string {
	p.t.Helper()
	output, err := p.try(args...)
	kit.Must(p.t, err)
	return output
}

// wantRefusal demands that a plan fails with a text, wherever its lines are broken.
func (p *project) wantRefusal(text string) {
	p.t.Helper()
	output, err := p.try("plan")
	if err == nil {
		p.t.Fatalf("the plan succeeded:\n%s", output)
	}
	kit.Contains(p.t, strings.Join(strings.Fields(output), " "), text)
}

// apply demands the numbers of objects that are added, changed in place and destroyed.
func (p *project) apply(added, changed, destroyed int) {
	p.t.Helper()
	kit.Contains(p.t, p.run("apply", "-auto-approve"), fmt.Sprintf(" %d added, %d changed, %d destroyed", added, changed, destroyed))
}

func (p *project) wantEmptyPlan() {
	p.t.Helper()
	p.run("plan", "-detailed-exitcode")
}

func (p *project) destroy() {
	p.t.Helper()
	p.run("destroy", "-auto-approve")
}

func toJSON(t *testing.T, value any) []byte {
	t.Helper()
	encoded, err := json.Marshal(value)
	kit.Must(t, err)
	return encoded
}

func fromJSON[T any](t *testing.T, encoded []byte) (value T) {
	t.Helper()
	kit.Must(t, json.Unmarshal(encoded, &value))
	return value
}
