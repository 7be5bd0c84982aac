package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/report"
)

func newTopCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "top",
		Short: "Show the tenants that use most storage, requests or watches",
		Example: `  coppice top
  coppice top --by requests --limit 5`,
		Args: arguments(0, 0),
	}
	out := addReportOutput(command)
	by := command.Flags().String("by", string(report.ByStorage), "Order by storage, objects, requests or watches")
	limit := command.Flags().Int("limit", 20, "Show so many tenants")
	timeout := command.Flags().Duration("timeout", 10*time.Minute, "How long to wait for large shards to count their storage")
	completeFlag(command, "by", cobra.FixedCompletions([]string{"storage", "objects", "requests", "watches"},
		cobra.ShellCompDirectiveNoFileComp))
	connect(command, func(ctx context.Context, s session, _ []string) error {
		var top *report.Top
		err := s.Await(ctx, "the shards to count their storage", *timeout, func() (_ string, err error) {
			if top, err = client.Report[report.Top](ctx, s.Client, rootPath, report.TopName, "by", *by, "limit",
				fmt.Sprint(*limit)); err != nil {
				return "", err
			}
			return strings.Join(top.Measuring, ", "), nil
		})
		if err != nil {
			return err
		}
		if !top.Measured.IsZero() && time.Since(top.Measured) > time.Minute {
			s.Say("Storage was counted %s ago.", age(top.Measured))
		}
		rows := [][]string{{"TENANT", "STORAGE", "OBJECTS", "REQUESTS (5m)", "WATCHES"}}
		for _, t := range top.Tenants {
			rows = append(rows, []string{
				oneLine(cmp.Or(t.Path, t.ID)), report.Bytes(t.Bytes), fmt.Sprint(t.Objects), fmt.Sprint(t.Requests), fmt.Sprint(t.Watches),
			})
		}
		return cmp.Or(out.print(top, rows), incomplete(top.Outages))
	})
	return command
}
