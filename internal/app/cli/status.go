package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/base/report"
)

const rootPath = logicalcluster.Path(logicalcluster.Root)

// needsAPerson is the exit code of a command that has worked, and has found something wrong.
const needsAPerson = 2

func newStatusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the members, their room, certificates, backups and failing jobs",
		Long:  "Show the members, their room, certificates, backups and failing jobs.\nThe exit code is 2 if something needs a person.",
		Example: `  coppice status
  coppice status -o json`,
		Args: arguments(0, 0),
	}
	out := addReportOutput(command)
	connect(command, func(ctx context.Context, s session, _ []string) error {
		status, err := client.Report[report.Status](ctx, s.Client, rootPath, report.StatusName)
		if err != nil {
			return err
		}
		problems := [][]string{{"NEEDS A PERSON", "WHY"}}
		for _, problem := range status.Problems {
			problems = append(problems, []string{problem.Member, oneLine(problem.Message)})
		}
		if err := out.print(status, memberTable(status), failureTable(status), problems); err != nil || len(status.Problems) == 0 {
			return err
		}
		return exitError{code: needsAPerson}
	})
	return command
}

func memberTable(status *report.Status) [][]string {
	rows := [][]string{{"MEMBER", "STATE", "VERSION", "REPLICAS", "ROOM", "CERTIFICATES", "LAST BACKUP", "FAILING JOBS"}}
	for _, shard := range status.Shards {
		if shard.Unreachable != "" {
			rows = append(rows, []string{"shard " + shard.Name, "Unreachable", "-", "-", "-", "-", "-", "-"})
			continue
		}
		room := report.Bytes(shard.Room.UsedBytes)
		if shard.Room.QuotaBytes > 0 {
			room += fmt.Sprintf(" of %s (%d%%)", report.Bytes(shard.Room.QuotaBytes), shard.Room.Percent())
		}
		backup := "not scheduled"
		if shard.Backups != nil && shard.Backups.Last.IsZero() {
			backup = "none yet"
		} else if shard.Backups != nil {
			backup = age(shard.Backups.Last) + " ago"
		}
		rows = append(rows, []string{
			"shard " + shard.Name, "Up", shard.Version, fmt.Sprint(shard.Replicas), room, lifeLeft(shard.Certificates), backup,
			fmt.Sprint(shard.FailingJobs),
		})
	}
	for _, proxy := range status.Proxies {
		state := "Up"
		if proxy.Silent {
			state = "Silent"
		}
		rows = append(rows, []string{"proxy " + proxy.Name, state, proxy.Version, "-", "-", lifeLeft(proxy.Certificates), "-", "-"})
	}
	return rows
}

func lifeLeft(certificates []pki.Expiry) string {
	if left := time.Until(report.FirstExpiry(certificates)); left > 0 {
		return duration.HumanDuration(left) + " left"
	}
	return "expired"
}

func failureTable(status *report.Status) [][]string {
	rows := [][]string{{"SHARD", "FAILING JOB", "FOR", "CAUSE"}}
	for _, shard := range status.Shards {
		for _, job := range shard.Failures {
			rows = append(rows, []string{shard.Name, oneLine(job.Kind + " " + strings.Join(job.Arguments, "/")), age(job.Since),
				oneLine(job.Cause)})
		}
	}
	return rows
}
