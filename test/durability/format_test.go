package durability

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/discovery"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Each folder testdata/format-* has what an earlier release wrote, and never changes.
const (
	fixtureData   = "data.tar.gz"
	fixtureBackup = "shard.backup"
	// fixtureObjects lies in the archive, beside the server's files. It has what that release answered.
	fixtureObjects = "objects.json"
)

// fixtureFlags keep a start from rewriting URLs, and time from deleting events and kept workspaces.
func fixtureFlags(t *testing.T) []string {
	return []string{
		"start", "--secure-port", "0", "--shard-base-url", "https://coppice.invalid", "--event-ttl", "1000000h",
		"--deleted-workspace-retention", "1000000h",
		"--encryption-provider-config", kit.WriteFile(t, "encryption.yaml", encryption("leases.coordination.k8s.io", "f")),
	}
}

// served is a shard's objects, by "<workspace id> <resource's URL> <namespace>/<name>".
type served map[string]*unstructured.Unstructured

// listAll returns every object in every version, and the URL of each resource that can hold any.
func listAll(t *testing.T, master *kit.Client) (objects served, resources []string) {
	t.Helper()
	objects = served{}
	for id := range strings.FieldsSeq(master.In("*").Get(path.Dir(kit.LogicalCluster)).OK().Field(".items[*]" +
		kit.Annotation("kcp.io/cluster"))) {
		inside := master.In(id)
		_, versions, err := discovery.NewDiscoveryClientForConfigOrDie(inside.Config).ServerGroupsAndResources()
		kit.Must(t, err)
		for _, version := range versions {
			for _, resource := range version.APIResources {
				if !slices.Contains(resource.Verbs, "list") {
					continue
				}
				url := strings.Replace(path.Join("/apis", version.GroupVersion, resource.Name), "/apis/v1/", "/api/v1/", 1)
				var list unstructured.UnstructuredList
				inside.Get(url).OK().Into(&list)
				for _, item := range list.Items {
					objects[fmt.Sprint(id, " ", url, " ", item.GetNamespace(), "/", item.GetName())] = &item
				}
				resources = append(resources, url)
			}
		}
	}
	return objects, resources
}

func TestStoredFormatsOpenWhole(t *testing.T) {
	t.Parallel()
	fixtures, err := filepath.Glob("testdata/format-*")
	kit.Must(t, err)
	for format := 1; format <= kv.Format; format++ {
		_, err = os.Stat(fmt.Sprint("testdata/format-", format))
		kit.Must(t, err)
	}

	held, resources := map[string]bool{}, []string{}
	for _, fixture := range fixtures {
		server := kit.NewProcess(t, fixtureFlags(t)...)
		unpack(t, filepath.Join(fixture, fixtureData), server.Directory)
		var written served
		kit.Must(t, json.Unmarshal(readFile(t, server.Directory, fixtureObjects), &written))
		for name := range written {
			url := strings.Fields(name)[1]
			held[url] = true
			if url == "/api/v1/secrets" && filepath.Base(fixture) == "format-1" {
				written[name].SetResourceVersion("") // encrypting it is a write
			}
		}
		kit.Check(t, "--root-directory", server.Directory)
		server.Restart()
		resources = append(resources, wantWhole(t, server, written)...)

		oldAdmin := server.Admin.Config.BearerToken
		lose(t, server)
		coppice(t, 0, "restore", filepath.Join(fixture, fixtureBackup), "--root-directory", server.Directory)
		server.Restart()
		for _, object := range written {
			object.SetResourceVersion("")
		}
		wantWhole(t, server, written)
		bearing(server.Admin, oldAdmin).Get(kit.Workspaces).OK()
		for name := range strings.FieldsSeq(server.Admin.Get("/deleted-workspaces").OK().Field(".items[*].name")) {
			held["a deleted workspace"] = true
			server.Admin.Post("/deleted-workspaces?name="+name, "{}").OK()
			server.Master.In("root:"+name).AwaitCode(kit.ConfigMaps+"/kept", http.StatusOK)
		}
	}
	slices.Sort(resources)
	for _, url := range append(slices.Compact(resources), "a deleted workspace") {
		if !held[url] {
			t.Errorf("no fixture holds any of %s: add one to testdata/tenant.yaml, and write a fixture as docs/internals/storage.md says",
				url)
		}
	}
}

// Each start is killed a little later than the one before, until one has got as far as to serve.
func TestAnUpgradeThatIsKilledGoesOn(t *testing.T) {
	t.Parallel()
	server := kit.NewProcess(t, fixtureFlags(t)...)
	unpack(t, filepath.Join("testdata/format-1", fixtureData), server.Directory)
	var written served
	kit.Must(t, json.Unmarshal(readFile(t, server.Directory, fixtureObjects), &written))
	for name := range written {
		if strings.Fields(name)[1] == "/api/v1/secrets" {
			written[name].SetResourceVersion("")
		}
	}
	for life := 20 * time.Millisecond; !strings.Contains(server.Log(), "Serving securely"); life += life / 4 {
		server.Launch()
		time.Sleep(life)
		server.Kill()
	}
	server.Restart()
	wantWhole(t, server, written)
}

// wantWhole compares each object, and then uses what cannot be listed: keys, indexes and records.
func wantWhole(t *testing.T, server *kit.Process, written served) (resources []string) {
	t.Helper()
	awaitRest(t, server.Master)
	found, resources := listAll(t, server.Master)
	for name, want := range written {
		got := found[name]
		if got != nil && want.GetKind() == "Shard" && want.Object["status"] == nil {
			delete(got.Object, "status") // format 1 had none, and the first start writes it
			want.SetResourceVersion("")
		}
		if got != nil && want.GetResourceVersion() == "" {
			got.SetResourceVersion("")
		}
		if !reflect.DeepEqual(want, got) {
			t.Errorf("%s has changed:\n%s", name, diff.Diff(want, got))
		}
	}
	tenant := server.Admin.In("root:tenant")
	token, err := base64.StdEncoding.DecodeString(tenant.Get(secrets + "/robot").OK().Field(".data.token"))
	kit.Must(t, err)
	bearing(tenant, string(token)).Get(kit.ConfigMaps).OK()
	tenant.Create(kit.ConfigMap("name: forbidden")).Want(http.StatusUnprocessableEntity)
	tenant.Create(kit.Workspace("child", "")).Has(phase, "Ready")
	tenant.Delete("/apis/example.io/v1/things/owner").OK()
	tenant.AwaitCode(kit.Gadgets+"/owned", http.StatusNotFound)
	server.Check()
	return resources
}
