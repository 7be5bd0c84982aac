package testkit

import (
	"bytes"
	"fmt"
	"os/exec"
	"sync"
	"syscall"
	"testing"
)

// Agent is "coppice agent" in a process of its own.
type Agent struct {
	// Address serves its metrics and health checks.
	Address string

	t       testing.TB
	flags   []string
	command *exec.Cmd
	wait    func() error
	log     bytes.Buffer
}

// StartAgent returns once the agent listens, which may be before it can reach either side.
func StartAgent(t testing.TB, flags ...string) *Agent {
	t.Helper()
	a := &Agent{t: t, flags: flags}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the agent's log:\n%.8000s", &a.log)
		}
	})
	a.Restart()
	return a
}

// Restart starts the agent again after it has been stopped.
func (a *Agent) Restart() {
	a.t.Helper()
	a.Address = fmt.Sprint("127.0.0.1:", FreePort(a.t))
	a.command = Coppice(a.t, append([]string{"agent", "--metrics-address", a.Address, "--health-address", a.Address}, a.flags...)...)
	a.command.Stderr = &a.log
	Must(a.t, a.command.Start())
	wait := sync.OnceValue(a.command.Wait)
	a.wait = wait
	a.t.Cleanup(func() { _ = wait() }) // the test's context has killed it
	AwaitListener(a.t, a.Address)
}

// Stop sends a signal, and returns how the process ended.
func (a *Agent) Stop(signal syscall.Signal) error {
	a.t.Helper()
	Must(a.t, a.command.Process.Signal(signal))
	return a.wait()
}

// Kill is kill -9.
func (a *Agent) Kill() {
	a.t.Helper()
	if err := a.Stop(syscall.SIGKILL); fmt.Sprint(err) != "signal: killed" {
		a.t.Fatalf("the agent had already exited: %v", err)
	}
}

// Metric adds up the series that start with coppice_agent_ and the pattern.
func (a *Agent) Metric(pattern string) float64 {
	a.t.Helper()
	return MetricSum(a.t, a.Address, "coppice_agent_"+pattern)
}

// AwaitIdle waits until the agent has looked at that many objects, and has none left to look at.
func (a *Agent) AwaitIdle(passes int) {
	a.t.Helper()
	Eventually(a.t, func() error {
		if done, left := a.Metric("sync_duration_seconds_count"), a.Metric("tasks"); done < float64(passes) || left > 0 {
			return fmt.Errorf("the agent has done %v of %d tasks, and has %v left", done, passes, left)
		}
		return nil
	})
}

// Writes counts all the requests since its start, other than reads, that it has sent to either side.
func (a *Agent) Writes() float64 {
	a.t.Helper()
	return a.Metric("requests_total") - a.Metric(`requests_total.*method="get"`)
}

// MemoryMiB is as for a Process.
func (a *Agent) MemoryMiB(field string) float64 {
	a.t.Helper()
	return memoryMiB(a.t, a.command.Process, field)
}
