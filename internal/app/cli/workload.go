package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/coppice-dev/coppice/internal/app/cli/compute"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newWorkloadCommand() *cobra.Command {
	return parentOf(&cobra.Command{
		Use: "workload", Short: "Offer Kubernetes clusters for tenants' workloads", Example: "  coppice workload sync east -o east.yaml",
	}, newSyncCommand(), newCordonCommand(), newUncordonCommand(), newDrainCommand(), newRemoveCommand())
}

func newSyncCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "sync NAME",
		Short: "Make a SyncTarget, and write the manifest of its agent",
		Long: `Make a SyncTarget, and write the manifest of its agent.

It also makes the export kubernetes, which has Deployments, Services and the other
stock kinds. The manifest holds the agent's token, so keep it secret. The same NAME
again keeps the earlier settings, and issues a new token.`,
		Example: `  coppice workload sync east --labels region=eu -o east.yaml
  kubectl --context east apply -f east.yaml`,
		Args: arguments(1, 1),
	}
	var request compute.Sync
	flags := command.Flags()
	prepare := addAgentFlags(command, &request.Request, "NAME-syncer")
	flags.StringToStringVar(&request.Labels, "labels", nil, "Labels for the SyncTarget, by which Locations choose it, as `KEY=VALUE,...`")
	flags.StringSliceVar(&request.Exports, "apiexports", nil, "The `exports` of this workspace whose kinds it syncs (default: kubernetes)")
	quota := flags.StringToString("quota", nil, "The ResourceQuota of each tenant's namespace, as `RESOURCE=AMOUNT,...`")
	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) error {
		if err := prepare(s, args[0]); err != nil {
			return err
		}
		for name, text := range *quota {
			amount, err := resource.ParseQuantity(text)
			if problems := validation.IsQualifiedName(name); err != nil || len(problems) > 0 || amount.Sign() < 0 {
				return usageError(command, "--quota cannot have %q: write it as in pods=20,requests.cpu=4", name+"="+text)
			}
			if request.Quota == nil {
				request.Quota = corev1.ResourceList{}
			}
			request.Quota[corev1.ResourceName(name)] = amount
		}
		return request.Run(ctx, s.Client, path)
	})
	command.ValidArgsFunction = firstArgument(c.completion(namesOf(compute.Targets)))
	return command
}

// onTarget has a command act on the SyncTarget that it names, and then print its name with the result.
func onTarget(command *cobra.Command, done string, act func(context.Context, compute.Target) error) *cobra.Command {
	command.Args, command.Example = arguments(1, 1), "  coppice workload "+command.Name()+" east"
	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) error {
		if err := act(ctx, compute.Target{Client: s.Client, Path: path, Name: args[0]}); err != nil {
			return err
		}
		return result(command, "%s %s.", args[0], done)
	})
	command.ValidArgsFunction = firstArgument(c.completion(namesOf(compute.Targets)))
	return command
}

func newCordonCommand() *cobra.Command {
	return onTarget(&cobra.Command{Use: "cordon NAME", Short: "Keep new namespaces off a SyncTarget"},
		"takes no new namespaces, and keeps those that it has",
		func(ctx context.Context, target compute.Target) error { return target.Cordon(ctx) })
}

func newUncordonCommand() *cobra.Command {
	return onTarget(&cobra.Command{Use: "uncordon NAME", Short: "End a SyncTarget's cordon or drain"}, "takes namespaces again",
		func(ctx context.Context, target compute.Target) error { return target.Uncordon(ctx) })
}

func newDrainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain NAME",
		Short: "Move all namespaces off a SyncTarget",
		Long: `Move all namespaces off a SyncTarget, and wait for that.

Each starts on another target of its Location before it is removed from this one.
A namespace with volumes stays, since their data cannot be moved.`,
	}
	force := command.Flags().Bool("force", false, "Move the namespaces with volumes too, and lose their data")
	timeout := command.Flags().Duration("timeout", 30*time.Minute, "How long to wait")
	return onTarget(command, "is drained", func(ctx context.Context, target compute.Target) error {
		return target.Drain(ctx, *force, *timeout)
	})
}

func newRemoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "remove NAME",
		Short: "Delete a SyncTarget, and revoke its agent's account",
		Long: `Delete a SyncTarget, and revoke its agent's account.

Drain it first. --force is for a cluster that is lost: its namespaces start anew on
other targets, without their volumes, and whatever still runs there is left running.`,
	}
	force := command.Flags().Bool("force", false, "Remove it although it has namespaces")
	return onTarget(command, "is removed. Delete its agent from the cluster",
		func(ctx context.Context, target compute.Target) error { return target.Remove(ctx, *force) })
}
