package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// parentOf makes a command that only holds others. Unlike cobra's, it fails for a name that it lacks.
func parentOf(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	parent.AddCommand(children...)
	parent.Args = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		var names []string
		for _, child := range command.Commands() {
			if child.IsAvailableCommand() {
				names = append(append(names, child.Name()), child.Aliases...)
			}
		}
		return fmt.Errorf("unknown command %q%s", args[0], client.DidYouMean(args[0], names, "see "+command.CommandPath()+" --help"))
	}
	parent.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	return parent
}

// arguments demands a number of arguments, and otherwise quotes the usage line.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(command, "an argument is missing")
		case len(args) > most:
			return usageError(command, "unexpected argument %q", args[most])
		}
		return nil
	}
}

func usageError(command *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s: use %s", fmt.Sprintf(format, args...), strings.TrimSuffix(command.UseLine(), " [flags]"))
}

func setUpHelp(root *cobra.Command) {
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		if typo := command.ValidateArgs(command.Flags().Args()); typo != nil && command.HasSubCommands() {
			return typo // the flag is meant for the mistyped command
		}
		return fmt.Errorf("%w (see %s --help)", err, command.CommandPath())
	})
	usage := root.UsageFunc()
	root.SetUsageFunc(func(command *cobra.Command) error {
		// Twenty connection flags would bury a command's own.
		connects := false
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if _, marked := flag.Annotations[client.FlagAnnotation]; marked {
				flag.Hidden, connects = true, true
			}
		})
		err := usage(command)
		if connects {
			command.Println("\nIt also takes kubectl's connection flags: --kubeconfig, --context, --server, --token, --as and the rest.")
		}
		return err
	})

	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Example = "  coppice help create workspace"
		case "completion":
			describeCompletion(parentOf(command))
		}
	}
}

func describeCompletion(completion *cobra.Command) {
	examples := map[string]string{
		"bash":       "  source <(coppice completion bash)",
		"zsh":        "  source <(coppice completion zsh)",
		"fish":       "  coppice completion fish | source",
		"powershell": "  coppice completion powershell | Out-String | Invoke-Expression",
	}
	completion.Short = "Print a script that completes commands, workspaces, types and exports in a shell"
	completion.Example = examples["bash"]
	for _, shell := range completion.Commands() {
		shell.Example = examples[shell.Name()]
	}
}
