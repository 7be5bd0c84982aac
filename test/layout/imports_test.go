// Package layout tests the shape of the repository.
package layout

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/testkit"
)

const module = "github.com/coppice-dev/coppice/"

// layers lists the folders from the top down. A package imports only from
// layers below its own, and from its own folder. The longest match places it.
var layers = [][]string{
	{"cmd", "bench", "examples", "test", "internal/dist", "internal/store/storetest"},
	{"coppicetest", "internal/cli", "internal/testkit"},
	{"internal/server", "internal/operator"},
	{"internal/endpoints", "internal/shard", "internal/check"},
	{"internal/workspace", "internal/provider"},
	{"internal/sharing", "internal/serve"},
	{"internal/admission", "internal/openapi"},
	{"internal/kinds"},
	{"internal/auth", "internal/cleanup", "internal/limit", "internal/migration"},
	{"internal/admit", "internal/catalog"},
	{"internal/cluster", "internal/custom", "internal/native"},
	{"internal/columns"},
	{"internal/encryption", "internal/foreign"},
	{"internal/peer", "internal/object", "internal/api", "internal/apiextensions"},
	{"internal/work", "internal/member", "internal/etcd", "internal/backup", "internal/identity", "internal/manifest"},
	{"internal/store", "internal/logical", "internal/pki", "internal/files", "internal/egress", "internal/compat", "internal/conversion", "internal/memory"},
	{"internal/fair", "internal/input", "internal/splice"},
	{"apis"},
}

// forbidden are imports that would give a folder a second job.
var forbidden = map[string][]string{
	"internal/store": {"net/http", "k8s.io/api", "k8s.io/apimachinery", "k8s.io/apiserver"},
	"apis":           {"k8s.io/apiserver", "k8s.io/client-go", "go.etcd.io"},
}

func within(path, folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") }

func place(t *testing.T, path string) (layer int, folder string) {
	for i, folders := range layers {
		for _, candidate := range folders {
			if within(path, candidate) && len(candidate) > len(folder) {
				layer, folder = i, candidate
			}
		}
	}
	if folder == "" {
		t.Errorf("%s is in no layer", path)
	}
	return layer, folder
}

func TestImportsPointDownwards(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir, list.Stderr = kit.Root(), os.Stderr
	output, err := list.Output()
	kit.Must(t, err)
	kit.Contains(t, string(output), module+"internal/store ")
	for line := range strings.Lines(string(output)) {
		fields := strings.Fields(line)
		importer := strings.TrimPrefix(fields[0], module)
		layer, folder := place(t, importer)
		for _, imported := range fields[1:] {
			if slices.ContainsFunc(forbidden[folder], func(banned string) bool { return within(imported, banned) }) {
				t.Errorf("%s must not import %s", importer, imported)
			}
			if path, ours := strings.CutPrefix(imported, module); ours {
				if below, other := place(t, path); below <= layer && other != folder {
					t.Errorf("%s imports %s, which is not below it", importer, path)
				}
			}
		}
	}
}

func TestLibrariesAreStock(t *testing.T) {
	manifest, err := os.ReadFile(filepath.Join(kit.Root(), "go.mod"))
	kit.Must(t, err)
	for line := range strings.Lines(string(manifest)) {
		if strings.HasPrefix(line, "replace") || strings.Contains(line, "k8s.io/kubernetes ") {
			t.Errorf("go.mod has %s", line)
		}
	}
}
