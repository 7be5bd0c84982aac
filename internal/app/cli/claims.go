package cli

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newClaimsCommand() *cobra.Command {
	return parentOf(&cobra.Command{
		Use:     "claims",
		Short:   "See and answer what providers ask of a workspace",
		Example: "  coppice claims get\n  coppice claims accept gadgets secrets",
	}, newClaimsGetCommand(), newAnswerCommand("accept", apis.ClaimAccepted), newAnswerCommand("reject", apis.ClaimRejected))
}

func newClaimsGetCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "get [apibinding] [BINDING]",
		Short:   "List the claims of one binding, or of all",
		Example: "  coppice claims get\n  coppice claims get apibinding gadgets -o wide",
		Args:    func(command *cobra.Command, args []string) error { return arguments(0, 1)(command, withoutKind(args)) },
	}
	out := addOutput(command, "", wideFormat)
	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) error {
		objects, wide := client.Bindings.In(s.Client, path), out.format() == wideFormat
		args = withoutKind(args)
		if len(args) > 0 {
			binding, err := findBinding(ctx, objects, args[0])
			if err != nil {
				return err
			}
			return reportClaims(s, out, binding)
		}
		all, err := objects.List(ctx)
		if err != nil {
			return err
		}
		var list []runtime.Object
		all = slices.DeleteFunc(all, func(binding *apis.APIBinding) bool { return len(bindings.Claims(binding)) == 0 })
		for _, binding := range all {
			list = append(list, binding)
		}
		if len(all) == 0 && out.printer == nil {
			s.Say("No binding in %s has claims.", path)
			return nil
		}
		return out.printList(list, claimsTable(wide, all...))
	})
	command.ValidArgsFunction = c.completion(offerClaims)
	return command
}

// withoutKind drops the word that kcp's grammar has in front of a binding's name.
func withoutKind(args []string) []string {
	if len(args) > 0 && (args[0] == "apibinding" || args[0] == "apibindings") {
		return args[1:]
	}
	return args
}

func newAnswerCommand(verb string, state apis.ClaimState) *cobra.Command {
	command := &cobra.Command{
		Use:   verb + " BINDING [PLURAL[.GROUP]...]",
		Short: "Mark claims of a binding as " + strings.ToLower(string(state)),
		Example: fmt.Sprintf(`  # One claim
  coppice claims %[1]s gadgets secrets

  # All of them
  coppice claims %[1]s gadgets`, verb),
		Args: arguments(1, math.MaxInt),
	}
	out := addOutput(command, "", wideFormat)
	resources := command.Flags().StringSlice("resource", nil, "The claim, as `PLURAL[.GROUP]`; the same as an argument")
	hash := command.Flags().String("identity-hash", "", "Only claims with this identity")
	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) error {
		if len(args) > 1 {
			args = withoutKind(args)
		}
		answers := bindings.Answers{IdentityHash: *hash}
		switch names := slices.Concat(args[1:], *resources); {
		case len(names) == 0 && command.Flags().Changed("resource"): // as from a script's empty variable
			return usageError(command, "--resource is empty")
		case len(names) == 0:
			answers.Rest = state
		case state == apis.ClaimAccepted:
			answers.Accept = names
		default:
			answers.Reject = names
		}
		objects := client.Bindings.In(s.Client, path)
		binding, err := findBinding(ctx, objects, args[0])
		if err == nil {
			binding, err = answers.Give(ctx, objects, binding)
		}
		if err != nil {
			return err
		}
		return reportClaims(s, out, binding)
	})
	command.ValidArgsFunction = c.completion(offerClaims)
	return command
}

func findBinding(ctx context.Context, objects client.Objects[apis.APIBinding], name string) (*apis.APIBinding, error) {
	binding, err := objects.Get(ctx, name)
	if !apierrors.IsNotFound(err) {
		return binding, err
	}
	names, err := objects.Names(ctx)
	if err != nil && !client.IsHidden(err) {
		return nil, err
	}
	return nil, fmt.Errorf("binding %q not found%s", name, client.DidYouMean(name, names, "coppice claims get lists those with claims"))
}

// offerClaims offers a binding, and then its claims.
func offerClaims(ctx context.Context, s session, args []string, typed string) (names []string, err error) {
	args = withoutKind(args)
	if len(args) == 0 {
		return namesOf(client.Bindings)(ctx, s, args, typed)
	}
	path, err := s.workspace(ctx)
	if err != nil || s.command.Name() == "get" {
		return nil, err
	}
	binding, err := client.Bindings.In(s.Client, path).Get(ctx, args[0])
	if err != nil {
		return nil, err
	}
	for _, claim := range bindings.Claims(binding) {
		names = append(names, claim.Name())
	}
	return names, nil
}
