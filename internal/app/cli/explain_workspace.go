package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/explain"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
)

func newExplainWorkspaceCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain-workspace [TARGET]",
		Short: "Say why a workspace is not ready, or not gone",
		Long:  "Say why a workspace is not ready, or not gone.\nThe exit code is 2 unless it is ready.",
		Example: `  coppice explain-workspace shop
  coppice explain-workspace :root:shop -o json`,
		Args: arguments(0, 1),
	}
	out := addReportOutput(command)
	c := connect(command, func(ctx context.Context, s session, args []string) error {
		// A workspace that is stuck may let nobody in, so the target is not looked for as it is elsewhere.
		target := append(args, ".")[0]
		if strings.HasPrefix(target, "user:") {
			target = ":" + target
		}
		path, err := workspaces.Resolve(ctx, s.Client, target)
		if err != nil {
			return err
		}
		e, err := explain.Workspace(ctx, s.Client, path)
		if err != nil {
			return err
		}
		if out.format != "" {
			err = out.print(e)
		} else {
			err = result(command, "%s", describeExplanation(e))
		}
		if err != nil || e.Ready() {
			return err
		}
		return exitError{code: needsAPerson}
	})
	command.ValidArgsFunction = firstArgument(c.completePaths())
	return command
}

func describeExplanation(e *explain.Explanation) string {
	lines := []string{fmt.Sprintf("%s is %s.", e.Path, e.Phase)}
	switch e.Phase {
	case core.PhaseTerminating, core.PhaseDeleting:
		lines[0] += fmt.Sprintf(" Its deletion was asked for %s ago.", age(e.Since))
	case core.PhaseScheduling, core.PhaseInitializing:
		lines[0] += fmt.Sprintf(" It was created %s ago.", age(e.Since))
	}
	for _, cause := range e.Causes {
		where := ""
		if cause.In != e.Path {
			where = "In " + string(cause.In) + ": "
		}
		lines = append(lines, "", "- "+oneLine(where+cause.What))
		if cause.Remedy != "" {
			lines = append(lines, "  "+cause.Remedy)
		}
	}
	return strings.Join(lines, "\n")
}
