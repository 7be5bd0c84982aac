package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/listing"
	"github.com/coppice-dev/coppice/internal/base/version"
)

// Main runs a command and returns its exit code. A failure is one line on stderr.
func Main(args []string, stdout, stderr io.Writer) int {
	defer klog.Flush()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills at once

	root := newRoot(stdout, stderr)
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	code := 1
	if exit, ok := errors.AsType[exitError](err); ok {
		code, err = exit.code, exit.cause
	}
	if err != nil {
		client.Say(stderr, "coppice: %s", strings.Join(strings.Fields(err.Error()), " "))
	}
	return code
}

// exitError ends the process with its code, and without a word if it has no cause.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", e.code) }

func newRoot(stdout, stderr io.Writer) *cobra.Command {
	root := parentOf(&cobra.Command{
		Use:   "coppice",
		Short: "A multi-tenant Kubernetes control plane",
		Example: `  # Run a server, and try it from another terminal
  coppice start
  coppice quickstart --kubeconfig .coppice/admin.kubeconfig`,
		Version:       version.Info.GitVersion,
		SilenceErrors: true,
		SilenceUsage:  true,
	})
	root.SetOut(stdout)
	root.SetErr(stderr)
	addSection(root, "Getting started:", newStartCommand(), newQuickstartCommand(), newConsoleCommand())
	addSection(root, "Workspaces:", newWorkspaceCommand(), newCreateCommand(), newMountCommand(), newExecCommand(), newKubeconfigCommand())
	addSection(root, "People:", newLoginCommand(), newLogoutCommand(), newWorkspacesCommand(), newGrantCommand(), newUngrantCommand(),
		newAccessCommand())
	addSection(root, "Sharing APIs:", newExportCommand(), newBindCommand(), newClaimsCommand(), newCRDCommand())
	addSection(root, "Looking around:", listing.Commands()...)
	addSection(root, "Day two:", newStatusCommand(), newTopCommand(), newConsumersCommand(), newExplainWorkspaceCommand())
	addSection(root, "Growing:", newInviteCommand(), newProxyCommand(), newRevokeCommand(), newRotateCommand(), newMoveCommand(),
		newDrainShardCommand())
	addSection(root, "Keeping data:", newSnapshotCommand(), newUndeleteCommand(), newBackupCommand(), newRestoreCommand(),
		newCheckCommand())
	addSection(root, "On Kubernetes:", newOperatorCommand(), newConnectCommand(), newDisconnectCommand(), newWorkloadCommand(),
		newAgentCommand())
	root.AddCommand(newInstallPluginsCommand(), newVersionCommand())
	root.AddCommand(newCredentialCommand())
	acceptDays(root)
	setUpHelp(root)
	return root
}

func addSection(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}
