package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/mounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newMountCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "mount NAME --target-kubeconfig FILE",
		Short: "Make another cluster appear as a child of the current workspace",
		Long: `Make another cluster appear as a child of the current workspace.
The kubeconfig's token or client certificate is kept in a Secret there, which that
workspace's admins can read. The cluster sees everyone who may use the mount as
that credential's owner, unless you give --impersonation-prefix.
To unmount, delete the Workspace.`,
		Example: `  coppice mount edge --target-kubeconfig edge.kubeconfig
  # Let the cluster's own RBAC decide, on names such as coppice:alice
  coppice mount edge --target-kubeconfig edge.kubeconfig --impersonation-prefix coppice: --replace`,
		Args: arguments(1, 1),
	}
	var request mounting.Request
	flags := command.Flags()
	file := flags.String("target-kubeconfig", "", "The kubeconfig of the cluster")
	contextName := flags.String("target-context", "", "The context in that file (default: its current one)")
	prefix := flags.String("impersonation-prefix", "", "Have the cluster see each caller's name and groups with this in front")
	flags.BoolVar(&request.Replace, "replace", false, "Give a mount that exists this target and credential")
	connectToWorkspace(command, func(ctx context.Context, s session, parent logicalcluster.Path, args []string) (err error) {
		if *file == "" {
			return usageError(command, "--target-kubeconfig is missing")
		}
		if request.Target, err = mounting.ReadTarget(*file, *contextName); err != nil {
			return err
		}
		request.Name, request.Spec.ImpersonationPrefix = args[0], *prefix
		if err := request.Mount(ctx, s.Client, parent); err != nil {
			return err
		}
		return result(command, "Mounted %s at '%s'.", request.Spec.URL, parent.Join(request.Name))
	})
	return command
}
