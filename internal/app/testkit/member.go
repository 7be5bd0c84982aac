package testkit

import (
	"fmt"
	"path/filepath"
	"testing"
)

// StartRoot is StartProcess on a port that stays over restarts, as a root shard with members needs.
func StartRoot(t testing.TB, flags ...string) *Process {
	t.Helper()
	return StartProcess(t, append([]string{"--secure-port", fmt.Sprint(FreePort(t))}, flags...)...)
}

// Invite runs "coppice invite" on a root shard's directory, and returns the join file.
func (p *Process) Invite(role, name string, flags ...string) string {
	p.t.Helper()
	path := filepath.Join(p.t.TempDir(), name+".join")
	args := []string{
		"invite", role, name, "--root-directory", p.Directory, "-o", path, "--url", fmt.Sprint("https://127.0.0.1:", FreePort(p.t)),
	}
	if output, err := Coppice(p.t, append(args, flags...)...).CombinedOutput(); err != nil {
		p.t.Fatalf("coppice invite: %v\n%s", err, output)
	}
	return path
}

// AddShard invites a shard and starts it.
func (p *Process) AddShard(name string, flags ...string) *Process {
	p.t.Helper()
	return p.add("start", p.Invite("shard", name), flags)
}

// AddProxy invites a proxy and starts it. Its Admin is the root shard's.
func (p *Process) AddProxy(name string, flags ...string) *Process {
	p.t.Helper()
	proxy := p.add("proxy", p.Invite("proxy", name), flags)
	proxy.Admin = p.Admin.Through(proxy)
	return proxy
}

func (p *Process) add(command, joinFile string, flags []string) *Process {
	p.t.Helper()
	member := NewProcess(p.t, append([]string{command, "--join", joinFile}, flags...)...)
	member.JoinFile = joinFile
	member.Restart()
	return member
}

// Through returns the same user's client for the same path on another server.
func (c *Client) Through(server *Process) *Client {
	next := c.At("")
	next.Config.Host = server.URL + c.Config.Host[len(next.Config.Host):]
	return next
}

// On returns the spec of a universal Workspace that must lie on the shard.
func On(shard string) string {
	return "type: {name: universal, path: root}, location: {selector: {matchLabels: {name: " + shard + "}}}"
}
