package durability

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	password, encodedPassword = "opensesame", "b3BlbnNlc2FtZQ=="
	ownLabel                  = "k8s:enc:coppice:v1:"
	keyFileName               = "encryption.key"
)

func secret(name string) string {
	return "{apiVersion: v1, kind: Secret, metadata: {name: " + name + "}, stringData: {word: " + password + "}}"
}

// keyOf returns a key that is made of one letter.
func keyOf(letter rune) string {
	return base64.StdEncoding.EncodeToString([]byte(strings.Repeat(string(letter), 32)))
}

// keyFile returns the flag of a key file with a key for each letter.
func keyFile(t *testing.T, letters string) string {
	var text string
	for _, letter := range letters {
		text += keyOf(letter) + "\n"
	}
	return "--encryption-key-file=" + kit.WriteFile(t, "keys", text)
}

// providers returns the flag of an EncryptionConfiguration with a key for each letter.
func providers(t *testing.T, resources, letters string) string {
	var keys []string
	for _, letter := range letters {
		keys = append(keys, fmt.Sprintf("{name: key-%c, secret: %s}", letter, keyOf(letter)))
	}
	return providersOf(t, resources, "{secretbox: {keys: ["+strings.Join(keys, ", ")+"]}}, {identity: {}}")
}

func providersOf(t *testing.T, resources, list string) string {
	return "--encryption-provider-config=" + kit.WriteFile(t, "encryption.yaml",
		"apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources: [{resources: ["+
			resources+"], providers: ["+list+"]}]")
}

func refusedStart(t *testing.T, directory string, flags ...string) string {
	t.Helper()
	return coppice(t, 1, append([]string{"start", "--secure-port", "0", "--root-directory", directory}, flags...)...)
}

func restart(t *testing.T, server *kit.Process, flags ...string) {
	t.Helper()
	kit.Must(t, server.Stop(syscall.SIGTERM))
	server.Restart(flags...)
}

// wantSealed demands the label on each Secret, and on the server's own keys.
func wantSealed(t *testing.T, all content, label string) {
	t.Helper()
	for _, key := range append(keysBelow(all, "o/core/secrets/"), "m/service-account-key") {
		if value := all[key]; !strings.Contains(value, label) || strings.Contains(value, password) {
			t.Errorf("%s is stored as %.80q", key, value)
		}
	}
}

// plainFiles returns the files below a directory that have a Secret's content or a private key.
func plainFiles(directory string) (found []string, _ error) {
	err := filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		if bytes.Contains(text, []byte(password)) || bytes.Contains(text, []byte("PRIVATE KEY")) {
			found = append(found, path)
		}
		return err
	})
	return found, err
}

func TestSecretsAreEncryptedAndALostKeyDestroysNothing(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	server.Admin.Create(secret("a")).OK()
	before := download(t, server.Master)
	wantSealed(t, before, ownLabel)
	kit.Must(t, server.Stop(syscall.SIGTERM))
	if found, err := plainFiles(filepath.Join(server.Directory, "etcd-server")); err != nil || len(found) > 0 {
		t.Errorf("there is plain text in %v: %v", found, err)
	}
	if output := coppice(t, 0, "check", "--root-directory", server.Directory); strings.Contains(output, "are encrypted") {
		t.Errorf("check has not used the directory's key:\n%s", output)
	}

	path := filepath.Join(server.Directory, keyFileName)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key file is %v, %v", info, err)
	}
	key := string(readFile(t, path))
	kit.Must(t, os.Remove(path))
	kit.Contains(t, refusedStart(t, server.Directory), path, "no such file", "Nothing has been changed", "restore a backup")
	kit.Contains(t, refusedStart(t, server.Directory, keyFile(t, "x")), "which is not in")
	kit.Contains(t, refusedStart(t, server.Directory, providers(t, "secrets", "x")), "no such file")
	kit.Contains(t, coppice(t, 0, "check", "--root-directory", server.Directory), "objects are encrypted")
	if _, err := os.Stat(path); err == nil {
		t.Error("a second key has been made")
	}

	server.Restart("--encryption-key-file", kit.WriteFile(t, "moved", "\ufeff"+strings.ReplaceAll(key, "\n", " \r\n")))
	server.Admin.Get(secrets+"/a").Has(".data.word", encodedPassword)
	after := download(t, server.Master)
	for _, key := range append(keysBelow(before, "o/core/secrets/"), "m/encryption") {
		if before[key] != after[key] {
			t.Errorf("%s has been written again", key)
		}
	}
}

