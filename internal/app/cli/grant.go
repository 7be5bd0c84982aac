package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	accessv1alpha1 "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/access"
	"github.com/coppice-dev/coppice/internal/app/cli/grants"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// granting holds the flags that grant and ungrant share. Their --user takes the place of kubectl's.
type granting struct {
	users, groups     []string
	recursive, dryRun bool
}

func (g *granting) addFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringArrayVar(&g.users, "user", nil, "The `name` of a user; can be repeated")
	flags.StringArrayVar(&g.groups, "group", nil, "The `name` of a group; can be repeated")
	flags.BoolVarP(&g.recursive, "recursive", "r", false, "Also in all workspaces that are below it now")
	flags.BoolVar(&g.dryRun, "dry-run", false, "Only say what would change")
	command.PreRunE = func(command *cobra.Command, args []string) error {
		if names := slices.Concat(g.users, g.groups); len(names) == 0 || slices.Contains(names, "") {
			return usageError(command, "--user or --group with a name is needed")
		}
		if slices.Contains(args, "") {
			return usageError(command, "the role is empty")
		}
		return nil
	}
}

func (g *granting) change(s session, args []string) grants.Change {
	change := grants.Change{Role: cmp.Or(args...), Namespace: *s.Flags.Namespace, DryRun: g.dryRun}
	for _, name := range g.users {
		change.Subjects = append(change.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name})
	}
	for _, name := range g.groups {
		change.Subjects = append(change.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name})
	}
	return change
}

// targets returns the command's workspace, and with --recursive those below it.
func (g *granting) targets(ctx context.Context, s session) ([]logicalcluster.Path, []grants.Outcome, error) {
	path, err := s.workspace(ctx)
	if err != nil || !g.recursive {
		return []logicalcluster.Path{path}, nil, err
	}
	return grants.Subtree(ctx, s.Client, path)
}

// report prints the outcomes, and fails if any workspace has.
func (g *granting) report(s session, outcomes []grants.Outcome) (lines int, _ error) {
	failed, note := sets.New[logicalcluster.Path](), ""
	if g.dryRun {
		note = " (dry run)"
	}
	for _, outcome := range outcomes {
		for _, line := range outcome.Lines {
			if err := result(s.command, "%s: %s%s", outcome.Path, line, note); err != nil {
				return lines, err
			}
			lines++
		}
		if outcome.Err != nil && (len(outcomes) == 1 || errors.Is(outcome.Err, context.Canceled)) {
			return lines, outcome.Err
		} else if outcome.Err != nil {
			failed.Insert(outcome.Path)
			s.Say("%s: %v", outcome.Path, outcome.Err)
		}
	}
	if len(failed) > 0 {
		return lines, fmt.Errorf("it has failed in %d of the workspaces: it is safe to run the command again", len(failed))
	}
	return lines, nil
}

func newGrantCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "grant ROLE --user NAME|--group NAME",
		Short: "Let a user or group into a workspace, with a role",
		Long: `Let a user or group into a workspace, with a ClusterRole.
With -n, the role applies only in that namespace.`,
		Example: `  coppice grant edit --user ann@example.com
  coppice grant view --group auditors --recursive -w :root:shop
  coppice grant admin --group till -n checkout`,
		Args: arguments(1, 1),
	}
	var g granting
	g.addFlags(command)
	c := connect(command, func(ctx context.Context, s session, args []string) error {
		paths, unseen, err := g.targets(ctx, s)
		if err == nil {
			_, err = g.report(s, append(grants.InEach(ctx, s.Client, paths, g.change(s, args).Give), unseen...))
		}
		return err
	}).addWorkspaceFlag(command)
	command.ValidArgsFunction = firstArgument(c.completion(inWorkspace(access.Roles)))
	return command
}

func newUngrantCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "ungrant [ROLE] --user NAME|--group NAME",
		Short: "Take a role, or all roles, from a user or group",
		Long: `Take a role from a user or group, or without ROLE all their roles.
This changes every binding that names them, whoever has made it. A user keeps what their groups have.`,
		Example: `  coppice ungrant edit --user ann@example.com
  coppice ungrant --group auditors --recursive -w :root:shop

  # As an administrator of the server, when someone leaves
  coppice ungrant --user ann@example.com --everywhere --dry-run`,
		Args: arguments(0, 1),
	}
	var g granting
	g.addFlags(command)
	everywhere := command.Flags().Bool("everywhere", false, "In all workspaces of the installation; for its administrators")
	c := connect(command, func(ctx context.Context, s session, args []string) (err error) {
		var paths []logicalcluster.Path
		var unseen []grants.Outcome
		var incomplete error
		if *everywhere {
			paths, incomplete, err = g.reachedByAny(ctx, s)
		} else {
			paths, unseen, err = g.targets(ctx, s)
		}
		if err != nil {
			return err
		}
		lines, err := g.report(s, append(grants.InEach(ctx, s.Client, paths, g.change(s, args).Take), unseen...))
		if err = cmp.Or(err, incomplete); err == nil && lines == 0 {
			s.Say("Nothing has changed, since no such binding names them. coppice access shows the names in use.")
		}
		return err
	}).addWorkspaceFlag(command)
	command.MarkFlagsMutuallyExclusive("everywhere", "recursive")
	command.MarkFlagsMutuallyExclusive("everywhere", "workspace")
	command.ValidArgsFunction = firstArgument(c.completion(inWorkspace(access.Roles)))
	return command
}

// reachedByAny returns the workspaces that one of the subjects can enter or is named in, and why there may be more.
func (g *granting) reachedByAny(ctx context.Context, s session) (_ []logicalcluster.Path, incomplete, _ error) {
	var queries []accessv1alpha1.WorkspaceQuery
	for _, name := range g.users {
		queries = append(queries, accessv1alpha1.WorkspaceQuery{User: name})
	}
	if len(g.groups) > 0 {
		queries = append(queries, accessv1alpha1.WorkspaceQuery{Groups: g.groups})
	}
	paths := sets.New[logicalcluster.Path]()
	for _, query := range queries {
		list, err := workspaces.Enterable(ctx, s.Client, query)
		if err != nil {
			return nil, nil, err
		}
		incomplete = cmp.Or(incomplete, workspaces.Incomplete(list))
		for _, item := range list.Items {
			paths.Insert(logicalcluster.Path(item.Path))
		}
	}
	return sets.List(paths), incomplete, nil
}
