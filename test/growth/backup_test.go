package growth

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAWholeInstallationIsRestoredFromNothing(t *testing.T) {
	t.Parallel()
	const secrets = "/api/v1/namespaces/default/secrets"
	in, saved := install(t), filepath.Join(t.TempDir(), "monday")
	provider := in.top().child("provider", "root")
	kit.ExportGadgets(provider.Client)
	tenant := in.top().child("tenant", "alpha")
	below := tenant.child("below", "root")
	tenant.Post(kit.Bindings, kit.Binding("gadgets", provider.path, "gadgets")).Has(phase, "Bound")
	uid := tenant.Post(kit.Gadgets, kit.Gadget("name: kept")).OK().Field(".metadata.uid")
	tenant.Post(secrets, "{metadata: {name: key}, stringData: {a: b}}").OK()
	below.Post(kit.ConfigMaps, named("kept")).OK()
	token := tokenOf(tenant.Client)

	in.Client.At("").Get("/backup?shard=alpha").Want(http.StatusForbidden, "front proxy")
	in.root.Admin.At("").Get("/backup?shard=alpha").Want(http.StatusForbidden, "system:masters")
	in.alpha.Master.Get("/backup?shard=root").Want(http.StatusBadRequest, "only the root shard")
	in.root.Master.Get("/backup?shard=nobody").Want(http.StatusNotFound, "nobody")
	in.alpha.Master.Post("/members/backup", "{}").Want(http.StatusForbidden)

	passphrase := kit.WriteFile(t, "passphrase", "a rather long passphrase\n")
	coppice := kit.NewCoppiceCommand(t, in.root.Kubeconfig)
	kit.Contains(t, coppice.Run("", "backup", "--all-shards", "-o", saved, "--passphrase-file", passphrase), "Saved 2 shards")
	refused := func(directory string, parts ...string) {
		t.Helper()
		output, err := coppice.Try("", "backup", "--all-shards", "-o", directory)
		if kit.Contains(t, output, parts...); err == nil {
			t.Errorf("it succeeded with %s", output)
		}
	}
	refused(saved, "is not empty")
	refused("-", "directory")
	in.alpha.Kill()
	partial := t.TempDir()
	refused(partial, `the shard "alpha" was not saved`, "root.backup")
	if _, err := os.Stat(filepath.Join(partial, "alpha.backup")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a file stands for the shard that was down: %v", err)
	}

	in.root.Kill()
	in.proxy.Kill()
	for _, lost := range []string{in.root.Directory, in.alpha.Directory, in.proxy.Directory, in.alpha.JoinFile, in.proxy.JoinFile} {
		kit.Must(t, os.RemoveAll(lost))
	}
	restore := func(name string, shard *kit.Process) string {
		return coppice.Run("", "restore", filepath.Join(saved, name+".backup"), "--passphrase-file", passphrase,
			"--root-directory", shard.Directory)
	}
	kit.Contains(t, restore("root", in.root), "coppice invite shard alpha", in.alpha.URL)
	in.root.Restart()
	restore("alpha", in.alpha)
	kit.Must(t, os.Rename(in.root.Invite("shard", "alpha", "--url", in.alpha.URL), in.alpha.JoinFile))
	kit.Must(t, os.Rename(in.root.Invite("proxy", "front", "--url", in.proxy.URL), in.proxy.JoinFile))
	in.alpha.Restart()
	in.proxy.Restart()

	// These clients have the credentials and the addresses from before.
	tenant.Await(kit.Gadgets+"/kept", ".metadata.uid", uid)
	tenant.Get(secrets+"/key").Has(".data.a", "Yg==")
	below.Get(kit.ConfigMaps + "/kept").OK()
	bearing(tenant.Client, token).Post(reviews, "{}").Has(".status.userInfo.username", "system:serviceaccount:default:default")
	tenant.child("new", "alpha").Post(kit.Bindings, kit.Binding("gadgets", provider.path, "gadgets")).Has(phase, "Bound")
	in.root.Check()
	in.alpha.Check()
}
