package auth

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestTheManualsRolesForUseAndBind(t *testing.T) {
	t.Parallel()
	platform, ws := newSpace(t), newSpace(t)
	kit.ExportGadgets(platform.Client)
	platform.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: project}}`).OK()
	ws.member("ann", "cluster-admin")
	ann := ws.user("ann", "customers")
	manifests := []string{
		kit.Binding("gadgets", platform.Path, "gadgets"), kit.Workspace("a", "type: {name: project, path: '"+platform.Path+"'}"),
	}
	for _, manifest := range manifests {
		ann.Create(manifest).Want(403)
	}

	page, err := os.ReadFile(filepath.Join(kit.Root(), "docs", "reference", "authorization.md"))
	kit.Must(t, err)
	_, section, _ := strings.Cut(string(page), "## Using a type, binding an export")
	for object := range strings.SplitSeq(strings.TrimPrefix(strings.Split(section, "```")[1], "yaml"), "---") {
		platform.Create(object).OK()
	}
	for _, manifest := range manifests {
		ann.Create(manifest).OK()
	}
}
