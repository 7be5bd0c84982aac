// Package install tests that what is shipped works away from this checkout.
package install

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	semantic "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"

	_ "github.com/coppice-dev/coppice/internal/app/cli" // so that go test forgets its cached result when the program changes
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var portable = flag.Bool("portable", false, "build the archive with a release's compiler settings, which compiles every dependency again")

// user is somebody's shell, with a home and a PATH of their own.
type user struct {
	t    *testing.T
	home string
	env  []string
}

func newUser(t *testing.T) user {
	home := t.TempDir()
	kit.Must(t, os.MkdirAll(filepath.Join(home, ".local", "bin"), 0o700))
	return user{
		t, home, []string{
			"HOME=" + home, "PATH=" + home + "/.local/bin:/usr/bin:/bin", "KUBECONFIG=" + home + "/.coppice/admin.kubeconfig",
		},
	}
}

func (u user) shell(script string) *exec.Cmd {
	command := exec.CommandContext(u.t.Context(), "sh", "-ec", script)
	command.Dir, command.Env = u.home, u.env
	return command
}

func (u user) run(script string) string {
	u.t.Helper()
	return output(u.t, u.shell(script))
}

func output(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// develop runs a command with this process's environment, which has Go and its caches.
func develop(t *testing.T, directory string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Dir = directory
	return output(t, command)
}

func head(t *testing.T) string {
	t.Helper()
	if _, err := os.Stat(filepath.Join(kit.Root(), ".git")); err != nil && os.Getenv("CI") != "true" {
		t.Skip("SKIPPED: this test needs a clone")
	}
	return develop(t, kit.Root(), "git", "rev-parse", "HEAD")
}

// quickstart starts the installed server, and runs the quickstart and all that it says to try. It returns the server's version.
func (u user) quickstart() version.Info {
	t := u.t
	t.Helper()
	server := u.shell("exec coppice start --secure-port 0")
	greeting, err := server.StdoutPipe()
	kit.Must(t, err)
	kit.Must(t, server.Start())
	defer func() {
		kit.Must(t, server.Process.Signal(syscall.SIGTERM))
		kit.Must(t, server.Wait())
	}()
	_, err = bufio.NewReader(greeting).ReadString('\n')
	kit.Must(t, err)

	_, suggestions, _ := strings.Cut(u.run("coppice quickstart"), "Try:")
	kit.Contains(t, u.run(suggestions), "bakery", "Deleted the workspace root:quickstart")

	var versions struct{ ClientVersion, ServerVersion version.Info }
	kit.Must(t, json.Unmarshal([]byte(u.run("coppice version -o json")), &versions))
	if _, err := semantic.ParseSemantic(versions.ServerVersion.GitVersion); err != nil || versions.ClientVersion != versions.ServerVersion {
		t.Errorf("the versions are %#v: %v", versions, err)
	}
	return versions.ServerVersion
}

// TestArchive runs the manual's own commands on this machine's archive.
func TestArchive(t *testing.T) {
	t.Parallel()
	const release = "v9.8.7-rc.1"
	commit, u := head(t), newUser(t)
	develop(t, kit.Root(), "make", "dist", "VERSION="+release, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH,
		"DIST="+u.home, fmt.Sprint("PORTABLE=", *portable))

	manual, err := os.ReadFile(filepath.Join(kit.Root(), "docs", "get-started", "install.md"))
	kit.Must(t, err)
	script := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(string(manual))[1]
	script = strings.NewReplacer("v0.1.0", release, "linux_amd64", runtime.GOOS+"_"+runtime.GOARCH).Replace(script)
	if runtime.GOOS == "darwin" {
		script = strings.ReplaceAll(script, "sha256sum", "shasum -a 256")
	}
	kit.Contains(t, u.run(script), ".tar.gz: OK", "+coppice-"+release)

	top := fmt.Sprintf("coppice_%s_%s_%s", release, runtime.GOOS, runtime.GOARCH)
	shipped := []string{"LICENSE", "README.md", "docs/reference/running.md", "examples/gadgets/crd.yaml", "deploy/chart/Chart.yaml"}
	for _, name := range shipped {
		u.run(fmt.Sprintf("cmp %s/%s '%s'", top, name, filepath.Join(kit.Root(), name)))
	}
	if served := u.quickstart(); !strings.HasSuffix(served.GitVersion, "+coppice-"+release) || served.GitCommit != commit {
		t.Errorf("the server is %s of %q, want %s of %s", served.GitVersion, served.GitCommit, release, commit)
	}
}

// TestClone installs the last commit, and so notices a file that was never added.
func TestClone(t *testing.T) {
	t.Parallel()
	head(t)
	// Go's cache knows packages by their directory, so with a new one each run would compile them all.
	cache, err := os.UserCacheDir()
	kit.Must(t, err)
	clone := filepath.Join(cache, fmt.Sprintf("coppice-clone-%.6x", sha256.Sum256([]byte(kit.Root()))))
	kit.Must(t, os.RemoveAll(clone))
	t.Cleanup(func() { kit.Must(t, os.RemoveAll(clone)) })

	u := newUser(t)
	develop(t, u.home, "git", "clone", "--quiet", "file://"+kit.Root(), clone)
	develop(t, clone, "env", "GOBIN="+u.home+"/.local/bin", "GOWORK=off", "go", "install", "./cmd/coppice")
	kit.Must(t, os.RemoveAll(clone))
	u.quickstart()
}
