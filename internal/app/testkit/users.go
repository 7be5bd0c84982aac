package testkit

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

// Users returns the flag that lets ordinary users of those names log in, for Process.Home.
func Users(t testing.TB, names ...string) string {
	t.Helper()
	var file strings.Builder
	for i, name := range names {
		fmt.Fprintf(&file, "token-of-%s,%[1]s,%d\n", name, i+1)
	}
	return "--token-auth-file=" + WriteFile(t, "tokens.csv", file.String())
}

// Home returns the client of one of the Users for its home workspace, on a connection of its own.
func (p *Process) Home(user string) *Client {
	p.t.Helper()
	config := rest.AnonymousClientConfig(p.Admin.Config)
	config.BearerToken = "token-of-" + user
	client := NewClient(p.t, OwnConnection(config))
	client.Await(Workspaces+"/~", ".status.phase", "Ready")
	return client.In("user:" + user)
}

// CreateChild creates a workspace in the client's own, and returns the same user's client for it. The spec is YAML.
func (c *Client) CreateChild(name, spec string) *Client {
	c.T.Helper()
	c.Post(Workspaces, Workspace(name, spec)).OK()
	c.Await(Workspaces+"/"+name, ".status.phase", "Ready")
	return c.AtURL(c.Config.Host + ":" + name)
}
