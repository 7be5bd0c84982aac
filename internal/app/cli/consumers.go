package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
)

func newConsumersCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "consumers EXPORT",
		Short: "Show who uses an export, in which versions, and with which claims",
		Example: `  # An export of the current workspace
  coppice consumers gadgets
  coppice consumers root:factory:gadgets -o json`,
		Args: arguments(1, 1),
	}
	out := addReportOutput(command)
	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) error {
		all := &report.Consumers{Items: []report.Consumer{}}
		_, name := workspaces.SplitReference(args[0])
		for next := ""; ; {
			page, err := client.Report[report.Consumers](ctx, s.Client, path, report.ConsumersName, "export", name, "limit", "500",
				"continue", next)
			if err != nil {
				return err
			}
			all.Total, all.Items, next = page.Total, append(all.Items, page.Items...), page.Continue
			for _, outage := range page.Outages {
				if !slices.Contains(all.Outages, outage) {
					all.Outages = append(all.Outages, outage)
				}
			}
			if next == "" {
				break
			}
		}
		slices.SortStableFunc(all.Items, func(a, b report.Consumer) int { return cmp.Compare(a.Path, b.Path) })
		if len(all.Items)+len(all.Outages) == 0 {
			s.Say("No workspace binds %s:%s.", path, name)
		}
		return cmp.Or(out.print(all, consumerTable(all.Items)), incomplete(all.Outages))
	})
	checkOutput := command.PreRunE
	command.PreRunE = func(command *cobra.Command, args []string) error {
		switch target, _ := workspaces.SplitReference(args[0]); {
		case target == "":
		case command.Flags().Changed("workspace"):
			return usageError(command, "both EXPORT and --workspace name a workspace")
		default:
			c.target = target
		}
		return checkOutput(command, args)
	}
	return command
}

// consumerTable has a row for each resource of each binding.
func consumerTable(consumers []report.Consumer) [][]string {
	rows := [][]string{{"WORKSPACE", "BINDING", "PHASE", "RESOURCE", "OBJECTS", "WRITTEN AS", "STORED AS", "SCHEMA", "CLAIMS"}}
	list := func(words []string) string { return cmp.Or(strings.Join(words, ","), "-") }
	for _, consumer := range consumers {
		var claims []string
		for _, claim := range consumer.Claims {
			claims = append(claims, claim.Name+"="+claim.State)
		}
		if len(consumer.Resources) == 0 {
			rows = append(rows, []string{consumer.Path, consumer.Binding, consumer.Phase, "-", "-", "-", "-", "-", list(claims)})
		}
		for _, used := range consumer.Resources {
			written := list(used.WrittenVersions)
			if used.Sampled {
				written += " (sample)"
			}
			rows = append(rows, []string{
				consumer.Path, consumer.Binding, consumer.Phase, used.Name, fmt.Sprint(used.Objects), written, list(used.StoredVersions),
				used.Schema, list(claims),
			})
		}
	}
	return rows
}
