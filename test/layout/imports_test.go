// Package layout tests the shape of the repository.
package layout

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go/parser"
	"go/token"
	"regexp"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const module = "github.com/coppice-dev/coppice/"

// groups are the folders of internal, from the top down. A package imports only from its own group and those below it.
var groups = []string{"app", "kinds", "apiserver", "policy", "resources", "sharding", "storage", "base"}

// forbidden are imports that would give a folder a second job.
var forbidden = map[string][]string{
	"internal/storage/kv": {"net/http", "k8s.io/api", "k8s.io/apimachinery", "k8s.io/apiserver", "go.etcd.io"},
	"apis":                {"k8s.io/apiserver", "k8s.io/client-go", "go.etcd.io", module + "internal"},
}

// plumbing may be imported even where the rest of its module is forbidden.
const plumbing = "k8s.io/apimachinery/pkg/util/wait"

func within(path, folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") }

// groupOf returns the index in groups, or -1 for a package outside them.
func groupOf(path string) int {
	return slices.IndexFunc(groups, func(group string) bool { return within(path, module+"internal/"+group) })
}

// packages returns the lines that go list prints in a format, for all packages of the module.
func packages(t *testing.T, format string) []string {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", format, "./...")
	list.Dir, list.Stderr = kit.Root(), os.Stderr
	output, err := list.Output()
	kit.Must(t, err)
	kit.Contains(t, string(output), module+"internal/storage/kv ")
	return slices.Collect(strings.Lines(string(output)))
}

func TestInternalHoldsOnlyTheGroups(t *testing.T) {
	entries, err := os.ReadDir(filepath.Join(kit.Root(), "internal"))
	kit.Must(t, err)
	for _, entry := range entries {
		if entry.IsDir() && !slices.Contains(groups, entry.Name()) {
			t.Errorf("internal/%s is not one of the groups %v", entry.Name(), groups)
		}
	}
}

func TestImportsPointDownwards(t *testing.T) {
	for _, line := range packages(t, `{{.ImportPath}} {{join .Imports " "}}`) {
		fields := strings.Fields(line)
		importer := fields[0]
		for _, imported := range fields[1:] {
			if group := groupOf(imported); group >= 0 && group < groupOf(importer) {
				t.Errorf("%s imports %s, which is in a group above it", importer, imported)
			}
			for folder, banned := range forbidden {
				if within(importer, module+folder) && imported != plumbing &&
					slices.ContainsFunc(banned, func(path string) bool { return within(imported, path) }) {
					t.Errorf("%s must not import %s", importer, imported)
				}
			}
		}
	}
}

func TestEachPackageSaysWhereToStartReading(t *testing.T) {
	for _, line := range packages(t, `{{.ImportPath}} {{.Dir}}`) {
		path, folder, _ := strings.Cut(strings.TrimSpace(line), " ")
		if groupOf(path) < 0 {
			continue
		}
		files, err := filepath.Glob(filepath.Join(folder, "*.go"))
		kit.Must(t, err)
		comment := ""
		for _, name := range files {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.PackageClauseOnly|parser.ParseComments)
			kit.Must(t, err)
			comment += file.Doc.Text()
		}
		if !regexp.MustCompile(`Start\s+(with|at|in|reading)`).MatchString(comment) {
			t.Errorf(`the comment of %s does not say "Start with ..."`, path)
		}
	}
}

func TestLibrariesAreUnmodified(t *testing.T) {
	manifest, err := os.ReadFile(filepath.Join(kit.Root(), "go.mod"))
	kit.Must(t, err)
	for line := range strings.Lines(string(manifest)) {
		if strings.HasPrefix(line, "replace") || strings.Contains(line, "k8s.io/kubernetes ") {
			t.Errorf("go.mod has %s", line)
		}
	}
}
