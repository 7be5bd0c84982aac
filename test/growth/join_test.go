package growth

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	kit.Must(t, err)
	return string(content)
}

// refuses demands that a command fails with the cause in its last line.
func refuses(t *testing.T, cause string, args ...string) {
	t.Helper()
	output, err := kit.Coppice(t, args...).CombinedOutput()
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	if err == nil || !strings.Contains(lines[len(lines)-1], cause) || strings.Contains(string(output), "PRIVATE KEY") {
		t.Errorf("coppice %s: want a failure with %q, got %v:\n%s", strings.Join(args, " "), cause, err, output)
	}
}

func TestAJoinFileHoldsOnlyItsMembersKeys(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t)
	path := root.Invite("shard", "alpha")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file has the mode %v: %v", info.Mode(), err)
	}
	text := read(t, path)
	for _, secret := range []string{"ca.key", "members-ca.key"} {
		if line := strings.Split(read(t, filepath.Join(root.Directory, secret)), "\n")[1]; strings.Contains(text, line) {
			t.Errorf("the file holds %s", secret)
		}
	}

	// As Windows would save it.
	saved := kit.WriteFile(t, "saved.join", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	alpha := kit.NewProcess(t, "start", "--join", saved)
	alpha.Restart()
	root.Admin.Get(kit.Shards+"/alpha").Has(".spec.baseURL", alpha.URL)
	alpha.Admin.Get(kit.Shards).Has(kit.Names, "alpha root")
}

func TestBadJoinsAreRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	root, stranger := kit.StartRoot(t), kit.StartRoot(t)
	alpha := root.AddShard("alpha")
	kit.Must(t, alpha.Stop(syscall.SIGTERM))
	good := read(t, alpha.JoinFile)
	twin := "twin"
	for i := 0; logicalcluster.HintOf(twin) != logicalcluster.HintOf("alpha"); i++ {
		twin = fmt.Sprint("twin", i)
	}
	for cause, file := range map[string]string{
		"no such file":                  filepath.Join(t.TempDir(), "missing"),
		"not a join file":               root.Kubeconfig,
		"damaged":                       kit.WriteFile(t, "cut", good[:len(good)/2]),
		"certificate is valid for":      kit.WriteFile(t, "renamed", strings.Replace(good, "name: alpha", "name: root", 1)),
		"expired":                       root.Invite("shard", "late", "--expires", "1ns"),
		"joined before with other data": alpha.JoinFile,
		"run it with coppice proxy":     root.Invite("proxy", "front"),
		"another installation's":        stranger.Invite("shard", "alpha", "--root-url", root.URL),
		"invite it under another name":  root.Invite("shard", twin),
	} {
		refuses(t, cause, "start", "--join", file, "--root-directory", t.TempDir())
	}
	refuses(t, "another installation's", "proxy", "--join", stranger.Invite("proxy", "front", "--root-url", root.URL),
		"--root-directory", t.TempDir())
	refuses(t, "from another installation", "start", "--join", stranger.Invite("shard", "alpha"), "--root-directory", alpha.Directory)
	refuses(t, `that of the shard "alpha"`, "start", "--join", root.Invite("shard", "beta"), "--root-directory", alpha.Directory)
	refuses(t, `that of the shard "alpha"`, "start", "--root-directory", alpha.Directory, "--secure-port", "0")
	kit.Must(t, stranger.Stop(syscall.SIGTERM))
	refuses(t, "the data is the root shard's", "start", "--join", alpha.JoinFile, "--root-directory", stranger.Directory)
	refuses(t, "--join is required", "proxy")

	invite := func(cause string, args ...string) {
		t.Helper()
		refuses(t, cause, append([]string{"invite", "--root-directory", root.Directory, "-o", filepath.Join(t.TempDir(), "x")}, args...)...)
	}
	invite("--url is missing", "shard", "beta")
	invite("https://host", "shard", "beta", "--url", "http://127.0.0.1:1")
	invite("lower-case", "shard", "Beta", "--url", alpha.URL)
	invite("from 1 to 65535", "shard", "beta", "--url", "https://127.0.0.1:99999")
	invite("neither invited nor revoked", "shard", "root", "--url", alpha.URL)
	invite("not the directory of a root shard", "shard", "beta", "--url", alpha.URL, "--root-directory", alpha.Directory)
	root.Admin.Get(kit.Shards).Has(kit.Names, "alpha root")
}

func TestMembersAreRevokedAndRenewed(t *testing.T) {
	t.Parallel()
	in := install(t)
	ws := in.top().child("ws", "alpha")
	revoke := func(role, name string) string {
		t.Helper()
		output, err := kit.Coppice(t, "revoke", role, name, "--kubeconfig", in.root.Kubeconfig).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return string(output)
	}
	kit.Contains(t, revoke("shard", "alhpa"), `there is no Shard "alhpa"`)
	kit.Contains(t, revoke("proxy", "alpha"), "also the name of a Shard")
	renew := func(server *kit.Process, role, name string) {
		t.Helper()
		kit.Must(t, os.Rename(in.root.Invite(role, name, "--url", server.URL), server.JoinFile))
	}

	stolen := kit.WriteFile(t, "stolen", read(t, in.proxy.JoinFile))
	revoke("proxy", "front")
	wantOutage(t, in.Get(kit.Workspaces), "root")
	ws.In(ws.id).AwaitCode(kit.ConfigMaps, http.StatusServiceUnavailable)
	in.At("").AwaitCode("/readyz", http.StatusServiceUnavailable)
	in.At("").Get("/livez").OK()
	renew(in.proxy, "proxy", "front")
	in.At("").AwaitCode("/readyz", http.StatusOK)
	ws.AwaitCode(kit.ConfigMaps, http.StatusOK)
	refuses(t, "has been revoked", "proxy", "--join", stolen, "--root-directory", t.TempDir(), "--secure-port", "0")

	revoke("shard", "alpha")
	wantOutage(t, ws.Through(in.root).Get(kit.ConfigMaps), "alpha")
	wantOutage(t, in.Through(in.alpha).Get(kit.Workspaces), "root")
	ws.AwaitCode(kit.ConfigMaps, http.StatusServiceUnavailable)
	renew(in.alpha, "shard", "alpha")
	ws.AwaitCode(kit.ConfigMaps, http.StatusOK)
	ws.Through(in.root).AwaitCode(kit.ConfigMaps, http.StatusOK)
}

func TestMembersVerifyEachOtherByName(t *testing.T) {
	t.Parallel()
	in := install(t)
	beta := in.root.AddShard("beta")
	ws := in.top().child("ws", "alpha")
	in.Patch(kit.Shards+"/alpha", "{spec: {baseURL: '"+beta.URL+"'}}").OK()
	wantOutage(t, ws.Through(in.root).Get(kit.ConfigMaps), "alpha")
}
