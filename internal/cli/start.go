package cli

import (
	"context"
	"errors"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/cli/client"
	"github.com/coppice-dev/coppice/internal/server"
)

func newStartCommand() *cobra.Command {
	var options server.Options
	command := &cobra.Command{
		Use:   "start",
		Short: "Run the server until it is interrupted",
		Example: `  # Keep the data in .coppice, and listen on 127.0.0.1:6443
  coppice start

  # Choose both
  coppice start --root-directory /var/lib/coppice --secure-port 8443`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			running, err := server.Start(ctx, options)
			if errors.Is(err, context.Canceled) {
				return nil // interrupted while starting
			} else if err != nil {
				return err
			}
			kubeconfig, err := filepath.Abs(running.KubeconfigPath)
			if err == nil {
				command.Printf("Coppice is serving at %s\nTo use it:\n\n  export KUBECONFIG=%s\n\n", running.URL, shellWord(kubeconfig))
				<-ctx.Done()
			}
			return errors.Join(err, running.Close())
		},
	}
	command.Flags().SortFlags = false
	options.AddFlags(command.Flags())
	client.AddLogLevel(command.Flags())
	return command
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellWord quotes text so that it can be pasted into a shell.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
