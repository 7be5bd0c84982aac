package testkit

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Root returns the top of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Program returns the path of a program that "make tools" installs. Without it
// the test is skipped, loudly, or fails if CI is "true".
func Program(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Root(), ".tools", "conda", "bin", name)
	if _, err := os.Stat(path); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("%s is not installed: run make tools", name)
		}
		t.Skipf("SKIPPED: this test drives the real %s, which make tools installs", name)
	}
	return path
}

// Command runs one program with one kubeconfig, and a home directory of its own.
type Command struct {
	t    testing.TB
	path string
	// Env is the program's whole environment.
	Env []string
}

// NewCommand returns a Command for a Program.
func NewCommand(t testing.TB, name, kubeconfig string) *Command {
	t.Helper()
	return newCommand(t, Program(t, name), kubeconfig)
}

// NewCoppiceCommand returns a Command for coppice itself.
func NewCoppiceCommand(t testing.TB, kubeconfig string) *Command {
	t.Helper()
	return newCommand(t, Coppice(t).Path, kubeconfig, asCoppice+"=1")
}

// OnPath is Program for one that comes from the system, and not from make tools.
func OnPath(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%s is not on the PATH", name)
	} else if err != nil {
		t.Skipf("SKIPPED: this test drives %s, which is not on the PATH", name)
	}
	return path
}

// NewSystemCommand is NewCommand for such a program.
func NewSystemCommand(t testing.TB, name string) *Command {
	t.Helper()
	return newCommand(t, OnPath(t, name), "")
}

func newCommand(t testing.TB, path, kubeconfig string, env ...string) *Command {
	return &Command{t, path, append(env, "KUBECONFIG="+kubeconfig, "HOME="+t.TempDir(), "PATH="+os.Getenv("PATH"))}
}

// Try returns all that the program printed. Its input is stdin.
func (c *Command) Try(stdin string, args ...string) (string, error) {
	command := exec.CommandContext(c.t.Context(), c.path, args...)
	command.Env, command.Stdin = c.Env, strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(c.path), strings.Join(args, " "), err, output)
	}
	return string(output), err
}

// Run is Try for a command that must succeed.
func (c *Command) Run(stdin string, args ...string) string {
	c.t.Helper()
	output, err := c.Try(stdin, args...)
	Must(c.t, err)
	return output
}

// FreePort returns a loopback port for a program that cannot choose its own.
func FreePort(t testing.TB) int {
	t.Helper()
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	Must(t, listener.Close())
	return listener.Addr().(*net.TCPAddr).Port
}

// WriteFile writes a file that lasts as long as the test, and returns its path.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Contains demands that text has all the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("want %q in:\n%s", part, text)
		}
	}
}
