package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/kubeconfig"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newCreateCommand() *cobra.Command {
	return parentOf(&cobra.Command{
		Use:     "create",
		Short:   "Create a workspace",
		Example: "  coppice create workspace shop --enter",
	}, newCreateWorkspaceCommand())
}

func newCreateWorkspaceCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "workspace NAME",
		Aliases: []string{"ws"},
		Short:   "Create a child of the current workspace, and wait until it is ready",
		Example: `  # Create a workspace and enter it
  coppice create workspace shop --enter

  # Choose its type and its parent, in a script that may run twice
  coppice create workspace orders --type root:universal -w :root:shop --ignore-existing
  # Clone one, or restore a snapshot
  coppice create workspace staging --from production
  coppice create workspace shop --from-snapshot shop.snapshot`,
		Args: arguments(1, 1),
	}
	var request workspaces.Request
	out, flags := addOutput(command, ""), command.Flags()
	flags.StringVar(&request.Type, "type", "", "The workspace's type, as NAME or PATH:NAME (default: what the parent's type says)")
	flags.StringVar(&request.Location, "location-selector", "", "A label selector for the shards that may hold it")
	flags.BoolVar(&request.IgnoreExisting, "ignore-existing", false, "Succeed if it exists already, with that type")
	flags.DurationVar(&request.Timeout, "timeout", time.Minute, "How long to wait for it")
	var from origin
	from.addFlags(flags)
	enter := flags.Bool("enter", false, "Enter it, as coppice ws does")
	contextName := flags.String("create-context", "", "Add a context of this name for it to the kubeconfig")

	c := connectToWorkspace(command, func(ctx context.Context, s session, parent logicalcluster.Path, args []string) error {
		request.Name = args[0]
		if err := from.prepare(s, &request); err != nil {
			return err
		}
		workspace, created, err := request.Create(ctx, s.Client, parent)
		if err != nil {
			return err
		}
		if !created {
			s.Say("Workspace %q already exists.", request.Name)
		}
		if err := out.print(workspace, "Workspace %q%s is ready to use.", request.Name, typeNote(workspace)); err != nil {
			return err
		}
		path := parent.Join(request.Name)
		if *contextName != "" {
			if err := (kubeconfig.NewContext{Name: *contextName, Server: s.URL(path), Switch: *enter}).Create(s.Flags); err != nil {
				return err
			}
			s.Say("Created context %q.", *contextName)
		} else if *enter {
			if err := s.enter(ctx, path); err != nil {
				return err
			}
		}
		if *enter {
			s.Say("Current workspace is '%s'%s.", path, typeNote(workspace))
		}
		return nil
	})
	completeFlag(command, "from", c.completePaths())
	completeFlag(command, "type", c.completion(inWorkspace(workspaces.Types)))
	return command
}
