// Package cli holds the commands, their flags and their output.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/cli/listing"
	"github.com/coppice-dev/coppice/internal/serve"
)

// Main runs a command and returns its exit code. A failure is one line on stderr.
func Main(args []string, stdout, stderr io.Writer) int {
	defer klog.Flush()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills at once

	root := &cobra.Command{
		Use:           "coppice",
		Short:         "A multi-tenant Kubernetes control plane",
		Version:       serve.Version.GitVersion,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newStartCommand())
	root.AddCommand(listing.Commands()...)
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, command.CommandPath())
	})
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		_, _ = fmt.Fprintln(stderr, "coppice:", strings.Join(strings.Fields(err.Error()), " ")) // there is nowhere else to report to
		return 1
	}
	return 0
}
