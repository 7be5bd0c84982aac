package durability

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// save runs coppice backup, and returns the file.
func save(t *testing.T, server *kit.Process) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "shard.backup")
	kit.Contains(t, coppice(t, 0, "backup", "-o", file, "--kubeconfig", server.Kubeconfig), "Saving about", "Saved ")
	return file
}

// lose kills a server and deletes its directory.
func lose(t *testing.T, server *kit.Process) {
	t.Helper()
	server.Kill()
	kit.Must(t, os.RemoveAll(server.Directory))
}

func bearing(c *kit.Client, token string) *kit.Client {
	config := rest.CopyConfig(c.Config)
	config.BearerToken = token
	return kit.NewClient(c.T, config)
}

func tokenOf(c *kit.Client, account string) string {
	c.T.Helper()
	return c.Post("/api/v1/namespaces/default/serviceaccounts/"+account+"/token", "{}").OK().Field(".status.token")
}

func wantExpired(t *testing.T, c *kit.Client, seen string) {
	t.Helper()
	if event := c.Watch(kit.ConfigMaps + "?watch=1&resourceVersion=" + seen).Next(); event == nil || event.Field(".code") != "410" {
		t.Fatalf("a watch from %s got %v", seen, event)
	}
	c.Get(kit.ConfigMaps + "?resourceVersionMatch=Exact&resourceVersion=" + seen).Want(http.StatusGone)
}

func TestRestoreRebuildsTheShard(t *testing.T) {
	t.Parallel()
	embedded := func(*testing.T) []string { return nil }
	external := func(t *testing.T) []string {
		return []string{"--etcd-servers", kit.Etcd(t), "--etcd-prefix", "/" + t.Name()}
	}
	for name, engines := range map[string][2]func(*testing.T) []string{
		"embedded to external": {embedded, external}, "external to embedded": {external, embedded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := kit.NewProcess(t, "start", "--secure-port", fmt.Sprint(kit.FreePort(t)),
				"--encryption-provider-config", kit.WriteFile(t, "encryption.yaml", encryption("secrets", "a")))
			server.Restart(engines[0](t)...)
			// These clients keep the credentials and the CA that they have now.
			master, tenant := server.Master, server.Admin.In("root:tenant")
			populate(t, master.In("root"))
			robot := bearing(tenant, tokenOf(tenant, "robot"))
			file := save(t, server)
			if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
				t.Errorf("the file is %v, %v", info, err)
			}
			saved := parse(t, readFile(t, file))
			if strings.Contains(fmt.Sprint(saved), "opensesame") || strings.Contains(fmt.Sprint(saved), "PRIVATE KEY") {
				t.Error("the backup has decrypted a secret")
			}
			kit.Check(t, file)
			dump, err := backup.Read(bytes.NewReader(readFile(t, file)))
			kit.Must(t, err)
			keys := 0
			for range dump.Entries {
				keys++
			}

			// The second round restores the same file after the first's server has run.
			for range 2 {
				seen := tenant.Create(kit.ConfigMap("name: late")).OK().Field(revision)
				stale := tenant.Get(kit.ConfigMaps + "/going").OK().Field(revision)
				lose(t, server)
				place := engines[1](t)
				kit.Contains(t, coppice(t, 0, append([]string{"restore", file, "--root-directory", server.Directory}, place...)...),
					"Verifying about", "Restoring about", fmt.Sprint("Restored ", keys, " keys of the root shard"),
					fmt.Sprint(" ", len(keysBelow(saved, "o/core/serviceaccounts/")), " service accounts"))
				server.Restart(place...)

				now := download(t, master)
				now["m/roster"] = saved["m/roster"] // which has new tokens too
				if !maps.Equal(now, saved) {
					t.Errorf("%d keys were saved, and the %d that are back differ", len(saved), len(now))
				}
				robot.Get(kit.ConfigMaps).OK()
				tenant.Get(secrets+"/password").Has(".data.word", "b3BlbnNlc2FtZQ==")
				tenant.Get(kit.ConfigMaps + "/late").Want(http.StatusNotFound)
				tenant.Patch(kit.ConfigMaps+"/going",
					`{metadata: {resourceVersion: "`+stale+`", labels: {a: b}}}`).Want(http.StatusConflict)
				wantExpired(t, tenant, seen)
				watch := tenant.Watch(kit.Gadgets + "?watch=1&resourceVersion=" +
					tenant.Get(kit.Gadgets+"?resourceVersion="+seen).OK().Field(revision))
				tenant.Delete("/apis/example.io/v1/things/owner").OK()
				watch.Want("DELETED", "owned")
			}
			server.Check()
		})
	}
}

