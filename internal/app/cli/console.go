package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/login"
	"github.com/coppice-dev/coppice/internal/app/console"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newConsoleCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "console",
		Short: "Open the web console, signed in as the kubeconfig's user",
		Long: `Open the web console, signed in as the kubeconfig's user.
The link works once, for five minutes. Whoever uses it acts as you, so do not pass it on.`,
		Example: `  coppice console
  # For a browser on another machine
  coppice console --print`,
		Args: arguments(0, 0),
	}
	onlyPrint := command.Flags().Bool("print", false, "Only print the link")
	connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, _ []string) error {
		link, err := console.Link(ctx, s.Client, path)
		if err != nil {
			return err
		}
		if !*onlyPrint {
			failure := login.OpenBrowser(link)
			if failure == nil {
				s.Say("Opening the console in your browser. If none appears, use --print.")
				return nil
			}
			s.Say("Cannot start a browser (%v). Open this link, which works once:", failure)
		}
		return result(command, "%s", link)
	})
	return command
}
