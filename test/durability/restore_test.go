package durability

import (
	"encoding/base64"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"filippo.io/age"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestABackupIsEnoughAndCanBeEncrypted(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	server.Admin.Create(secret("a")).OK()
	own, errOwn := age.GenerateX25519Identity()
	other, errOther := age.GenerateX25519Identity()
	kit.Must(t, errors.Join(errOwn, errOther))
	file := func(text string) string { return kit.WriteFile(t, "key", text) }
	saveWith := func(code int, flags ...string) (path, output string) {
		path = filepath.Join(t.TempDir(), "shard.backup")
		return path, coppice(t, code, append([]string{"backup", "-o", path, "--kubeconfig", server.Kubeconfig}, flags...)...)
	}
	for want, flags := range map[string][]string{
		"takes a public key":    {"--recipient", own.String()},
		"must hold public keys": {"--recipients-file", file(own.String())},
		"on one line":           {"--passphrase-file", file("\n")},
		"no such file":          {"--passphrase-file", ""},
		"either":                {"--passphrase-file", file("a"), "--recipient", own.Recipient().String()},
	} {
		path, output := saveWith(1, flags...)
		if _, err := os.Stat(path); err == nil || !strings.Contains(output, want) || strings.Contains(output, own.String()) {
			t.Errorf("want %q, no file and no private key from:\n%s", want, output)
		}
	}

	plain, warning := saveWith(0)
	kit.Contains(t, warning, "is not encrypted")
	toKey, _ := saveWith(0, "--recipients-file", file("\ufeff# ours\r\n"+own.Recipient().String()+" \r\n"))
	toPhrase, _ := saveWith(0, "--passphrase-file", file("\ufeffcorrect horse\r\n"))
	identity, whole := "--identity-file="+file("# created today\r\n"+own.String()+"\r\n"), string(readFile(t, toKey))
	lose(t, server)

	for want, args := range map[string][]string{
		"give --identity-file":      {toKey},
		"another key or passphrase": {toKey, "--identity-file", file(other.String())},
		"than the one given":        {toPhrase, "--passphrase-file", file("wrong horse")},
		"it is not encrypted":       {plain, identity},
		"authenticate":              {file(whole[:len(whole)-1]), identity},
	} {
		kit.Contains(t, coppice(t, 1, slices.Concat([]string{"restore", "--root-directory", server.Directory}, args)...), want)
		if _, err := os.Stat(server.Directory); err == nil {
			t.Fatalf("%v has left a directory", args)
		}
	}
	for _, args := range [][]string{{plain}, {toKey, identity}, {toPhrase, "--passphrase-file", file("correct horse")}} {
		if output := coppice(t, 0, append([]string{"check"}, args...)...); strings.Contains(output, "are encrypted") {
			t.Errorf("check has not used the backup's key:\n%s", output)
		}
		kit.Contains(t, coppice(t, 0, slices.Concat([]string{"restore", "--root-directory", server.Directory}, args)...), keyFileName)
		server.Restart()
		server.Admin.Get(secrets+"/a").Has(".data.word", encodedPassword)
		lose(t, server)
	}

	// A key file that is there loses no key.
	etcd, keys := "--etcd-servers="+kit.Etcd(t), keyFile(t, "x")
	kit.Contains(t, coppice(t, 0, "restore", plain, etcd, keys), "Each replica needs that file")
	kit.Contains(t, string(readFile(t, strings.TrimPrefix(keys, "--encryption-key-file="))), keyOf('x'))
	server.Restart(etcd, keys)
	server.Admin.Get(secrets+"/a").Has(".data.word", encodedPassword)
}

func TestARestoreNamesAccessAndCanReplaceTheKeys(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t)
	alpha, stolen := root.AddShard("alpha"), root.Invite("proxy", "front")
	root.Admin.Create(kit.Workspace("far", kit.On("alpha"))).Has(phase, "Ready")
	root.Admin.In("root:far").Create(secret("a")).OK()
	root.Admin.Create("{apiVersion: v1, kind: Secret, metadata: {name: lasting, annotations: {kubernetes.io/service-account.name: " +
		"default}}, type: kubernetes.io/service-account-token}").OK()
	inSecret := func() string {
		token, err := base64.StdEncoding.DecodeString(root.Admin.Get(secrets + "/lasting").OK().Field(".data.token"))
		kit.Must(t, err)
		return string(token)
	}
	tokens := []string{root.Admin.Config.BearerToken, root.Master.Config.BearerToken, tokenOf(root.Admin, "default"), inSecret()}
	for _, token := range tokens {
		bearing(root.Admin, token).Get("/api").OK()
	}
	authority, file := string(root.Admin.Config.CAData), save(t, root)
	formerKey := kit.WriteFile(t, "former", string(readFile(t, root.Directory, keyFileName)))
	lose(t, root)

	kit.Contains(t, coppice(t, 0, "restore", file, "--root-directory", t.TempDir()),
		"Access is as it was at 2", "These are back", "ClusterRoleBindings", "the key that signs",
		"all join files", "2 tokens of admin kubeconfigs", "--replace-signing-keys")
	etcd := "--etcd-servers=" + kit.Etcd(t)
	kit.Contains(t, coppice(t, 1, "restore", file, etcd, "--replace-signing-keys"), "needs a new --root-directory")
	kit.Contains(t, coppice(t, 0, "restore", file, etcd, "--root-directory", root.Directory, "--replace-signing-keys"),
		"have been replaced", "Invite each shard")
	root.Restart(etcd)

	// A shard follows with a new file, and keeps its data.
	kit.Must(t, alpha.Stop(syscall.SIGTERM))
	alpha.Restart("--join", root.Invite("shard", "alpha", "--url", alpha.URL))
	root.Admin.In("root:far").AwaitCode(secrets+"/a", http.StatusOK)

	awaitRest(t, root.Master)
	for _, token := range tokens {
		bearing(root.Admin, token).Get("/api").Want(http.StatusUnauthorized)
	}
	bearing(root.Admin, inSecret()).Get("/api").OK()
	if string(root.Admin.Config.CAData) == authority {
		t.Error("the serving authority is the former one")
	}
	kit.Contains(t, coppice(t, 1, "proxy", "--join", stolen, "--root-directory", t.TempDir()),
		"is not the root shard that made this join file")
	kit.Contains(t, refusedStart(t, t.TempDir(), etcd, "--encryption-key-file", formerKey), "Secrets are encrypted with the key")
	root.Check()
}
