package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/moving"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
)

func newMoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "move TARGET --to-shard NAME",
		Short: "Move a workspace to another shard, while it serves",
		Long: `Move a workspace to another shard, while it serves. It takes a server admin.
Its id, path, UIDs and tokens stay good, and its children stay where they are.
Writes wait for a moment at the end. Ctrl-C aborts the move until then.`,
		Example: `  coppice move :root:shop --to-shard beta
  coppice move :root:shop --abort`,
		Args: arguments(1, 1),
	}
	to := command.Flags().String("to-shard", "", "The name of the shard")
	abort := command.Flags().Bool("abort", false, "Abort the workspace's move, unless that has been committed")
	c := connect(command, func(ctx context.Context, s session, args []string) error {
		if (*to != "") == *abort {
			return usageError(command, "give either --to-shard or --abort")
		}
		path, err := workspaces.Find(ctx, s.Client, args[0])
		if err != nil {
			return err
		}
		id, from, err := moving.Locate(ctx, s.Client, path)
		if err == nil && *abort {
			if err = moving.Abort(ctx, s.Client, id); err == nil {
				_, from, err = moving.Locate(ctx, s.Client, path)
			}
		}
		if err != nil {
			return err
		} else if *abort {
			return result(command, "Workspace %q is on the shard %q, and is not being moved.", path, from)
		}
		status, err := moving.Move{ID: id, To: *to, Progress: moveProgress(s)}.Run(ctx, s.Client)
		if err != nil {
			return fmt.Errorf("cannot move %s: %w", path, err)
		} else if status.OriginShard == *to {
			return result(command, "Workspace %q is on the shard %q already.", path, *to)
		}
		return result(command, "Moved %q from the shard %q to %q.", path, status.OriginShard, *to)
	})
	command.ValidArgsFunction = c.completePaths()
	return command
}

func moveProgress(s session) func(*migrationv1alpha1.LogicalClusterMigrationStatus) {
	told := time.Now()
	return func(status *migrationv1alpha1.LogicalClusterMigrationStatus) {
		if time.Since(told) < 2*time.Second {
			return
		}
		trouble := ""
		if waiting := status.Conditions.Get(migrationv1alpha1.Completed); waiting != nil && waiting.Message != "" {
			trouble = ", trying again: " + waiting.Message
		}
		s.Say("%s: %d keys copied%s", status.Phase, status.EntriesCopied, trouble)
		told = time.Now()
	}
}

func newDrainShardCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain SHARD",
		Short: "Stop placing workspaces on a shard, and move all off it",
		Long: `Stop placing workspaces on a shard, and move all off it, homes included.
Each goes to the emptiest shard that its location allows. The root workspace stays.
It can be interrupted, and run again. To have the shard take workspaces again:
  kubectl annotate shard NAME ` + scheduling.UnschedulableAnnotation + "-",
		Example: "  coppice drain beta",
		Args:    arguments(1, 1),
	}
	var drain moving.Drain
	command.Flags().IntVar(&drain.Parallel, "parallel", 8, "How many workspaces to move at once")
	command.Flags().BoolVar(&drain.IgnoreLocations, "ignore-locations", false, "Also use shards that a workspace's location does not match")
	connect(command, func(ctx context.Context, s session, args []string) error {
		if drain.Parallel < 1 {
			return usageError(command, "--parallel must be at least 1")
		}
		drain.Shard, drain.Progress = args[0], progress(command.ErrOrStderr(), "Draining", "workspaces")
		moved, failures, err := drain.Run(ctx, s.Client)
		if err != nil {
			return fmt.Errorf("stopped after %s: %w", countOf(moved, "workspace"), err)
		}
		for _, path := range slices.Sorted(maps.Keys(failures)) {
			s.Say("%s stays: %v", path, failures[path])
		}
		if len(failures) > 0 {
			return fmt.Errorf("moved %s, and could not move %d", countOf(moved, "workspace"), len(failures))
		}
		return result(command, "Moved %s off the shard %q, which takes no new ones.", countOf(moved, "workspace"), drain.Shard)
	})
	return command
}
