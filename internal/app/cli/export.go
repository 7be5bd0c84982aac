package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/exports"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

type exportOptions struct {
	input                *crdInput
	out                  *output
	claims               []string
	force, prune, dryRun bool
	allowDataLoss        bool
	timeout              time.Duration
}

func newExportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "export NAME -f FILE|DIR|-",
		Short: "Offer CRDs to other workspaces",
		Long: `Offer CRDs to other workspaces.

Each CRD becomes an APIResourceSchema, named by its content, and the APIExport NAME
points at them. The same input again changes nothing. A changed CRD reaches every
consumer at once, so a change that would break them is refused.`,
		Example: `  # Offer all the CRDs in a directory
  coppice export gadgets -f config/crd

  # Ask consumers for access to their Secrets that have a label
  coppice export gadgets -f gadgets.yaml --claim secrets:get,list,watch/app=gadgets

  # Check a new release of a chart
  helm show crds ./chart | coppice export gadgets -f - --dry-run`,
		Args: arguments(1, 1),
	}
	o := &exportOptions{input: addCRDInput(command), out: addOutput(command, "")}
	flags := command.Flags()
	flags.StringArrayVar(&o.claims, "claim", nil,
		"Ask consumers for access to a resource, as PLURAL[.GROUP][:VERB,...][@HASH][/LABEL-SELECTOR]; can be repeated")
	flags.BoolVar(&o.force, "force", false, "Publish breaking changes too")
	flags.BoolVar(&o.allowDataLoss, "allow-data-loss", false, "Let stored objects lose the fields that no conversion moves")
	flags.DurationVar(&o.timeout, "timeout", time.Minute, "How long to wait for the migration from a version that the input drops")
	flags.BoolVar(&o.prune, "prune", false, "Drop the export's resources and claims that are not given")
	flags.BoolFunc("dry-run", "Check everything with the server, and change nothing", func(value string) error {
		o.dryRun = slices.Contains([]string{"true", "server", "client"}, value)
		if !o.dryRun && value != "false" && value != "none" {
			return errors.New("give it no value")
		}
		return nil
	})
	c := connectToWorkspace(command, o.run)
	command.ValidArgsFunction = firstArgument(c.completion(namesOf(client.Exports)))
	return command
}

func (o *exportOptions) run(ctx context.Context, s session, path logicalcluster.Path, args []string) (err error) {
	request := exports.Request{Name: args[0], Prune: o.prune, Force: o.force, AllowDataLoss: o.allowDataLoss, Timeout: o.timeout}
	if request.Claims, err = exports.ParseClaims(o.claims); err != nil {
		return err
	}
	if request.Schemas, err = o.input.schemas(ctx); err != nil {
		return err
	}
	plan, err := request.Plan(ctx, s.Client, path)
	if err != nil {
		return err
	}
	if o.dryRun {
		err = plan.Check(ctx)
	} else {
		err = plan.Apply(ctx)
	}
	for _, change := range plan.Breaking {
		s.Say("Breaking: %s", change.Text)
	}
	if err != nil {
		return err
	}
	if err := o.report(plan); err != nil {
		return err
	}
	if plan.Outcome == exports.Created && !o.dryRun {
		s.Say("To use it in another workspace: coppice bind apiexport %s", shellWord(string(path.Join(request.Name))))
	}
	return nil
}

func (o *exportOptions) report(plan *exports.Plan) error {
	var objects []runtime.Object
	for _, step := range plan.Schemas {
		objects = append(objects, step.Schema)
	}
	suffix := ""
	if o.dryRun {
		suffix = " (dry run)"
	}
	return o.out.printList(append(objects, plan.Export), func(row func(...string)) {
		for _, step := range plan.Schemas {
			row(fmt.Sprintf("apiresourceschema.apis.kcp.io/%s %s%s", step.Schema.Name, step.Outcome, suffix))
		}
		row(fmt.Sprintf("apiexport.apis.kcp.io/%s %s%s", plan.Export.Name, plan.Outcome, suffix))
	})
}
