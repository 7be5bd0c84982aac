package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/quickstart"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const standardQuickstart = "quickstart"

func newQuickstartCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "quickstart",
		Short: "Build a provider and two consumers to try things on",
		Example: `  coppice quickstart --enter
  coppice quickstart --cleanup`,
		Args: arguments(0, 0),
	}
	var q quickstart.Quickstart
	out, flags := addOutput(command, ""), command.Flags()
	flags.StringVar(&q.Name, "name-prefix", standardQuickstart, "The name of the workspace that holds it all")
	flags.DurationVar(&q.Timeout, "timeout", time.Minute, "How long to wait for each step")
	cleanup := flags.Bool("cleanup", false, "Delete that workspace, and all that is in it")
	enter := flags.Bool("enter", false, "Enter that workspace")

	connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, _ []string) error {
		q.Client, q.Parent = s.Client, outside(path, q.Name)
		if *cleanup {
			return removeQuickstart(ctx, s, q)
		}
		top, err := q.Build(ctx)
		if err == nil && *enter {
			err = s.enter(ctx, q.Path())
		}
		if err != nil {
			return err
		}
		return out.print(top, "%s", quickstartTour(s, q))
	})
	return command
}

// outside returns the parent of the quickstart that a path lies in, so that one is never built, or sought, in another.
func outside(path logicalcluster.Path, name string) logicalcluster.Path {
	for inner := path; ; {
		parent, ok := inner.Parent()
		if !ok {
			return path
		}
		if workspaces.Name(inner) == name {
			return parent
		}
		inner = parent
	}
}

func removeQuickstart(ctx context.Context, s session, q quickstart.Quickstart) error {
	existed, err := q.Remove(ctx)
	if err != nil {
		return err
	}
	if !existed {
		s.Say("There is no workspace %q to delete.", q.Path())
		return nil
	}
	if current, err := s.Current(); err == nil && strings.HasPrefix(string(current)+":", string(q.Path())+":") {
		if err := s.enter(ctx, q.Parent); err != nil {
			return err
		}
		s.Say("Current workspace is '%s'.", q.Parent)
	}
	return result(s.command, "Deleted the workspace %s.", q.Path())
}

func quickstartTour(s session, q quickstart.Quickstart) string {
	cleanup := "coppice quickstart --cleanup"
	if s.target != "." {
		cleanup += " -w " + shellWord(":"+string(q.Parent))
	}
	if q.Name != standardQuickstart {
		cleanup += " --name-prefix " + q.Name
	}
	return strings.NewReplacer(
		"TOP", shellWord(string(q.Path())), "CLEANUP", cleanup, "EXPORT", quickstart.Export,
		"PROVIDER", quickstart.Provider, "FIRST", quickstart.Accepting, "SECOND", quickstart.Rejecting,
	).Replace(`In TOP, PROVIDER exports EXPORT, and FIRST and SECOND have bound them. Try:

  # See the tree
  coppice ws tree :TOP

  # Each consumer has objects of its own
  coppice exec :TOP:FIRST -- coppice get EXPORT
  coppice exec :TOP:SECOND -- coppice get EXPORT

  # The provider asks to read the ConfigMaps with its label. FIRST has agreed, and SECOND has not
  coppice claims get -w :TOP:SECOND

  # Add a third consumer
  coppice create workspace bakery -w :TOP --enter
  coppice bind apiexport TOP:PROVIDER:EXPORT --accept-all-permission-claims

  # Delete it all
  CLEANUP`)
}
