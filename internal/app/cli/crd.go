package cli

import (
	"context"

	"github.com/spf13/cobra"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/exports"
	"github.com/coppice-dev/coppice/internal/app/cli/manifest"
)

// crdInput is -f.
type crdInput struct {
	command   *cobra.Command
	names     []string
	recursive bool
}

func addCRDInput(command *cobra.Command) *crdInput {
	input := &crdInput{command: command}
	command.Flags().StringArrayVarP(&input.names, "filename", "f", nil, "A file or a directory with CRDs, or - for stdin; can be repeated")
	command.Flags().BoolVarP(&input.recursive, "recursive", "R", false, "Also read the directories inside a directory")
	return input
}

func (in *crdInput) schemas(ctx context.Context) ([]*apisv1alpha1.APIResourceSchema, error) {
	if len(in.names) == 0 {
		return nil, usageError(in.command, "-f is missing")
	}
	note := func(format string, args ...any) { client.Say(in.command.ErrOrStderr(), format, args...) }
	var objects []*manifest.Object
	done := make(chan error, 1)
	go func() { // a read from a terminal cannot be interrupted, only left behind
		var err error
		objects, err = manifest.Reader{Stdin: in.command.InOrStdin(), Recursive: in.recursive, Note: note}.Read(in.names...)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		if err != nil {
			return nil, err
		}
	}
	return exports.Schemas(ctx, objects, note)
}

func newCRDCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "snapshot -f FILE|DIR|- [--prefix PREFIX]",
		Short: "Print CRDs as APIResourceSchemas, without a server",
		Example: `  # Make schemas to keep in git
  coppice crd snapshot -f config/crd --prefix v2 > schemas.yaml

  # Take a CRD from a cluster
  kubectl get crd gadgets.example.io -o yaml | coppice crd snapshot -f -`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	input, out := addCRDInput(command), addOutput(command, "yaml")
	prefix := command.Flags().String("prefix", "",
		"What the schemas' names start with (default: a hash of the content, as for coppice export)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		schemas, err := input.schemas(command.Context())
		if err != nil {
			return client.Advise(err)
		}
		for _, schema := range schemas {
			if *prefix != "" {
				if err := exports.Rename(schema, *prefix); err != nil {
					return err
				}
			}
			if err := out.print(schema, "%s", schema.Name); err != nil {
				return err
			}
		}
		return nil
	}
	return parentOf(&cobra.Command{
		Use: "crd", Short: "Work with CRD files", Example: "  coppice crd snapshot -f gadgets.yaml --prefix v1",
	}, command)
}