func TestPlainSecretsLeaveTheFilesOfFormat1(t *testing.T) {
	t.Parallel()
	server := kit.NewProcess(t, fixtureFlags(t)...)
	data := filepath.Join(server.Directory, "etcd-server")
	// A restore puts the plain values in etcd's log too.
	coppice(t, 0, "restore", filepath.Join("testdata/format-1", fixtureBackup), "--root-directory", server.Directory)
	if found, err := plainFiles(data); err != nil || len(found) != 2 {
		t.Fatalf("want plain text in the database and the log, got %v, %v", found, err)
	}
	server.Restart()
	server.Kill() // the work is found again
	server.Restart()
	awaitRest(t, server.Master)
	all := download(t, server.Master)
	wantSealed(t, all, ownLabel)
	if all[kv.FormatKey] != "2" {
		t.Errorf("the format is %s", all[kv.FormatKey])
	}
	restart(t, server) // etcd deletes old files of its log at its start, and otherwise twice a minute
	kit.Eventually(t, func() error {
		found, err := plainFiles(data)
		if len(found) > 0 {
			return fmt.Errorf("there is plain text in %v", found)
		}
		return err
	})
	server.Admin.In("root:tenant").Get(secrets+"/password").Has(".data.word", encodedPassword)
	server.Check()
}

func TestFormat1OnAnExternalEtcd(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	etcd := kvtest.Client(t, address)
	coppice(t, 0, "restore", filepath.Join("testdata/format-1", fixtureBackup), "--etcd-servers", address)
	server := kit.NewProcess(t, append(fixtureFlags(t), "--etcd-servers", address)...)

	// This is all that shows of a replica of the earlier release.
	led, err := etcd.Put(t.Context(), "/coppice/m/leader", "")
	kit.Must(t, err)
	kit.Contains(t, refusedStart(t, server.Directory, "--etcd-servers", address), "earlier release", "stop all its replicas")
	gone, err := etcd.Delete(t.Context(), "/coppice/m/leader")
	kit.Must(t, err)
	if gone.Header.Revision != led.Header.Revision+1 {
		t.Error("the refused start has written to the store")
	}

	server.Restart()
	awaitRest(t, server.Master)
	wantSealed(t, download(t, server.Master), ownLabel)
	if _, err := etcd.Get(t.Context(), "/coppice/o/core/secrets/", clientv3.WithPrefix(),
		clientv3.WithRev(gone.Header.Revision)); err == nil {
		t.Error("the plain values are still in etcd's history")
	}
}

func TestOfTwoReplicasWithNoKeyOneMakesIt(t *testing.T) {
	t.Parallel()
	etcd := "--etcd-servers=" + kit.Etcd(t)
	directories, ended := []string{t.TempDir(), t.TempDir()}, make(chan int, 2)
	var outputs [2]bytes.Buffer
	for i, directory := range directories {
		command := kit.Coppice(t, "start", "--secure-port", "0", "--root-directory", directory, etcd)
		command.Stderr = &outputs[i]
		kit.Must(t, command.Start())
		go func() {
			_ = command.Wait() // its output says why
			ended <- i
		}()
	}
	loser := <-ended
	kit.Contains(t, outputs[loser].String(), "Secrets are encrypted with the key", "Copy encryption.key")
	if _, err := os.Stat(filepath.Join(directories[loser], keyFileName)); err == nil {
		t.Error("a second key has been left")
	}
	kit.StartProcess(t, etcd, "--encryption-key-file", filepath.Join(directories[1-loser], keyFileName)).Admin.Create(secret("a")).OK()
}

