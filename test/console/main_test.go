// Package console tests the reports, their commands and the web console, on two shards behind a proxy.
package console

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

const clusterBindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"

// installation has the shards root and alpha, and the proxy front. Its users are ann, bob and eve.
type installation struct {
	root, alpha, proxy *kit.Process
	// tokens is the file of the users.
	tokens string
}

func startInstallation(t *testing.T, flags ...string) *installation {
	const ownIssuers = "--webhook-allow-cidrs=127.0.0.1/32"
	users := kit.Users(t, "ann", "bob", "eve")
	in := &installation{root: kit.StartRoot(t, append(flags, users, ownIssuers)...)}
	_, in.tokens, _ = strings.Cut(users, "=")
	in.alpha, in.proxy = in.root.AddShard("alpha", ownIssuers), in.root.AddProxy("front")
	return in
}

// admin is kcp-admin in the root, through the proxy.
func (in *installation) admin(t *testing.T) *kit.Client {
	return kit.NewClient(t, in.proxy.Admin.Config)
}

// as returns a user's client for the workspace of another client.
func as(user string, c *kit.Client) *kit.Client {
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = "token-of-" + user
	return kit.NewClient(c.T, config)
}

func commandOf(c *kit.Client) *kit.Command {
	return kit.NewCoppiceCommand(c.T, coppicetest.Kubeconfig(c.T, c.Config))
}

func grant(c *kit.Client, user string, roles ...string) {
	c.T.Helper()
	for _, role := range roles {
		c.Post(clusterBindings, fmt.Sprintf(
			`{metadata: {generateName: b-}, roleRef: {kind: ClusterRole, name: %q}, subjects: [{kind: User, name: %q}]}`, role, user)).OK()
	}
}

// allow gives a user one rule, which is YAML.
func allow(c *kit.Client, user, rule string) {
	c.T.Helper()
	role := c.Post("/apis/rbac.authorization.k8s.io/v1/clusterroles", `{metadata: {generateName: r-}, rules: [`+rule+`]}`).OK()
	grant(c, user, role.Field(".metadata.name"))
}

const accessRole = "system:kcp:workspace:access"

func matches(t testing.TB, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("want %s in:\n%s", pattern, text)
		}
	}
}

// failsWith runs a command that must end with the code, and returns its output.
func failsWith(t *testing.T, code int, command *kit.Command, args ...string) string {
	t.Helper()
	output, err := command.Try("", args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != code {
		t.Fatalf("want exit code %d, got %v\n%s", code, err, output)
	}
	return output
}
