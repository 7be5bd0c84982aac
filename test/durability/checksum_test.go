package durability

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	things     = "/apis/example.io/v1/things"
	asTable    = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"
	rbacPrefix = "/apis/rbac.authorization.k8s.io/v1"
)

// corrupt stops a server, and changes a text in its database's file.
func corrupt(t *testing.T, server *kit.Process, pairs ...string) {
	t.Helper()
	kit.Must(t, server.Stop(syscall.SIGTERM))
	path := filepath.Join(server.Directory, database)
	file := readFile(t, path)
	for i := 0; i < len(pairs); i += 2 {
		if !bytes.Contains(file, []byte(pairs[i])) {
			t.Fatalf("the database does not have %q", pairs[i])
		}
		file = bytes.ReplaceAll(file, []byte(pairs[i]), []byte(pairs[i+1]))
	}
	kit.Must(t, os.WriteFile(path, file, 0o600))
}

func TestAChangedByteIsNeverServedOrTrusted(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, kit.Users(t, "ann", "user-mary", "user-mark"))
	home := server.Home("ann")
	home.Post(rbacPrefix+"/clusterrolebindings", `{metadata: {name: guest}, subjects: [{kind: User, name: user-mary}],
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}}`).OK()
	home.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "text: {type: string}")).OK()
	owner := home.Post(things, `{apiVersion: example.io/v1, kind: Thing, metadata: {name: sound}}`).OK().Field(".metadata.uid")
	home.Post(things,
		`{apiVersion: example.io/v1, kind: Thing, spec: {text: precious}, metadata: {name: broken, finalizers: [example.io/hold],
  ownerReferences: [{apiVersion: example.io/v1, kind: Thing, name: sound, uid: `+owner+`}]}}`).OK()
	corrupt(t, server, "user-mary", "user-mark", `"precious"`, `"precious'`)
	kit.Contains(t, coppice(t, 2, "check", "--root-directory", server.Directory),
		"damaged value o/example.io/things/", "/broken", "/guest", "faults: 2")

	server.Restart()
	home, admin := server.Home("ann"), server.Admin.In("user:ann")
	server.Home("user-mark").In("user:ann").Get(kit.ConfigMaps).Want(http.StatusForbidden)
	const named = "damaged in the store: things.example.io broken"
	home.Get(things+"/broken").Want(http.StatusInternalServerError, named)
	home.Patch(things+"/broken", "{spec: {text: new}}").Want(http.StatusInternalServerError, named)
	home.Delete(things+"/broken").Want(http.StatusInternalServerError, named, "an administrator of the server")
	if reason := home.Get(things).Want(http.StatusInternalServerError, named).Field(".reason"); reason != "StorageReadError" {
		t.Errorf("the reason is %q", reason)
	}
	home.Get(things + "/sound").OK()
	home.Get(things+"?fieldSelector=metadata.name!=broken").Has(kit.Names, "sound")
	kit.Contains(t, home.With("Accept", asTable).Get(things).Has(".rows[*].cells[0]", "sound").Header.Get("Warning"), named)
	for _, event := range home.Watch(things + "?watch=true").Drain() {
		if event.Type != "ERROR" {
			t.Errorf("a watch has got %s", event)
		}
	}
	if server.Master.Get("/metrics").Figure("coppice_store_damaged_reads_total") == 0 {
		t.Error("the damage has not been counted")
	}
	// A backup can still be taken, and hides nothing.
	kit.Contains(t, coppice(t, 2, "check", "--kubeconfig", server.Kubeconfig), "/broken", "/guest", "faults: 2")

	admin.Delete(things + "/broken?dryRun=All").OK()
	admin.Do(http.MethodDelete, things+"/broken", "application/json", "{dryRun: [All]}").OK()
	admin.Get(things + "/broken").Want(http.StatusInternalServerError)
	admin.Delete(things + "/broken").OK()
	admin.Do(http.MethodDelete, rbacPrefix+"/clusterrolebindings/guest", "application/json", "{propagationPolicy: Background}").OK()
	home.Get(things).Has(kit.Names, "sound")
	server.Check()
	kit.Must(t, server.Stop(syscall.SIGTERM))
	kit.Contains(t, server.Log(), "A stored value is damaged", "/broken", "/guest")
}

func TestADamagedPolicyRefusesAndCheckCanDeleteIt(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	tenant := server.Admin.CreateChild("tenant", "")
	tenant.Post("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
		`{metadata: {name: guard}, spec: {policyName: no-such-policy, validationActions: [Deny]}}`).OK()
	corrupt(t, server, "no-such-policy", "no-such-police")
	server.Restart()
	server.Admin.In("root:tenant").Create(kit.ConfigMap("name: a")).Want(http.StatusInternalServerError, "is damaged")
	server.Admin.Create(kit.ConfigMap("name: a")).OK()

	args := []string{"check", "--delete-damaged", "--root-directory", server.Directory}
	kit.Contains(t, coppice(t, 1, args...), "a running server has it open")
	kit.Must(t, server.Stop(syscall.SIGTERM))
	kit.Contains(t, coppice(t, 0, args...), "Deleted 1 of 1", "/guard", "No faults")
	server.Restart()
	server.Admin.In("root:tenant").Create(kit.ConfigMap("name: a")).OK()
}

// A value of format 1 has no checksum. All that can be noticed is that it no longer parses.
func TestABrokenValueOfFormat1IsNotServed(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	server := kit.StartProcess(t, "--etcd-servers", address)
	root := server.Admin
	root.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "text: {type: string}")).OK()
	root.Post(things, `{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}, spec: {text: precious}}`).OK()
	const key = kv.Key("o/example.io/things/crd/root/a")
	value := download(t, server.Master)[key]
	plant := func(value string) {
		_, err := kvtest.Client(t, address).Put(t.Context(), "/coppice/"+string(key), value)
		kit.Must(t, err)
	}
	plant(value)
	root.Get(things+"/a").Has(".spec.text", "precious")
	plant(strings.Replace(value, `precious"`, `precious'`, 1))
	root.Get(things+"/a").Want(http.StatusInternalServerError, "damaged in the store")
	kit.Contains(t, coppice(t, 2, "check", "--etcd-servers", address), "damaged value "+string(key))
	root.Delete(things + "/a").OK()
	root.Get(things).Has(kit.Names, "")
}

// A list across consumers trusts the export tags of objects, which a binding that is deleted by force leaves behind.
func TestAProviderLosesTheObjectsOfADamagedBindingThatIsDeleted(t *testing.T) {
	t.Parallel()
	const marker = "marker-8c1f"
	server := kit.StartProcess(t)
	kit.ExportGadgets(server.Admin)
	for _, name := range []string{"sound", "broken"} {
		consumer := server.Admin.CreateChild(name, "")
		consumer.Create(kit.Binding("gadgets", "root", "gadgets")).OK()
		consumer.Create(kit.Gadget("name: " + name)).OK()
	}
	// A large binding is not compressed.
	server.Admin.In("root:broken").Patch(kit.Bindings+"/gadgets",
		"{metadata: {annotations: {a: "+marker+strings.Repeat("x", 9000)+"}}}").OK()
	corrupt(t, server, marker, strings.ToUpper(marker))
	server.Restart()
	server.Admin.In("root:broken").Delete(kit.Bindings + "/gadgets").OK()
	server.Master.At("/services/apiexport/root/gadgets/clusters/*").Get("/apis/example.io/v1/gadgets").Has(kit.Names, "sound")
}
