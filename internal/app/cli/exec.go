package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/internal/app/cli/kubeconfig"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
)

func newExecCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "exec PATH -- COMMAND [ARGUMENT...]",
		Short: "Run one command in a workspace",
		Long: `Run one command in a workspace, and exit with its code.

The command gets a temporary KUBECONFIG with your credentials. Your own kubeconfig stays as it is.`,
		Example: `  coppice exec :root:shop -- kubectl get gadgets
  coppice exec shop -- helm install till ./chart
  coppice exec ..:factory -- $SHELL`,
		Args: func(command *cobra.Command, args []string) error {
			if command.ArgsLenAtDash() != 1 || len(args) < 2 {
				return usageError(command, "one path, two hyphens and a command are needed")
			}
			return nil
		},
	}
	complete := connect(command, runInWorkspace).completePaths()
	command.ValidArgsFunction = func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return complete(command, args, typed)
	}
	return command
}

func runInWorkspace(ctx context.Context, s session, args []string) error {
	path, err := workspaces.Find(ctx, s.Client, args[0])
	if err != nil {
		return err
	}
	config, err := kubeconfig.ForSelf(s.Client, path)
	if err != nil {
		return err
	}
	// From here on no signal may end this process, or the credentials would stay on the disk.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)

	directory, err := os.MkdirTemp("", "coppice-exec-")
	if err != nil {
		return err
	}
	defer func() {
		if failure := os.RemoveAll(directory); failure != nil {
			s.Say("Delete %s, which holds your credentials: %v", directory, failure)
		}
	}()
	file := filepath.Join(directory, "kubeconfig")
	if err := clientcmd.WriteToFile(*config, file); err != nil {
		return err
	}
	child := exec.CommandContext(context.WithoutCancel(ctx), args[1], args[2:]...)
	child.Env = append(os.Environ(), clientcmd.RecommendedConfigPathEnvVar+"="+file)
	child.Stdin, child.Stdout, child.Stderr = s.command.InOrStdin(), s.command.OutOrStdout(), s.command.ErrOrStderr()
	return supervise(child, signals)
}

// supervise runs a child to its end, and fails with the code that a shell would give.
func supervise(child *exec.Cmd, signals <-chan os.Signal) error {
	const cannotRun, notFound, signalled = 126, 127, 128
	if err := child.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{notFound, fmt.Errorf("command %q not found: check its name and your PATH", child.Args[0])}
	} else if err != nil {
		return exitError{cannotRun, err}
	}
	done := make(chan error, 1)
	go func() { done <- child.Wait() }()
	for {
		select {
		case received := <-signals:
			// A terminal sends its keys' signals to the child too, and many programs take a second one as "abort".
			if fromKey := received == os.Interrupt || received == syscall.SIGQUIT; !fromKey || !hasTerminal() {
				_ = child.Process.Signal(received) // it may just have ended
			}
		case err := <-done:
			exit, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return err
			}
			if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return exitError{code: signalled + int(status.Signal())}
			}
			return exitError{code: exit.ExitCode()}
		}
	}
}

func hasTerminal() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) || term.IsTerminal(int(os.Stderr.Fd()))
}
