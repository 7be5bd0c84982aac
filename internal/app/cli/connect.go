package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/connections"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newConnectCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "connect NAME --export EXPORT",
		Short: "Write the manifest of an agent that serves an export from a Kubernetes cluster",
		Long: `Write the manifest of an agent that serves an export from a Kubernetes cluster.

It makes the export if that is missing, and an account that can serve it and do
nothing else. The manifest holds that account's token, so keep it secret. The same
NAME again keeps the earlier settings, and issues a new token.`,
		Example: `  # Install an agent
  coppice connect db-cluster --export databases -o agent.yaml
  kubectl --context db-cluster apply -f agent.yaml

  # For the chart, or for coppice agent outside a pod
  coppice connect db-cluster --export databases --kubeconfig-only -o agent.kubeconfig`,
		Args: arguments(1, 1),
	}
	var request connections.Request
	command.Flags().StringVar(&request.Export, "export", "", "The APIExport that the cluster serves")
	prepare := addAgentFlags(command, &request, "EXPORT-syncagent, or NAME for a further connection")
	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) error {
		if err := prepare(s, args[0]); err != nil {
			return err
		}
		return request.Connect(ctx, s.Client, path)
	})
	command.ValidArgsFunction = firstArgument(c.completion(inWorkspace(connections.Names)))
	completeFlag(command, "export", c.completion(namesOf(client.Exports)))
	return command
}

// addAgentFlags adds those of a command that writes an agent's manifest. prepare completes the request once they have been parsed.
func addAgentFlags(command *cobra.Command, request *connections.Request, defaultName string) (prepare func(s session, name string) error) {
	flags := command.Flags()
	file := flags.StringP("output", "o", "", "The file to write (default: stdout)")
	flags.BoolVar(&request.KubeconfigOnly, "kubeconfig-only", false, "Write only the agent's kubeconfig")
	flags.StringVar(&request.URL, "url", "", "The server's URL as the cluster sees it (default: as you see it)")
	flags.StringVar(&request.Image, "image", "", "The agent's image (default: coppice:latest)")
	flags.StringVar(&request.Agent, "agent-name", "", "The name that marks all that the agent makes (default: "+defaultName+")")
	flags.StringVar(&request.Namespace, "agent-namespace", "", "The agent's namespace in the cluster (default: coppice-AGENT)")
	request.Deliver = func(content []byte) error {
		write := func(to io.Writer) error {
			_, err := to.Write(content)
			return err
		}
		if *file == "" || *file == "-" {
			return write(command.OutOrStdout())
		}
		return fileutil.StreamPrivate(*file, write)
	}
	return func(s session, name string) error {
		if request.Name = name; *s.Flags.Namespace != "" {
			return usageError(command, "--namespace has no effect here: use --agent-namespace")
		}
		return nil
	}
}

func newDisconnectCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "disconnect NAME",
		Short: "Revoke an agent's account, and release its consumers' objects",
		Long: `Revoke an agent's account, and release its consumers' objects.

It takes the agent's finalizer off every object, so that none hangs when it is
deleted. The export is deleted only if coppice connect made it, and it has no
consumer and no other connection. Nothing in the service cluster is touched.`,
		Example: `  # Undo coppice connect db-cluster
  coppice disconnect db-cluster`,
		Args: arguments(1, 1),
	}
	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) error {
		return connections.Disconnect(ctx, s.Client, path, args[0])
	})
	command.ValidArgsFunction = firstArgument(c.completion(inWorkspace(connections.Names)))
	return command
}
