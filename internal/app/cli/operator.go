package cli

import (
	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/operator"
)

// It has no -v, since at some levels the client libraries would log Secrets.
func newOperatorCommand() *cobra.Command {
	var options operator.Options
	command := &cobra.Command{
		Use:   "operator",
		Short: "Run installations, and keep objects in their workspaces, from a Kubernetes cluster",
		Example: `  # Run all controllers, for all namespaces
  coppice operator --kubeconfig host.kubeconfig

  # Keep only WorkspaceObjects, beside kcp-operator
  coppice operator --controllers workspaceobject`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return operator.Run(command.Context(), options) },
	}
	command.Flags().SortFlags = false
	options.AddFlags(command.Flags())
	return command
}
