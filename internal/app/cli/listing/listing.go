package listing

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	_ "github.com/coppice-dev/coppice/internal/app/cli/listing/untranslated" // for a quick start
)

// Commands returns get and api-resources. Each has kubectl's connection flags of its own.
func Commands() []*cobra.Command { return []*cobra.Command{newGet(), newAPIResources()} }

const (
	internalFlag   = "internal-resources"
	internalHeader = "INTERNAL"
)

// connect adds kubectl's connection flags, and its -v, which shows the requests.
func connect(command *cobra.Command) cmdutil.Factory {
	// These are kubectl's own rates, which let a discovery of many groups finish at once.
	const burst, perSecond = 300, 50
	flags := client.AddFlags(command)
	flags.WithDiscoveryBurst(burst).WithDiscoveryQPS(perSecond)
	command.PreRunE = func(*cobra.Command, []string) error { return flags.Check() }
	matching := cmdutil.NewMatchVersionFlags(flags)
	matching.AddFlags(command.Flags())
	return cmdutil.NewFactory(matching)
}

// borrowFlags defines flags as kubectl's command does, which keeps its own options out of reach.
func borrowFlags(flags, from *pflag.FlagSet, values map[string]any) {
	for name, value := range values {
		upstream := from.Lookup(name)
		switch value := value.(type) {
		case *bool:
			flags.BoolVarP(value, name, upstream.Shorthand, *value, upstream.Usage)
		case *string:
			flags.StringVarP(value, name, upstream.Shorthand, *value, upstream.Usage)
		case *[]string:
			flags.StringSliceVarP(value, name, upstream.Shorthand, *value, upstream.Usage)
		default:
			panic(fmt.Sprintf("--%s cannot be bound to a %T", name, value))
		}
	}
}

func streamsOf(command *cobra.Command) genericiooptions.IOStreams {
	return genericiooptions.IOStreams{In: command.InOrStdin(), Out: command.OutOrStdout(), ErrOut: command.ErrOrStderr()}
}

// asKubectl fails with kubectl's words and exit code. kubectl's code takes no
// context, so an interrupt leaves it behind, to end with the process.
func asKubectl(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		done := make(chan error, 1)
		go func() { done <- run(command, args) }()
		select {
		case err := <-done:
			cmdutil.CheckErr(err)
		case <-command.Context().Done():
			cmdutil.CheckErr(cmdutil.ErrExit)
		}
		return nil
	}
}
