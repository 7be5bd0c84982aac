package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/coppice-dev/coppice/internal/app/agent"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

const agentFlagsExample = "--kcp-kubeconfig agent.kubeconfig --apiexportendpointslice-ref databases --namespace coppice-agent"

// It has no -v, since at some levels the client libraries would log Secrets.
func newAgentCommand() *cobra.Command {
	var options agent.RunOptions
	command := &cobra.Command{
		Use:   "agent",
		Short: "Keep a copy of each tenant's object in a Kubernetes cluster",
		Long: `Keep a copy of each tenant's object in a Kubernetes cluster, and bring its status back.

The cluster's PublishedResources say which kinds the export offers. The agent usually runs
in a pod, from the manifest that coppice connect writes. With --sync-target it runs the
workloads that are placed on that target, and coppice workload sync writes the manifest.`,
		Example: "  coppice agent " + agentFlagsExample,
		Args:    arguments(0, 0),
		RunE:    func(command *cobra.Command, _ []string) error { return agent.Run(command.Context(), options) },
	}
	command.Flags().SortFlags = false
	options.AddFlags(command.Flags())
	command.AddCommand(newOrphansCommand(), newPruneCommand())
	return command
}

func newOrphansCommand() *cobra.Command {
	var options agent.Options
	command := &cobra.Command{
		Use:     "orphans",
		Short:   "List the copies whose originals are gone",
		Example: "  coppice agent orphans " + agentFlagsExample,
		Args:    arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			orphans, err := findOrphans(command, options, nil)
			if len(orphans) == 0 {
				return err
			}
			return printTable(command.OutOrStdout(), func(row func(...string)) {
				row("KIND", "COPY", "WORKSPACE", "ORIGINAL")
				for _, o := range orphans {
					row(o.Kind, copyName(o), o.Original.Cluster, strings.TrimPrefix(o.Original.Namespace+"/"+o.Original.Name, "/"))
				}
			})
		},
	}
	command.Flags().SortFlags = false
	options.AddFlags(command.Flags())
	return command
}

func newPruneCommand() *cobra.Command {
	var options agent.Options
	command := &cobra.Command{
		Use:   "prune [COPY...]",
		Short: "Delete the copies whose originals are gone",
		Long: `Delete the copies whose originals are gone, and all that was made for them.

It deletes what coppice agent orphans lists, or only the named copies among those. After a
restore of Coppice from a backup, that includes the copies of all that was created since.`,
		Example: "  coppice agent prune " + agentFlagsExample,
	}
	command.Flags().SortFlags = false
	options.AddFlags(command.Flags())
	timeout := command.Flags().Duration("timeout", time.Minute, "how long to wait for the copies' finalizers")
	command.RunE = func(command *cobra.Command, names []string) error {
		orphans, err := findOrphans(command, options, names)
		if err != nil {
			return err
		}
		return prune(command, orphans, *timeout)
	}
	return command
}

func copyName(o agent.Orphan) string { return strings.TrimPrefix(o.Copy.String(), "/") }

// findOrphans returns the named ones, or all if there are no names.
func findOrphans(command *cobra.Command, options agent.Options, names []string) ([]agent.Orphan, error) {
	orphans, err := agent.Orphans(command.Context(), options)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(orphans, func(o agent.Orphan) bool { return copyName(o) == name }) {
			return nil, fmt.Errorf("%q is no orphan: name a copy as coppice agent orphans lists it", name)
		}
	}
	if len(orphans) == 0 {
		client.Say(command.ErrOrStderr(), "The agent %s has no orphans.", options.AgentName())
	}
	return slices.DeleteFunc(orphans, func(o agent.Orphan) bool { return len(names) > 0 && !slices.Contains(names, copyName(o)) }), nil
}

func prune(command *cobra.Command, orphans []agent.Orphan, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	return wait.PollUntilContextCancel(command.Context(), 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		var failure, printing error
		orphans = slices.DeleteFunc(orphans, func(o agent.Orphan) bool {
			done, err := o.Prune(ctx)
			switch {
			case err != nil:
				failure = fmt.Errorf("%s: %w", copyName(o), err)
			case done:
				printing = errors.Join(printing, result(command, "%s %s deleted", o.Kind, copyName(o)))
			default:
				failure = fmt.Errorf("finalizers keep %s", copyName(o))
			}
			return done
		})
		if failure != nil && time.Now().After(deadline) {
			return false, fmt.Errorf("gave up on %d copies after %s, since %w", len(orphans), timeout, failure)
		}
		return len(orphans) == 0, printing
	})
}
