package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

func newBindCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apiexport PATH:NAME",
		Short: "Serve an export's resources in the current workspace",
		Long: `Serve an export's resources in the current workspace, and show what it claims in return.

PATH starts at root or at an id. One that starts with a dot or ~ is read as by coppice ws.
A claim grants nothing until it is accepted.`,
		Example: `  coppice bind apiexport root:factory:gadgets
  coppice bind apiexport ..:factory:gadgets --accept-permission-claim secrets.core
  coppice bind apiexport 1pf5n69uhnsio26m:gadgets --reject-all-permission-claims`,
		Args: arguments(1, 1),
	}
	var request bindings.Request
	out, flags := addOutput(command, ""), command.Flags()
	flags.StringVar(&request.Name, "name", "", "The binding's name (default: the export's)")
	flags.DurationVar(&request.Timeout, "timeout", 30*time.Second, "How long to wait for the binding")
	flags.StringSliceVar(&request.Answers.Accept, "accept-permission-claim", nil, "Accept the claim on `PLURAL.GROUP`; can be repeated")
	flags.StringSliceVar(&request.Answers.Reject, "reject-permission-claim", nil, "Reject the claim on `PLURAL.GROUP`; can be repeated")
	acceptAll := flags.Bool("accept-all-permission-claims", false, "Accept all the claims that no other flag names")
	rejectAll := flags.Bool("reject-all-permission-claims", false, "Reject all the claims that no other flag names")

	c := connectToWorkspace(command, func(ctx context.Context, s session, path logicalcluster.Path, args []string) (err error) {
		switch {
		case *acceptAll && *rejectAll:
			return errors.New("all claims cannot be both accepted and rejected: drop one of the two flags")
		case *acceptAll:
			request.Answers.Rest = apis.ClaimAccepted
		case *rejectAll:
			request.Answers.Rest = apis.ClaimRejected
		}
		if request.Export, err = bindings.ParseReference(ctx, s.Client, args[0]); err != nil {
			return err
		}
		binding, created, err := request.Bind(ctx, s.Client, path)
		if err != nil {
			return err
		}
		if !created {
			s.Say("Already bound as %s.", binding.Name)
		}
		return reportBinding(s, out, binding)
	})
	command.ValidArgsFunction = firstArgument(c.completion(offerExports))
	return parentOf(&cobra.Command{
		Use: "bind", Short: "Use an API that another workspace offers", Example: "  coppice bind apiexport root:factory:gadgets",
	}, command, newBindComputeCommand())
}

func reportBinding(s session, out *output, binding *apis.APIBinding) error {
	var resources []string
	for _, bound := range binding.Status.BoundResources {
		resources = append(resources, customresource.DefinitionName(bound.Group, bound.Resource))
	}
	err := out.print(binding, "Bound %s, which serves %s.", bindings.Describe(binding.Spec.Reference.Export),
		cmp.Or(strings.Join(resources, ", "), "no resources"))
	if err == nil && out.printer == nil && len(bindings.Claims(binding)) > 0 {
		err = printTable(s.command.OutOrStdout(), claimsTable(false, binding))
	}
	s.remindOfClaims(binding)
	return err
}
