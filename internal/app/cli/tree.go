package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newTreeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "tree [TARGET]",
		Short: "Show the workspaces below one",
		Example: `  # All below the current workspace
  coppice ws tree

  # The children of the root, with their types, phases and ids
  coppice ws tree :root --depth 1 --wide`,
		Args: arguments(0, 1),
	}
	out := addOutput(command, "", wideFormat)
	full := command.Flags().BoolP("full", "f", false, "Show whole paths")
	wide := command.Flags().Bool("wide", false, "Show types, phases and ids")
	depth := command.Flags().UintP("depth", "L", 0, "Go down only so many levels")
	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, _ []string) error {
		tree, err := workspaces.Tree(ctx, s.Client, path, int(*depth), out.printer != nil)
		if err != nil {
			return err
		}
		var objects []runtime.Object
		var outage error
		for _, node := range tree.Lines() {
			objects, outage = append(objects, node.Workspace), cmp.Or(outage, node.Outage)
		}
		err = out.printList(objects, func(row func(...string)) { drawTree(tree, *full, *wide || out.format() == wideFormat, row) })
		if err == nil && outage != nil {
			err = fmt.Errorf("the tree is incomplete: %w", outage)
		}
		return err
	})
	checkOutput := command.PreRunE
	command.PreRunE = func(command *cobra.Command, args []string) error {
		if len(args) > 0 && command.Flags().Changed("workspace") {
			return usageError(command, "both TARGET and --workspace name a workspace")
		}
		c.target = append(args, c.target)[0]
		return checkOutput(command, args)
	}
	command.ValidArgsFunction = firstArgument(c.completePaths())
	return command
}

func drawTree(tree *workspaces.Node, full, wide bool, row func(...string)) {
	if wide {
		row("WORKSPACE", "TYPE", "PHASE", "ID")
	}
	for branches, node := range tree.Lines() {
		workspace, label := node.Workspace, workspaces.Name(node.Path)
		if full || node == tree {
			label = string(node.Path)
		}
		var notes []string
		if phase := workspace.Status.Phase; !wide && phase != "" && phase != core.PhaseReady {
			notes = append(notes, string(phase))
		}
		if node.Closed {
			notes = append(notes, "no access")
		}
		if node.Unlisted {
			notes = append(notes, "children hidden")
		}
		if node.Outage != nil {
			notes = append(notes, "unreachable")
		}
		if len(notes) > 0 {
			label += " (" + strings.Join(notes, ", ") + ")"
		}
		if wide {
			row(branches+label, workspaces.TypeName(workspace.Spec.Type), string(workspace.Status.Phase), workspace.Spec.Cluster)
		} else {
			row(branches + label)
		}
	}
}