func TestReplicasRotateAKeyOneAtATime(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]func(*testing.T, string) string{
		"key file":  keyFile,
		"providers": func(t *testing.T, letters string) string { return providers(t, "secrets", letters) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd, balancer := "--etcd-servers="+kit.Etcd(t), "--shard-base-url=https://coppice.invalid"
			a, b := kit.StartProcess(t, etcd, balancer, keys(t, "a")), kit.StartProcess(t, etcd, balancer, keys(t, "a"))
			written := 0
			exchange := func() {
				t.Helper()
				for _, replica := range []*kit.Process{a, b} {
					written++
					replica.Admin.Create(secret(fmt.Sprint("s", written))).OK()
				}
				for _, replica := range []*kit.Process{a, b} {
					replica.Admin.Get(secrets).Has(".items[*].data.word", strings.TrimSpace(strings.Repeat(encodedPassword+" ", written)))
				}
			}
			roll := func(replica *kit.Process, letters string) {
				t.Helper()
				restart(t, replica, keys(t, letters))
				exchange()
			}
			exchange()
			kit.Contains(t, refusedStart(t, t.TempDir(), etcd, keys(t, "ba")), "a running replica lacks the key", "second place")
			roll(a, "ab")
			roll(b, "ab")
			roll(a, "ba")
			kit.Contains(t, refusedStart(t, t.TempDir(), etcd, keys(t, "b")), "A former key must stay")
			roll(b, "ba")
			awaitRest(t, a.Master)
			roll(a, "b")
			roll(b, "b")
			kit.Contains(t, refusedStart(t, t.TempDir(), etcd, keys(t, "a")), "Secrets are encrypted with the key")
		})
	}
}

func TestRotationReachesAShardsCopies(t *testing.T) {
	t.Parallel()
	everything := func(letters string) string { return providers(t, "'*.*'", letters) }
	root := kit.StartRoot(t, everything("r"))
	alpha := root.AddShard("alpha", everything("a"), "--etcd-servers", kit.Etcd(t))
	kit.ExportGadgets(root.Admin)
	root.Admin.Create(kit.Workspace("tenant", kit.On("alpha"))).Has(phase, "Ready")
	tenant := root.Admin.In("root:tenant").Through(alpha)
	tenant.Create(kit.Binding("gadgets", "root", "gadgets")).Has(phase, "Bound")
	tenant.Create(kit.Gadget("name: a")).OK()

	restart(t, alpha, everything("ba"))
	awaitRest(t, alpha.Master)
	all := download(t, alpha.Master)
	kit.Contains(t, all[all.find(t, "f/export/", "/gadgets")], "key-b")
	for key, value := range all {
		if strings.Contains(value, "key-a") {
			t.Errorf("%s still has the former key", key)
		}
	}
	restart(t, alpha, everything("b"))
	tenant.Through(alpha).Get(kit.Gadgets + "/a").OK()
}

func TestSecretsMoveBetweenTheKeyFileAndAProvider(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, "--etcd-servers", kit.Etcd(t))
	server.Admin.Create(secret("a")).OK()
	for _, step := range []struct{ flag, label string }{
		{providers(t, "secrets", "a"), "k8s:enc:secretbox:v1:key-a:"},
		{providersOf(t, "secrets", "{identity: {}}, {secretbox: {keys: [{name: key-a, secret: "+keyOf('a')+"}]}}"), ownLabel},
	} {
		restart(t, server, step.flag)
		awaitRest(t, server.Master)
		wantSealed(t, download(t, server.Master), step.label)
		if step.label != ownLabel {
			kit.Must(t, os.Remove(filepath.Join(server.Directory, keyFileName)))
		}
	}
	restart(t, server)
	server.Admin.Get(secrets+"/a").Has(".data.word", encodedPassword)
}

func TestAnUnknownResourceIsRefused(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	_, urls := listAll(t, server.Master)
	served := map[string]bool{}
	for _, url := range urls {
		if parts := strings.Split(url, "/"); parts[1] == "api" {
			served[parts[3]] = true
		} else if parts[2] != "events.k8s.io" { // whose objects are the core group's
			served[parts[4]+"."+parts[2]] = true
		}
	}
	kit.Must(t, server.Stop(syscall.SIGTERM))
	for _, name := range []string{
		"secret", "secrets.v1", "secrets.core", "lease.coordination.k8s.io",
		"leases.v1.coordination.k8s.io", "roles.k8s.io", "deployments.apps",
	} {
		kit.Contains(t, refusedStart(t, server.Directory, providers(t, name, "a")), fmt.Sprintf("the resource %q is unknown", name))
	}
	fresh := kit.StartProcess(t, providers(t, strings.Join(slices.Collect(maps.Keys(served)), ", ")+", gadgets.example.io", "a"))
	fresh.Admin.Get(secrets).Want(http.StatusOK)
	kit.Must(t, fresh.Stop(syscall.SIGTERM))
	if log := fresh.Log(); strings.Count(log, "check its spelling") != 1 || !strings.Contains(log, "gadgets.example.io") {
		t.Errorf("only the tenants' resource should be in doubt:\n%s", log)
	}
}
