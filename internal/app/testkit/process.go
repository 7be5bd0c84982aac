package testkit

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

// A test binary stands in for the real one, which saves linking that too: cmd/coppice is one call of cli.Main.
const asCoppice = "COPPICE_TEST_RUN_MAIN"

// ActAsCoppice runs main and exits if this process was started by Coppice or StartProcess. TestMain calls it first, with cli.Main.
func ActAsCoppice(main func(args []string, stdout, stderr io.Writer) int) {
	if os.Getenv(asCoppice) != "" {
		os.Exit(main(os.Args[1:], os.Stdout, os.Stderr))
	}
}

// Coppice returns the command line "coppice <args>", which is killed when the test ends.
func Coppice(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	Must(t, err)
	command := exec.CommandContext(t.Context(), self, args...)
	command.Env = append(os.Environ(), asCoppice+"=1")
	return command
}

// Process is "coppice start" or "coppice proxy" in a process of its own.
type Process struct {
	// Admin is kcp-admin in the root, and Master is system:masters with no prefix.
	Admin, Master *Client
	// Kubeconfig is the path that the server printed.
	Kubeconfig string
	Directory  string
	// URL is where it serves.
	URL string
	// JoinFile is that of a member.
	JoinFile string

	t       testing.TB
	flags   []string
	command *exec.Cmd
	wait    func() error
	log     processLog
}

// StartProcess returns once the server has said that it serves. It has a new directory and a free port, unless the flags say otherwise.
func StartProcess(t testing.TB, flags ...string) *Process {
	t.Helper()
	p := NewProcess(t, append([]string{"start", "--secure-port", "0"}, flags...)...)
	p.Restart()
	return p
}

// NewProcess returns a server with a new directory, which Restart starts. The arguments begin with the subcommand.
func NewProcess(t testing.TB, args ...string) *Process {
	t.Helper()
	p := &Process{t: t, Directory: filepath.Join(t.TempDir(), "data")}
	p.flags = append([]string{args[0], "--root-directory", p.Directory}, args[1:]...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the server's log:\n%.20000s", p.Log())
		}
	})
	return p
}

// Restart starts the server again after it has been stopped. Its clients are replaced, since its port may be new.
func (p *Process) Restart(flags ...string) {
	p.t.Helper()
	p.Launch(flags...)()
}

// Launch is Restart in two halves: it returns what waits until the server serves.
func (p *Process) Launch(flags ...string) (await func()) {
	t := p.t
	t.Helper()
	p.command = Coppice(t, append(p.flags, flags...)...)
	p.command.Stderr = &p.log
	stdout, err := p.command.StdoutPipe()
	Must(t, err)
	Must(t, p.command.Start())
	wait := sync.OnceValue(p.command.Wait)
	p.wait = wait
	t.Cleanup(func() { _ = wait() }) // the test's context has killed it

	lines := bufio.NewScanner(stdout)
	after := func(words string) string {
		t.Helper()
		for lines.Scan() {
			if _, rest, found := strings.Cut(lines.Text(), words); found {
				return rest
			}
		}
		t.Fatalf("the server did not start: %v\n%s", wait(), p.Log())
		return ""
	}
	return func() {
		t.Helper()
		p.URL = after("serving at ")
		if p.flags[0] == "start" {
			p.Kubeconfig = after("export KUBECONFIG=")
			p.Admin, p.Master = p.client("root"), p.client("shard-base")
		}
	}
}

// Signal sends one that the process survives, such as SIGSTOP.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	Must(p.t, p.command.Process.Signal(signal))
	if signal == syscall.SIGSTOP { // its threads run on for a moment
		_, err := syscall.Wait4(p.command.Process.Pid, nil, syscall.WUNTRACED, nil)
		Must(p.t, err)
	}
}

func (p *Process) client(context string) *Client {
	p.t.Helper()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: p.Kubeconfig}, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	Must(p.t, err)
	config.QPS = -1
	return NewClient(p.t, config)
}

// Stop sends a signal, and returns how the process ended.
func (p *Process) Stop(signal syscall.Signal) error {
	p.t.Helper()
	p.Signal(signal)
	return p.wait()
}

// Wait returns how the process has ended by itself.
func (p *Process) Wait() error {
	p.t.Helper()
	ended := make(chan error, 1)
	go func() { ended <- p.wait() }()
	select {
	case err := <-ended:
		return err
	case <-time.After(Patience):
		p.Kill()
		p.t.Fatal("the server has not ended")
		return nil
	}
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.t.Helper()
	if p.Stop(syscall.SIGKILL) == nil {
		p.t.Fatal("the server had already exited")
	}
}

// MemoryMiB returns a line of the process's status in Linux's /proc, such as VmRSS.
func (p *Process) MemoryMiB(field string) float64 {
	p.t.Helper()
	return memoryMiB(p.t, p.command.Process, field)
}

func memoryMiB(t testing.TB, process *os.Process, field string) float64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	Must(t, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	Must(t, err)
	return kibibytes / 1024
}
