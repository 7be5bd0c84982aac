package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// TestReadme starts the server as the README's first block says, and then follows its walkthrough.
func TestReadme(t *testing.T) {
	t.Parallel()
	steps := stepsOf(t, "README.md")
	start := regexp.MustCompile(`(?m)^go run \./cmd/(coppice start[^#\n]*)`).FindStringSubmatch(steps[0].commands)
	if start == nil {
		t.Fatalf("the first block starts no server:\n%s", steps[0].commands)
	}
	r := newReader(t)
	r.leaveRunning(start[1])
	r.follow(steps[1:])
}

// TestGuides follows each guide from start to finish, on a server of its own.
func TestGuides(t *testing.T) {
	t.Parallel()
	for _, guide := range []string{"platform-team", "provider", "tenant"} {
		t.Run(guide, func(t *testing.T) {
			t.Parallel()
			newReader(t).follow(stepsOf(t, "docs/guides/"+guide+".md"))
		})
	}
}

// TestAgentGuide follows the guide with a real kube-apiserver as the service cluster.
func TestAgentGuide(t *testing.T) {
	t.Parallel()
	cluster, err := os.ReadFile(coppicetest.Kubeconfig(t, kit.StartKubeAPIServer(t)))
	kit.Must(t, err)
	r := newReader(t)
	kit.Must(t, os.WriteFile(filepath.Join(r.clone, "cluster.kubeconfig"), cluster, 0o600))
	r.follow(stepsOf(t, "docs/guides/agent.md"))
}

// TestWorkloadsGuide follows the guide with two real clusters, whose nodes are simulated.
func TestWorkloadsGuide(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	for _, name := range []string{"east", "west"} {
		cluster, err := os.ReadFile(coppicetest.Kubeconfig(t, kit.StartCluster(t, name)))
		kit.Must(t, err)
		kit.Must(t, os.WriteFile(filepath.Join(r.clone, name+".kubeconfig"), cluster, 0o600))
	}
	r.follow(stepsOf(t, "docs/guides/workloads.md"))
}

// step is one sh block of a page. docs/internals/testing.md describes the conventions.
type step struct {
	commands string
	// shown is the text block that follows. If it is empty, the page does not show the output.
	shown string
}

func (s step) mustFail() bool {
	return strings.HasPrefix(s.shown, "coppice: ") || strings.HasPrefix(s.shown, "Error from server")
}

func (s step) shows(output string) bool {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(s.shown), "…", ".*")
	return regexp.MustCompile(`\A` + pattern + `\z`).MatchString(output)
}

func stepsOf(t *testing.T, page string) []step {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(kit.Root(), page))
	kit.Must(t, err)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```\n)?").FindAllStringSubmatch(string(text), -1)
	var steps []step
	outputs := 0
	for _, block := range blocks {
		steps = append(steps, step{commands: block[1], shown: block[2]})
		if block[2] != "" {
			outputs++
		}
	}
	if outputs == 0 || outputs != strings.Count(string(text), "```text\n") {
		t.Fatalf("%s must show some output, and each text block must come right after an sh block", page)
	}
	return steps
}

// reader stands for someone who has a fresh clone, coppice, kubectl and Go.
type reader struct {
	t     *testing.T
	clone string
	env   []string
}

func newReader(t *testing.T) *reader {
	t.Helper()
	clone := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum", "apis", "examples"} {
		kit.Must(t, os.Symlink(filepath.Join(kit.Root(), name), filepath.Join(clone, name)))
	}
	path := filepath.Dir(kit.Program(t, "kubectl")) + string(filepath.ListSeparator) + os.Getenv("PATH")
	env := []string{"PATH=" + path, "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir()}

	// Go finds its settings and caches through HOME, and would otherwise download and compile every dependency.
	for _, name := range []string{"GOENV", "GOCACHE", "GOMODCACHE", "GOFLAGS", "GOTOOLCHAIN", "CGO_ENABLED"} {
		value, err := exec.CommandContext(t.Context(), "go", "env", name).Output()
		kit.Must(t, err)
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	return &reader{t: t, clone: clone, env: env}
}

func (r *reader) shell(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "sh", args...)
	command.Dir, command.Env = r.clone, r.env
	return command
}

// follow types the steps into one shell, so that each sees the variables of those before it.
func (r *reader) follow(steps []step) {
	shell := r.shell(r.t.Context(), "-e")
	keyboard, err := shell.StdinPipe()
	kit.Must(r.t, err)
	stdout, err := shell.StdoutPipe()
	kit.Must(r.t, err)
	shell.Stderr = shell.Stdout
	kit.Must(r.t, shell.Start())
	defer func() {
		kit.Must(r.t, keyboard.Close())
		kit.Must(r.t, shell.Wait())
	}()

	screen := bufio.NewReader(stdout)
	for _, s := range steps {
		command, keepsRunning := strings.CutSuffix(s.commands, "# leave this running\n")
		if keepsRunning {
			r.leaveRunning(command)
		} else {
			r.run(s, keyboard, screen)
		}
	}
}

// run types one step, and reads the output up to a NUL byte that the shell prints after it.
func (r *reader) run(s step, keyboard io.Writer, screen *bufio.Reader) {
	script := "{\n" + s.commands + "} </dev/null"
	if s.mustFail() {
		script = "if " + script + "; then echo 'This should have failed.'; exit 1; fi"
	}
	_, err := fmt.Fprintln(keyboard, script+`; printf '\000'`)
	kit.Must(r.t, err)
	output, err := screen.ReadString(0)
	if err != nil {
		r.t.Fatalf("these commands failed:\n%s\nThey printed:\n%s", s.commands, output)
	}
	output = strings.TrimSuffix(output, "\x00")
	if s.shown != "" && !s.shows(output) {
		r.t.Errorf("these commands:\n%s\nprinted:\n%s\nThe page shows:\n%s", s.commands, output, s.shown)
	}
}

// leaveRunning runs a command as if in another terminal, and presses Ctrl-C there when the test ends.
// A server gets a free port, and is ready when leaveRunning returns.
func (r *reader) leaveRunning(command string) {
	isServer := strings.HasPrefix(command, "coppice start")
	if isServer {
		command += " --secure-port 0"
	}
	// Cleanups run in reverse order, so a controller stops before its server. The test's context would stop both at once.
	ctx, interrupt := context.WithCancel(context.WithoutCancel(r.t.Context()))
	process := r.shell(ctx, "-c", "exec env "+command)
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process.Cancel = func() error { return syscall.Kill(-process.Process.Pid, syscall.SIGINT) }
	process.WaitDelay = time.Minute
	var log strings.Builder
	process.Stderr = &log
	stdout, err := process.StdoutPipe()
	kit.Must(r.t, err)
	kit.Must(r.t, process.Start())
	r.t.Cleanup(func() {
		interrupt()
		err := process.Wait()
		if isServer && !process.ProcessState.Success() {
			r.t.Errorf("the server ended with %v", err)
		}
		if r.t.Failed() {
			r.t.Logf("%s logged:\n%s", command, log.String())
		}
	})
	if isServer {
		_, err = bufio.NewReader(stdout).ReadString('\n')
		kit.Must(r.t, err)
	}
}
