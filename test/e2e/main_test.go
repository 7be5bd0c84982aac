// Package e2e tests workspaces and sharing from the outside, through the real server.
package e2e

import (
	"os"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/cli"
	kit "github.com/coppice-dev/coppice/internal/testkit"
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
