package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/kubeconfig"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newWorkspaceCommand() *cobra.Command {
	command := withNavigation("~", &cobra.Command{
		Use:     "ws [TARGET]",
		Aliases: []string{"workspace"},
		Short:   "Enter a workspace, as cd enters a directory",
		Long: `Enter a workspace, as cd enters a directory.

This changes the kubeconfig's current context, so kubectl follows.`,
		Example: `  coppice ws shop             # a child of the current workspace
  coppice ws shop:orders      # a child of that
  coppice ws :root:factory    # an absolute path, which may also start at an id
  coppice ws ..               # the parent
  coppice ws -                # the previous workspace
  coppice ws '~'              # your home, which is also the default
  coppice ws . --short        # only print the current path`,
		Args: arguments(0, 1),
	})
	create := newCreateWorkspaceCommand()
	create.Use, create.Aliases, create.Hidden = "create NAME", nil, true // kcp's older spelling
	command.AddCommand(create, newTreeCommand(), newCreateContextCommand(),
		withNavigation("~", &cobra.Command{
			Use:     "use [TARGET]",
			Aliases: []string{"cd"},
			Short:   "Enter a workspace, even one that is named like a command",
			Example: "  coppice ws use tree",
			Args:    arguments(0, 1),
		}),
		withNavigation(".", &cobra.Command{
			Use:     "current",
			Short:   "Print the current workspace",
			Example: "  coppice ws current --short",
			Args:    arguments(0, 0),
		}),
	)
	return command
}

// withNavigation has a command go to the target in its argument, or else to the standard one.
func withNavigation(standard string, command *cobra.Command) *cobra.Command {
	out := addOutput(command, "")
	short := command.Flags().Bool("short", false, "Print only the path")
	c := connect(command, func(ctx context.Context, s session, args []string) error {
		target := append(args, standard)[0]
		path, err := navigate(ctx, s, target)
		if err != nil {
			return err
		} else if *short {
			return result(command, "%s", path)
		}
		// A shell's prompt may ask for ".", and "-" may have led to another server, so neither sends a request.
		workspace := workspaces.Outline(s.Client, path)
		if target != "-" && (target != "." || out.printer != nil) {
			if workspace, err = workspaces.Describe(ctx, s.Client, path); err != nil {
				return err
			}
		}
		return out.print(workspace, "Current workspace is '%s'%s.", path, typeNote(workspace))
	})
	if standard != "." {
		command.ValidArgsFunction = firstArgument(c.completePaths())
	}
	return command
}

// navigate returns where the kubeconfig points afterwards.
func navigate(ctx context.Context, s session, target string) (logicalcluster.Path, error) {
	switch target {
	case ".":
		return s.Current()
	case "-":
		server, err := kubeconfig.Back(s.Flags)
		return cmp.Or(client.PathIn(server), logicalcluster.Path(server)), err
	}
	path, err := workspaces.Find(ctx, s.Client, target)
	if err != nil {
		return "", err
	}
	return path, s.enter(ctx, path)
}

// enter points the kubeconfig at a workspace.
func (s session) enter(ctx context.Context, path logicalcluster.Path) error {
	if err := kubeconfig.Enter(s.Flags, s.URL(path)); err != nil {
		return err
	}
	all, err := client.Bindings.In(s.Client, path).List(ctx)
	if err != nil && !client.IsHidden(err) {
		s.Say("Cannot check the workspace for unanswered claims: %v", err)
	}
	for _, binding := range all {
		s.remindOfClaims(binding)
	}
	return nil
}

func typeNote(workspace *tenancy.Workspace) string {
	if workspace.Spec.Mount != nil {
		return " (a mount)"
	}
	if workspace.Spec.Type == nil {
		return ""
	}
	return fmt.Sprintf(" (type %s)", workspaces.TypeName(workspace.Spec.Type))
}

func newCreateContextCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create-context [NAME]",
		Short: "Save the current workspace as a context, and switch to it",
		Example: `  # Name the context after the path
  coppice ws create-context

  # Choose the name, and come back later
  coppice ws create-context shop
  kubectl config use-context shop`,
		Args: arguments(0, 1),
	}
	overwrite := command.Flags().Bool("overwrite", false, "Replace a context and a cluster of that name")
	connect(command, func(_ context.Context, s session, args []string) error {
		path, err := s.Current()
		if err != nil {
			return err
		}
		name := cmp.Or(append(args, string(path))...)
		if err := (kubeconfig.NewContext{
			Name: name, Server: s.URL(path), Overwrite: *overwrite, Switch: true,
		}).Create(s.Flags); err != nil {
			return err
		}
		return result(command, "Created context %q and switched to it.", name)
	})
	return command
}
