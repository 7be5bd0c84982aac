// Package durability tests what keeps the data: backup, restore, check, full and damaged stores, and the stored format.
package durability

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

const (
	phase    = ".status.phase"
	revision = ".metadata.resourceVersion"
	secrets  = "/api/v1/namespaces/default/secrets"
)

// coppice runs a command, demands its exit code, and returns all that it printed.
func coppice(t *testing.T, code int, args ...string) string {
	t.Helper()
	command := kit.Coppice(t, args...)
	output, err := command.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); (err != nil && !exited) ||
		command.ProcessState.ExitCode() != code || bytes.Contains(output, []byte("goroutine ")) {
		t.Fatalf("coppice %s should exit with %d: %v\n%.5000s", strings.Join(args, " "), code, err, output)
	}
	return string(output)
}

// populate gives a server objects of every kind, and keys in every index of a lone shard.
// It returns the id of root:tenant, which has most of them.
func populate(t *testing.T, root *kit.Client) string {
	t.Helper()
	root.Create(kit.Workspace("provider", "")).OK()
	kit.ExportGadgets(root.In("root:provider"))
	root.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: shop},
  spec: {extend: {with: [{name: universal, path: root}]}, defaultAPIBindings: [{path: "root:provider", export: gadgets}],
    manifests: [{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: from-the-type}}]}}`).OK()
	id := root.Create(kit.Workspace("tenant", "type: {name: shop, path: root}")).Has(phase, "Ready").Field(".spec.cluster")
	tenant := root.In("root:tenant")
	for manifest := range strings.SplitSeq(string(readFile(t, "testdata/tenant.yaml")), "\n---\n") {
		tenant.Create(manifest).OK()
	}
	tenant.Create(kit.CRD("Thing", "Cluster", "size: {type: integer}")).OK()
	tenant.Create(strings.Replace(kit.CRD("Rival", "Cluster", ""), "kind: Rival", "kind: Thing", 1)).OK() // which waits for that name
	uid := tenant.Create("{apiVersion: example.io/v1, kind: Thing, metadata: {name: owner}, spec: {size: 3}}").OK().Field(".metadata.uid")
	tenant.Create(kit.Gadget("name: owned, ownerReferences: [{apiVersion: example.io/v1, kind: Thing, name: owner, uid: " +
		uid + "}]")).OK()
	tenant.Create(kit.ConfigMap("name: going, finalizers: [example.io/hold]")).OK()
	tenant.Delete(kit.ConfigMaps + "/going").OK()
	root.Get(kit.Workspaces + "/~").OK()
	awaitRest(t, root)
	return id
}

// awaitRest waits until a shard has only those jobs that stay open.
func awaitRest(t *testing.T, master *kit.Client) {
	t.Helper()
	kit.Eventually(t, func() error {
		for _, job := range keysBelow(download(t, master), kv.Work) {
			if kind := kv.Work.Split(job)[0]; kind != "expire-events" && kind != "drop-copy" {
				return fmt.Errorf("the job %s is open", job)
			}
		}
		return nil
	})
}

// content is all of a store.
type content map[kv.Key]string

// download takes a master's client.
func download(t *testing.T, master *kit.Client) content {
	t.Helper()
	return parse(t, master.At("").Get(backup.Path).OK().Body)
}

func parse(t *testing.T, file []byte) content {
	t.Helper()
	dump, err := backup.Read(bytes.NewReader(file))
	kit.Must(t, err)
	all := content{}
	for entry, err := range dump.Entries {
		kit.Must(t, err)
		for _, unpacked := range kv.Unpack(entry) {
			all[unpacked.Key] = string(unpacked.Value)
		}
	}
	return all
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	kit.Must(t, err)
	return text
}
