package cli

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// Every command has examples, and each example names a real command with real flags.
func TestExamples(t *testing.T) {
	t.Setenv("KUBECONFIG", "") // which --kubeconfig sets
	call := regexp.MustCompile(`(?m)^  (?:[^#\n]*[|(] ?)?coppice ([^#|>)\n]*)`)
	var check func(*cobra.Command)
	check = func(command *cobra.Command) {
		calls := call.FindAllStringSubmatch(command.Example, -1)
		if len(calls) == 0 {
			t.Errorf("%s has no example", command.CommandPath())
		}
		for _, words := range calls {
			found, args, err := newRoot(io.Discard, io.Discard).Find(strings.Fields(words[1]))
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("coppice %s: %v", words[1], err)
			}
		}
		for _, child := range command.Commands() {
			check(child)
		}
	}
	check(newRoot(io.Discard, io.Discard))
}
