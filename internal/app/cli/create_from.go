package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/app/snapshot"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// origin says what a new workspace is filled with, if anything.
type origin struct {
	file, workspace string
	recursive       bool
}

func (o *origin) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.file, "from-snapshot", "", "A file of coppice snapshot to restore in it")
	flags.StringVar(&o.workspace, "from", "", "A workspace to clone, written as for coppice ws")
	flags.BoolVarP(&o.recursive, "recursive", "R", false, "With --from, clone all workspaces below that too")
}

// prepare has the request fill its workspace.
func (o *origin) prepare(s session, request *workspaces.Request) error {
	switch {
	case o.file != "" && o.workspace != "":
		return usageError(s.command, "give either --from or --from-snapshot")
	case o.recursive && o.workspace == "":
		return usageError(s.command, "--recursive is for --from: a snapshot is restored with all that it has")
	case o.file == "" && o.workspace == "":
		return nil
	}
	request.Fill = func(ctx context.Context, parent logicalcluster.Path, wanted *tenancy.Workspace) error {
		file, release, err := o.open(ctx, s)
		if err != nil {
			return err
		}
		defer release()
		warnings, err := snapshot.Restore{
			Parent: parent, Workspace: wanted, NewIdentities: o.workspace != "",
			Progress: progress(s.command.ErrOrStderr(), "Restoring", "objects"),
		}.Run(ctx, s.Client, file)
		for _, warning := range warnings {
			s.Say("Warning: %s.", warning)
		}
		if err == nil && file.LeftOut > 0 && o.workspace != "" {
			s.Say("Left out %s. --recursive adds them.", countOf(file.LeftOut, "child workspace"))
		}
		return err
	}
	return nil
}

func (o *origin) open(ctx context.Context, s session) (_ *snapshot.File, release func(), _ error) {
	if o.workspace != "" {
		path, err := workspaces.Find(ctx, s.Client, o.workspace)
		if err != nil {
			return nil, nil, err
		}
		take := snapshot.Take{Path: path, Recursive: o.recursive, Progress: progress(s.command.ErrOrStderr(), "Reading", "objects")}
		return snapshot.Temporary(func(to io.Writer) error {
			_, err := take.FromServer(ctx, s.Client, to)
			return err
		})
	}
	file, err := os.Open(o.file)
	if err != nil {
		return nil, nil, err
	}
	release = func() { _ = file.Close() } // it was only read
	opened, err := snapshot.Open(file)
	if err != nil {
		release()
		return nil, nil, fmt.Errorf("%s: %w", o.file, err)
	}
	return opened, release, nil
}
