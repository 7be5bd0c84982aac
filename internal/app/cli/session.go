package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// connection holds the flags of a command that talks to a server.
type connection struct {
	flags  *client.Flags
	target string
}

// session is one run of such a command.
type session struct {
	*client.Client
	command *cobra.Command
	target  string
}

// connect gives a command kubectl's connection flags, and has it call run with a session.
func connect(command *cobra.Command, run func(ctx context.Context, s session, args []string) error) *connection {
	c := &connection{flags: client.AddFlags(command), target: "."}
	command.RunE = func(command *cobra.Command, args []string) error {
		s, err := c.open(command)
		if err != nil {
			return err
		}
		return client.Advise(run(command.Context(), s, args))
	}
	command.ValidArgsFunction = cobra.NoFileCompletions
	return c
}

// connectToWorkspace is connect for a command that acts on one workspace, which --workspace may name.
func connectToWorkspace(
	command *cobra.Command, run func(ctx context.Context, s session, path logicalcluster.Path, args []string) error,
) *connection {
	c := connect(command, func(ctx context.Context, s session, args []string) error {
		path, err := s.workspace(ctx)
		if err != nil {
			return err
		}
		return run(ctx, s, path, args)
	})
	return c.addWorkspaceFlag(command)
}

// addWorkspaceFlag lets --workspace name what session.workspace returns.
func (c *connection) addWorkspaceFlag(command *cobra.Command) *connection {
	command.Flags().StringVarP(&c.target, "workspace", "w", c.target, "The workspace to act on, written as for coppice ws")
	completeFlag(command, "workspace", c.completePaths())
	return c
}

func (c *connection) open(command *cobra.Command) (session, error) {
	connected, err := c.flags.Connect()
	return session{connected, command, c.target}, err
}

// workspace returns the current workspace, or the one that --workspace names.
func (s session) workspace(ctx context.Context) (logicalcluster.Path, error) {
	return workspaces.Find(ctx, s.Client, s.target)
}

// must is for calls that fail only if a command is put together wrongly, which any test shows.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
