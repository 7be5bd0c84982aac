package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// wantRefusal demands that a start fails with one line.
func wantRefusal(t *testing.T, cause string, flags ...string) {
	t.Helper()
	output, err := kit.Coppice(t, append([]string{"start", "--secure-port", "0"}, flags...)...).CombinedOutput()
	if err == nil || strings.Count(string(output), "\n") != 1 || !strings.Contains(string(output), cause) {
		t.Errorf("%v: want one line with %q, got %v and:\n%s", flags, cause, err, output)
	}
}

func TestBadStartSaysWhyAndWritesNothing(t *testing.T) {
	t.Parallel()
	running := kit.StartProcess(t)
	address, err := url.Parse(running.Admin.Config.Host)
	kit.Must(t, err)
	kubeconfig, err := os.ReadFile(running.Kubeconfig)
	kit.Must(t, err)
	fresh, garbage := filepath.Join(t.TempDir(), "fresh"), kit.WriteFile(t, "garbage", "only-a-token\n")
	for cause, flags := range map[string][]string{
		"is in use: stop what listens":   {"--secure-port", address.Port()},
		"is in use by another Coppice":   {"--root-directory", running.Directory},
		"unknown flag: --colour":         {"--colour"},
		`unknown command "now"`:          {"now"},
		"--secure-port: 70000":           {"--secure-port", "70000"},
		"--bind-address":                 {"--bind-address", "here"},
		"--cache-size":                   {"--cache-size", "lots"},
		"--shard-external-url":           {"--shard-external-url", "http://plain"},
		"--etcd-servers":                 {"--etcd-servers", "ftp://127.0.0.1"},
		"must be given together":         {"--tls-cert-file", garbage},
		"--token-auth-file: open":        {"--token-auth-file", garbage + ".missing"},
		"line 1":                         {"--token-auth-file", garbage},
		"--client-ca-file":               {"--client-ca-file", garbage},
		"--encryption-provider-config":   {"--encryption-provider-config", garbage},
		"--audit-policy-file must be":    {"--audit-webhook-config-file", garbage},
		"--encryption-key-file: open":    {"--encryption-key-file", garbage + ".missing"},
		"line 1 is not a key":            {"--encryption-key-file", garbage},
		"--audit-policy-file: ":          {"--audit-log-path", "-", "--audit-policy-file", garbage},
		"not a directory":                {"--root-directory", garbage},
		"cannot reach etcd at http://12": {"--etcd-servers", fmt.Sprint("http://127.0.0.1:", kit.FreePort(t))},
	} {
		wantRefusal(t, cause, append([]string{"--root-directory", fresh}, flags...)...)
	}
	if _, err := os.Stat(fresh); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a refused start made its directory: %v", err)
	}
	wantRefusal(t, "is in use", "--root-directory", fresh, "--embedded-etcd-directory", filepath.Join(running.Directory, "etcd-server"))
	if now, err := os.ReadFile(running.Kubeconfig); err != nil || !slices.Equal(now, kubeconfig) {
		t.Errorf("a refused start changed the running server's kubeconfig: %v", err)
	}
	running.Admin.Create(kit.ConfigMap("name: unharmed")).OK()
}

func TestDataOfANewerReleaseIsRefused(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	_, err := kvtest.Client(t, address).Put(t.Context(), "/coppice/m/format", "99")
	kit.Must(t, err)
	wantRefusal(t, "storage format 99", "--root-directory", t.TempDir(), "--etcd-servers", address)
}

func TestAdminKubeconfig(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	config, err := clientcmd.LoadFromFile(server.Kubeconfig)
	kit.Must(t, err)
	base := config.Clusters[config.Contexts["base"].Cluster]
	if contexts := slices.Sorted(maps.Keys(config.Contexts)); fmt.Sprint(contexts) != "[base root shard-base system:admin]" ||
		config.CurrentContext != "root" ||
		base.Server != server.Master.Config.Host || !strings.HasPrefix(base.Server, "https://127.0.0.1:") ||
		len(base.CertificateAuthorityData) == 0 {
		t.Errorf("the kubeconfig has the contexts %v, and the base %+v", contexts, base)
	}
	for _, file := range []string{"admin.kubeconfig", "apiserver.key", "ca.key", ".admin-token-store", "etcd-server"} {
		if info, err := os.Stat(filepath.Join(server.Directory, file)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is open to others: %v, %v", file, info, err)
		}
	}

	// A copy of the credentials outlasts a restart, until the token store is deleted.
	withOldCredentials := func(old *rest.Config) *kit.Response {
		old = rest.CopyConfig(old)
		old.Host = server.Admin.Config.Host
		return kit.NewClient(t, old).Get("/api")
	}
	old := server.Admin.Config
	server.Kill()
	server.Restart()
	withOldCredentials(old).OK()
	server.Kill()
	kit.Must(t, os.Remove(filepath.Join(server.Directory, ".admin-token-store")))
	server.Restart()
	withOldCredentials(old).Want(http.StatusUnauthorized)
	server.Admin.Get("/api").OK()
}

func TestKillLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	kit.ExportGadgets(server.Admin)
	forTenants(t, server, 0, 5, use)
	written := server.Admin.In("root:t4").Create(kit.Gadget("name: last")).OK()
	server.Kill()
	server.Restart()
	server.Admin.In("root:t4").Get(kit.Gadgets+"/last").Has(".metadata['uid','resourceVersion']",
		written.Field(".metadata['uid','resourceVersion']"))
	server.Admin.Get(kit.Workspaces).Has(".items[*].status.phase", "Ready Ready Ready Ready Ready").Has(".items[0].spec.URL",
		server.Admin.In("root:t0").Config.Host)
	server.Check()
}

func TestSIGTERMEndsWatchesAndExitsCleanly(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	watch := server.Admin.Watch(kit.ConfigMaps + "?watch=1")
	if err := server.Stop(syscall.SIGTERM); err != nil || strings.Contains(server.Log(), "\nE") {
		t.Errorf("the server ended with %v:\n%s", err, server.Log())
	}
	watch.Drain()
	server.Restart()
	server.Admin.Get("/readyz").OK()
}

func TestTokenFileAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	file := kit.WriteFile(t, "tokens.csv",
		"\ufefffirst-secret, ada, 1, \"staff, system:kcp:admin\"\r\n\r\n# a guest\r\nsecond-secret,guest,2\r\n")
	config := coppicetest.Start(t, "--token-auth-file", file).Config("root")
	for token, code := range map[string]int{
		"first-secret": http.StatusOK, "second-secret": http.StatusForbidden, "third": http.StatusUnauthorized,
	} {
		config.BearerToken = token
		kit.NewClient(t, config).Get(kit.ConfigMaps).Want(code)
	}
}

func TestTwoServersOnOneEtcdSeeEachOthersWrites(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	relay := kit.NewRelay(t, address, nil)
	start := func(etcd string) *kit.Client {
		return kit.NewClient(t,
			coppicetest.Start(t, "--etcd-servers", etcd, kit.KeyFile(t), "--shard-base-url", "https://coppice.invalid").Config("root"))
	}
	one, other := start(address), start(relay.URL)
	other.In("root:w").Get("/api").Want(http.StatusForbidden)
	one.Create(kit.Workspace("w", "")).OK()
	other.In("root:w").Get(kit.Gadgets).Want(http.StatusNotFound)
	one.In("root:w").Create(kit.CRD("Gadget", "Namespaced", "")).OK()
	other.In("root:w").Create(kit.Gadget("name: a")).OK()

	// Cut off from etcd, a server neither serves what it has cached nor calls it missing.
	thaw := relay.Freeze()
	defer thaw()
	other.In("root:w").Get("/apis").Want(http.StatusServiceUnavailable, "the store is unavailable")
	other.At("").Get("/readyz").Want(http.StatusServiceUnavailable)
	other.At("").Get("/livez").OK()
	thaw()
	other.In("root:w").AwaitCode(kit.Gadgets+"/a", http.StatusOK)
}

func TestEtcdCertificatesRotateWithoutARestart(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	var etcdSide atomic.Pointer[tls.Config]
	rotate := func() {
		authority, err := pki.NewAuthority("etcd")
		kit.Must(t, err)
		server, err := authority.IssueServer("127.0.0.1")
		kit.Must(t, err)
		client, err := authority.IssueClient("coppice")
		kit.Must(t, err)
		for name, content := range map[string][]byte{"ca": authority.Cert, "cert": client.Cert, "key": client.Key} {
			kit.Must(t, os.WriteFile(filepath.Join(directory, name), append([]byte("\ufeff"), content...), 0o600))
		}
		pair, err := tls.X509KeyPair(server.Cert, server.Key)
		kit.Must(t, err)
		clients, err := certutil.NewPoolFromBytes(authority.Cert)
		kit.Must(t, err)
		etcdSide.Store(&tls.Config{
			Certificates: []tls.Certificate{pair}, ClientCAs: clients,
			ClientAuth: tls.RequireAndVerifyClientCert, NextProtos: []string{"h2"},
		})
	}
	rotate()
	relay := kit.NewRelay(t, kit.Etcd(t), &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return etcdSide.Load(), nil },
	})
	root := kit.NewClient(t, coppicetest.Start(t, "--etcd-servers", relay.URL, "--etcd-cafile", directory+"/ca",
		"--etcd-certfile", directory+"/cert", "--etcd-keyfile", directory+"/key").Config("root"))
	root.Create(kit.ConfigMap("name: before")).OK()
	rotate()
	relay.Disconnect()
	root.AwaitCode(kit.ConfigMaps+"/before", http.StatusOK)
	root.Create(kit.ConfigMap("name: after")).OK()
}

func TestFullStoreRefusesGrowthAndAllowsDeletion(t *testing.T) {
	t.Parallel()
	root := kit.NewClient(t, coppicetest.Start(t, "--etcd-quota", "16Mi").Config("root"))
	root.Create(kit.Workspace("hoarder", "")).OK()
	large := fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {generateName: c-}, data: {a: %s}}", strings.Repeat("x", 256<<10))
	answer := root.In("root:hoarder").Post(kit.ConfigMaps, large)
	for answer.Code == http.StatusCreated {
		answer = root.In("root:hoarder").Post(kit.ConfigMaps, large)
	}
	answer.Want(http.StatusInsufficientStorage, "90% of etcd's quota of 16 MiB")
	deleteWorkspace(root, "hoarder")
	kit.Eventually(t, func() error {
		if answer := root.Post(kit.ConfigMaps, large); answer.Code != http.StatusCreated {
			return errors.New(answer.String())
		}
		return nil
	})
}