func TestRestoredTokensLastUntilTheTokenStoreIsDeleted(t *testing.T) {
	t.Parallel()
	server := kit.StartRoot(t)
	old, file := server.Admin, save(t, server)
	lose(t, server)
	coppice(t, 0, "restore", file, "--root-directory", server.Directory)
	for range 2 {
		server.Restart()
		old.Get(kit.Workspaces).OK()
		server.Kill()
	}
	kit.Must(t, os.Remove(filepath.Join(server.Directory, ".admin-token-store")))
	server.Restart()
	old.Get(kit.Workspaces).Want(http.StatusUnauthorized)
}

func TestRestoreRefusesAndChangesNothing(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	server := kit.StartProcess(t, "--etcd-servers", address, "--audit-log-path=") // so that the server itself changes no file
	file := save(t, server)
	kit.Contains(t, coppice(t, 1, "restore", file, "--etcd-servers", address), "holds data", "--etcd-prefix")
	server.Admin.Get(kit.Workspaces).OK()

	for _, used := range []string{server.Directory, filepath.Dir(kit.WriteFile(t, "notes.txt", "mine"))} {
		before := fingerprint(t, used)
		kit.Contains(t, coppice(t, 1, "restore", file, "--root-directory", used), "holds data")
		kit.Contains(t, coppice(t, 1, "restore", file, "--root-directory", t.TempDir(), "--embedded-etcd-directory", used), "holds data")
		if !maps.Equal(before, fingerprint(t, used)) {
			t.Errorf("%s has changed", used)
		}
	}

	whole, target := string(readFile(t, file)), filepath.Join(t.TempDir(), "new")
	for want, bad := range map[string]string{
		"is truncated":                   kit.WriteFile(t, "cut", whole[:len(whole)-1]),
		"is damaged":                     kit.WriteFile(t, "changed", whole[:len(whole)-6]+"xx"+whole[len(whole)-4:]),
		"not a file from coppice backup": server.Kubeconfig,
		"not a plain file":               server.Directory,
		"no such file":                   file + ".typo",
	} {
		kit.Contains(t, coppice(t, 1, "restore", bad, "--root-directory", target), bad, want)
		if _, err := os.Stat(target); err == nil {
			t.Fatalf("%s has left a directory", bad)
		}
	}
}

func TestAKilledRestoreCannotBeStarted(t *testing.T) {
	t.Parallel()
	server := kit.StartRoot(t)
	all, keyring := download(t, server.Master), string(readFile(t, server.Directory, keyFileName))
	lose(t, server)
	const padding = 20_000
	for i := range padding {
		all[kv.Indexes.Key("padding", fmt.Sprint(i))] = ""
	}
	var long strings.Builder
	kit.Must(t, backup.Write(&long, kv.Dump{Entries: all.entries, Keyring: keyring}))
	restore := []string{"restore", kit.WriteFile(t, "long.backup", long.String()), "--root-directory", server.Directory}

	killed := kit.Coppice(t, restore...)
	kit.Must(t, killed.Start())
	kit.Eventually(t, func() error {
		_, err := os.Stat(filepath.Join(server.Directory, "etcd-server/member"))
		return err
	})
	kit.Must(t, killed.Process.Signal(syscall.SIGKILL))
	_ = killed.Wait()
	if !killed.ProcessState.Success() { // unless it was quicker than this test
		kit.Contains(t, coppice(t, 1, "start", "--root-directory", server.Directory, "--secure-port", "0"),
			"a restore that has not finished")
		kit.Contains(t, coppice(t, 1, "check", "--root-directory", server.Directory), "a restore that has not finished")
		coppice(t, 0, restore...)
	}
	server.Restart()
	if back := keysBelow(download(t, server.Master), kv.Indexes.In("padding")); len(back) != padding {
		t.Errorf("%d of %d keys are back", len(back), padding)
	}
}

func TestAFailedBackupLeavesTheOlderOne(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	file := save(t, server)
	whole, before := readFile(t, file), fingerprint(t, filepath.Dir(file))
	if piped, err := kit.Coppice(t, "backup", "-o", "-", "--kubeconfig", server.Kubeconfig).Output(); err != nil ||
		parse(t, piped)[kv.FormatKey] == "" {
		t.Errorf("a backup to stdout ends with %v", err)
	}
	breaking := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(whole[:len(whole)/2]) }))
	defer breaking.Close()
	for want, flags := range map[string][]string{
		"truncated":                {"--server", breaking.URL},
		"use --context shard-base": {"--context", "root"},
		"not a plain file":         {"-o", filepath.Dir(file)},
		"no such file":             {"-o", filepath.Join(file+".d", "x")},
	} {
		kit.Contains(t, coppice(t, 1, append([]string{"backup", "-o", file, "--kubeconfig", server.Kubeconfig}, flags...)...), want)
		if !maps.Equal(before, fingerprint(t, filepath.Dir(file))) {
			t.Fatalf("a backup with %v has changed the directory", flags)
		}
	}
}

