package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
	"github.com/coppice-dev/coppice/internal/app/cli/compute"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newBindComputeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "compute PATH",
		Short: "Have the current workspace's Deployments run on a provider's clusters",
		Long: `Have the current workspace's Deployments run on a provider's clusters.

It binds the workload APIs of the workspace at PATH, and makes a Placement. The cluster
that gets a namespace can read its workloads, and the Secrets and ConfigMaps they name.`,
		Example: `  coppice bind compute root:clusters
  coppice bind compute root:clusters --location-selectors region=eu --namespace-selector stage=prod`,
		Args: arguments(1, 1),
	}
	var request compute.Bind
	out, flags := addOutput(command, ""), command.Flags()
	flags.StringArrayVar(&request.LocationSelectors, "location-selectors", nil,
		"A label `selector` for Locations; if it is repeated, any may match (default: all)")
	flags.StringVar(&request.NamespaceSelector, "namespace-selector", "", "A label `selector` for the namespaces to place (default: all)")
	flags.StringSliceVar(&request.Exports, "apiexports", []string{workload.DefaultExport}, "The provider's `exports` to bind")
	flags.StringVar(&request.Name, "name", "", "The Placement's name; one that exists gets the selectors (default: from PATH and those)")
	flags.DurationVar(&request.Timeout, "timeout", 30*time.Second, "How long to wait for the bindings, and for the Placement")

	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) error {
		reference, err := bindings.ParseReference(ctx, s.Client, args[0]+":"+workload.DefaultExport)
		if err != nil {
			return err
		}
		request.Provider = cmp.Or(logicalcluster.Path(reference.Path), path)
		placement, err := request.Run(ctx, s.Client, path)
		if err != nil {
			return err
		}
		if placement.Status.Phase == schedulingv1alpha1.PlacementUnbound {
			s.Say("The namespace selector matches no namespace yet.")
		}
		return out.print(placement, "The Placement %s is ready, in the Location %s of %s.", placement.Name,
			placement.Status.SelectedLocation.LocationName, request.Provider)
	})
	command.ValidArgsFunction = firstArgument(c.completePaths())
	return command
}
