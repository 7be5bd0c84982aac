package cli

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/console"
	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func newStartCommand() *cobra.Command {
	options, logging := server.Options{Console: console.New}, server.Logging{}
	command := &cobra.Command{
		Use:   "start",
		Short: "Run the server until it is interrupted",
		Example: `  # Keep the data in .coppice, and listen on 127.0.0.1:6443
  coppice start

  # Choose both
  coppice start --root-directory /var/lib/coppice --secure-port 8443

  # Run a further shard, which coppice invite has made a file for
  coppice start --join alpha.join`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			logging.Install()
			running, err := server.Start(command.Context(), options)
			return keepServing(command, running, err, func() error {
				kubeconfig, err := filepath.Abs(running.KubeconfigPath)
				if err != nil {
					return err
				}
				return result(command, "Coppice is serving at %s\nIts console is at %[1]s/console, where coppice console signs you in.\n"+
					"To use it:\n\n  export KUBECONFIG=%s\n",
					running.URL, shellWord(kubeconfig))
			})
		},
	}
	command.Flags().SortFlags = false
	options.AddFlags(command.Flags())
	logging.AddFlags(command.Flags())
	client.AddLogLevel(command.Flags())
	return command
}

func newProxyCommand() *cobra.Command {
	options, logging := server.ProxyOptions{Console: console.New}, server.Logging{}
	command := &cobra.Command{
		Use:   "proxy --join FILE",
		Short: "Run a front proxy, one address for all shards, until it is interrupted",
		Example: `  coppice invite proxy front --url https://coppice.example -o front.join
  coppice proxy --join front.join`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			logging.Install()
			running, err := server.StartProxy(command.Context(), options)
			return keepServing(command, running, err, func() error {
				return result(command, "The proxy is serving at %s\nIts console is at %[1]s/console", running.URL)
			})
		},
	}
	command.Flags().SortFlags = false
	options.AddFlags(command.Flags())
	logging.AddFlags(command.Flags())
	client.AddLogLevel(command.Flags())
	return command
}

// keepServing takes the outcome of a start, announces a server that runs, and stops it when the command is interrupted.
func keepServing(command *cobra.Command, running *server.Server, err error, announce func() error) error {
	if errors.Is(err, context.Canceled) {
		return nil // interrupted while starting
	} else if err != nil {
		return err
	}
	if err = announce(); err == nil {
		go memory.Govern(command.Context())
		select {
		case <-command.Context().Done():
		case <-running.RolledBack():
			err = kv.ErrRolledBack
		}
	}
	return errors.Join(err, running.Close())
}

var shellWord = client.ShellWord