func TestOnlyMastersGetABackup(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.log")
	server := kit.StartRoot(t, "--authorization-always-allow-paths", "/*", "--audit-log-path", log,
		"--audit-policy-file", kit.WriteFile(t, "policy.yaml",
			"apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, nonResourceURLs: [/backup]}]"))
	admin, master := server.Admin.At(""), server.Master
	asMaster := func(c *kit.Client) *kit.Client {
		return c.With("Impersonate-User", "anyone").With("Impersonate-Group", "system:masters")
	}
	for _, path := range []string{"/backup", "/backup/"} {
		for _, refused := range []*kit.Client{
			bearing(admin, ""), admin, asMaster(admin), master.With("Impersonate-User", "kcp-admin"),
			asMaster(master).With("Impersonate-Extra-Authentication.kcp.io%2Fscopes", "cluster:root"),
		} {
			refused.Get(path).Want(http.StatusForbidden)
		}
		for _, inWorkspace := range []*kit.Client{
			server.Admin, master.In("root"), master.In("*"), bearing(admin, tokenOf(server.Admin, "default")),
		} {
			if answer := inWorkspace.Get(path); answer.Code != http.StatusNotFound && answer.Code != http.StatusForbidden {
				t.Errorf("got %s", answer)
			}
		}
	}
	proxy := server.AddProxy("front")
	kit.Contains(t, coppice(t, 1, "backup", "-o", "-", "--kubeconfig", server.Kubeconfig, "--server", proxy.URL),
		"does not pass through a front proxy")
	download(t, master)
	kit.Must(t, server.Stop(syscall.SIGTERM))
	kit.Contains(t, string(readFile(t, log)), `"username":"shard-admin"`, `"authorization.k8s.io/decision":"allow"`,
		`"authorization.k8s.io/decision":"forbid"`)
}

func TestShardsCatchUpWithARestoredOne(t *testing.T) {
	t.Parallel()
	const slice, endpoints = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/gadgets", ".status.endpoints[*].url"
	root := kit.StartRoot(t)
	alpha := root.AddShard("alpha")
	admin, alphasMaster := root.Admin, alpha.Master
	restore := func(server *kit.Process, file string) string {
		lose(t, server)
		defer server.Restart()
		return coppice(t, 0, "restore", file, "--root-directory", server.Directory)
	}
	kit.ExportGadgets(admin)
	admin.Create(kit.Workspace("tenant", kit.On("alpha"))).Has(phase, "Ready")
	tenant, consumed := admin.In("root:tenant").Through(alpha), alpha.URL+"/services/apiexport/root/gadgets"
	note := func(text string) {
		admin.Patch(kit.Exports+"/notes", "{metadata: {annotations: {extra.apis.kcp.io/note: "+text+"}}}").OK()
	}
	admin.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: notes}}").OK()
	tenant.Create(kit.Binding("notes", "root", "notes")).Has(phase, "Bound")
	note("saved")

	// The root forgets a change that alpha has copied, and that alpha has a consumer.
	file := save(t, root)
	tenant.Create(kit.Binding("gadgets", "root", "gadgets")).Has(phase, "Bound")
	note("lost")
	tenant.Await(kit.Bindings+"/notes", kit.Annotation("extra.apis.kcp.io/note"), "lost")
	admin.Await(slice, endpoints, consumed)
	awaitRest(t, alphasMaster)
	restore(root, file)
	tenant.Await(kit.Bindings+"/notes", kit.Annotation("extra.apis.kcp.io/note"), "saved")
	admin.Await(slice, endpoints, consumed)

	// Alpha gets back a consumer that it has reported gone, and has missed a change.
	awaitRest(t, alphasMaster)
	file = save(t, alpha)
	tenant.Delete(kit.Bindings + "/gadgets").OK()
	admin.Await(slice, endpoints, "")
	note("missed")
	kit.Contains(t, restore(alpha, file), `the shard "alpha"`, "--join alpha.join")
	tenant.Await(kit.Bindings+"/notes", kit.Annotation("extra.apis.kcp.io/note"), "missed")
	admin.Await(slice, endpoints, consumed)

	// Alpha forgets a consumer that it has reported.
	tenant.Delete(kit.Bindings + "/gadgets").OK()
	admin.Await(slice, endpoints, "")
	awaitRest(t, alphasMaster)
	file = save(t, alpha)
	tenant.Create(kit.Binding("gadgets", "root", "gadgets")).Has(phase, "Bound")
	admin.Await(slice, endpoints, consumed)
	restore(alpha, file)
	admin.Await(slice, endpoints, "")

	alphasMaster.In("*").Get(kit.Namespaces).OK()
	root.AddShard("beta")
	root.Check()
	alpha.Check()
}
