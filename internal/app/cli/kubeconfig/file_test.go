package kubeconfig

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	before = `# My clusters.
kind: Config
apiVersion: v1
current-context: 'work'  # for now

clusters:
    -   name: work
        cluster: {server: "https://work.invalid", certificate-authority: certs/ca.crt}

    # This one is rewritten.
    -   name: new
        cluster:
            server: https://old.invalid

    -   name: zoo
        cluster: {server: "https://zoo.invalid", a-field-of-the-future: 1}

contexts:
- name: work
  context: {cluster: work, user: me, namespace: "0123"}

# Keep these secret.
users: [{name: me, user: {token: abc}}]
`
	after = `# My clusters.
kind: Config
apiVersion: v1
current-context: new # for now

clusters:
    -   name: work
        cluster: {server: "https://work.invalid", certificate-authority: certs/ca.crt}

    # This one is rewritten.
    - cluster:
        certificate-authority: certs/ca.crt
        server: https://new.invalid
      name: new

    -   name: zoo
        cluster: {server: "https://zoo.invalid", a-field-of-the-future: 1}

contexts:
- name: work
  context: {cluster: work, user: me, namespace: "0123"}
- context:
    cluster: new
    namespace: "0123"
    user: me
  name: new

# Keep these secret.
users: [{name: me, user: {token: abc}}]
`
)

// copyWork copies the cluster and the context "work" to another name.
func copyWork(name string, paths ...string) error {
	return update(paths, func(e *editor) error {
		e.setContext(name, e.merged.Contexts["work"], name)
		e.changes.CurrentContext = name
		return e.setCluster(name, e.merged.Clusters["work"], "https://new.invalid")
	})
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	kit.Must(t, err)
	return string(content)
}

func load(t *testing.T, text string) *clientcmdapi.Config {
	t.Helper()
	config, err := clientcmd.Load([]byte(text))
	kit.Must(t, err)
	return config
}

func TestOtherBytesStay(t *testing.T) {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, save := range map[string]func(string) string{
		"plain":   func(text string) string { return text },
		"markers": func(text string) string { return "---\n" + text + "...\n" },
		"Notepad": func(text string) string { return "\ufeff" + crlf(text) },
		"PowerShell": func(text string) string {
			encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf(text))
			kit.Must(t, err)
			return encoded
		},
	} {
		path := kit.WriteFile(t, "config", save(before))
		kit.Must(t, copyWork("new", path))
		if got := read(t, path); got != save(after) {
			t.Errorf("%s became:\n%s", name, got)
		}
	}
}

func TestOtherLayoutsKeepTheirContent(t *testing.T) {
	const flow = `{"apiVersion": "v1", "kind": "Config", "x-mine": "kept", "users": [{"name": "me", "user": {"token": "abc"}}],
  "contexts": [{"name": "work", "context": {"cluster": "work", "user": "me"}}],
      "clusters": [{"name": "work", "cluster": {"server": "https://work.invalid"}}]}`
	for name, text := range map[string]string{
		"JSON": flow,
		"flow": "# kept\n" + flow,
		"flow lists": "x-mine: kept\nclusters: [{name: work, cluster: {server: " +
			"a}}]\ncontexts: [\n  {name: work, context: {cluster: work}}\n]",
		"indented": "  x-mine: kept\n  clusters:\n  - {name: work, cluster: {server: " +
			"a}}\n  contexts:\n  -\n    name: work\n    context: {cluster: work}",
	} {
		path := kit.WriteFile(t, "config", text)
		kit.Must(t, copyWork("new", path))
		saved := read(t, path)
		got := load(t, saved)
		if got.CurrentContext != "new" || got.Clusters["new"] == nil || got.Contexts["new"] == nil ||
			json.Valid([]byte(saved)) != (name == "JSON") {
			t.Fatalf("%s became:\n%s", name, saved)
		}
		got.CurrentContext = ""
		delete(got.Clusters, "new")
		delete(got.Contexts, "new")
		if !reflect.DeepEqual(got, load(t, text)) || strings.Count(saved, "kept") != strings.Count(text, "kept") {
			t.Errorf("%s lost something:\n%s", name, saved)
		}
	}
}

func TestACopyFromAnotherFileKeepsItsCertificate(t *testing.T) {
	first, second := kit.WriteFile(t, "config", "clusters: null\ncontexts: []\n"), kit.WriteFile(t, "config", before)
	kit.Must(t, copyWork("new", first, second))
	kit.Contains(t, read(t, first), "certificate-authority: "+filepath.Join(filepath.Dir(second), "certs", "ca.crt"))
	if read(t, second) != before {
		t.Error("the second file has changed")
	}
}

func TestAChangeThatWouldSpreadIsRefused(t *testing.T) {
	const text = "x-all: &all [{name: work, cluster: {server: a}}]\nclusters: *all\ncontexts: [{name: work, context: {cluster: work}}]\n"
	path := kit.WriteFile(t, "config", text)
	if err := copyWork("new", path); err == nil || read(t, path) != text {
		t.Errorf("got %v, and:\n%s", err, read(t, path))
	}
}

func TestWritersTakeTurns(t *testing.T) {
	const writers = 8
	path := kit.WriteFile(t, "config", before)
	var group errgroup.Group
	for i := range writers {
		group.Go(func() error { return copyWork(fmt.Sprint("copy", i), path) })
	}
	kit.Must(t, group.Wait())
	if got := len(load(t, read(t, path)).Contexts); got != 1+writers {
		t.Errorf("there are %d contexts", got)
	}
}
