package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/backups"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/app/snapshot"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type snapshotOptions struct {
	file, backup string
	recursive    bool
	manifests    snapshot.Manifests
	unlock       backups.Unlock
	keys         server.Place
	connection   *client.Flags
}

func newSnapshotCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "snapshot [TARGET] -o FILE",
		Short: "Save a workspace as it is at one moment",
		Long: `Save a workspace as it is at one moment, while it serves.
Its own admin can do so. The file holds its Secrets, and is not encrypted.
coppice create workspace --from-snapshot restores it, here or elsewhere.`,
		Example: `  coppice snapshot :root:shop -o shop.snapshot --recursive
  # Write manifests for people and git
  coppice snapshot --yaml manifests
  # Take one workspace out of a shard's backup, with no server
  coppice snapshot root:shop --from-backup monday.backup -o shop.snapshot`,
		Args: arguments(0, 1),
	}
	o, flags := &snapshotOptions{}, command.Flags()
	flags.StringVarP(&o.file, "output", "o", "", "The file to write")
	flags.BoolVarP(&o.recursive, "recursive", "R", false, "Add all workspaces below it")
	flags.StringVar(&o.manifests.Directory, "yaml", "", "A directory in which to write plain manifests, which are not for restoring")
	flags.BoolVar(&o.manifests.WithSecrets, "with-secrets", false, "Write Secrets among the manifests too")
	flags.StringVar(&o.backup, "from-backup", "", "A shard's backup to read, in place of a server")
	o.unlock.AddFlags(flags)
	o.keys.AddKeyFlags(flags)
	c := &connection{flags: client.AddFlags(command), target: "."}
	o.connection, command.ValidArgsFunction = c.flags, c.completePaths()
	command.RunE = func(command *cobra.Command, args []string) error {
		switch {
		case (o.file == "") == (o.manifests.Directory == ""):
			return usageError(command, "give either -o or --yaml")
		case o.file == "-":
			return usageError(command, "-o must name a file")
		case o.manifests.WithSecrets && o.file != "":
			return usageError(command, "--with-secrets is for --yaml: a file always has them")
		case o.backup != "" && len(args) == 0:
			return usageError(command, "--from-backup needs the workspace's full path, or its id")
		}
		return client.Advise(o.run(command, append(args, ".")[0]))
	}
	return command
}

func (o *snapshotOptions) run(command *cobra.Command, target string) error {
	var index *snapshot.Index
	take := func(to io.Writer) (err error) {
		index, err = o.take(command, target, to)
		return err
	}
	tell := func(count, where string) error {
		if index.LeftOut > 0 {
			client.Say(command.ErrOrStderr(), "Left out %s. %s", countOf(index.LeftOut, "child workspace"), o.whyLeftOut())
		}
		what := index.Workspaces[0].Path
		if below := len(index.Workspaces) - 1; below > 0 {
			what += " and " + countOf(below, "workspace") + " below it"
		}
		return result(command, "Saved %s of %s to %s.", count, what, where)
	}
	if o.file != "" {
		if err := fileutil.StreamPrivate(o.file, take); err != nil {
			return err
		}
		return tell(countOf(index.Objects(), "object"), o.file)
	}
	if err := o.manifests.Check(); err != nil {
		return err
	}
	file, release, err := snapshot.Temporary(take)
	if err != nil {
		return err
	}
	defer release()
	written, secrets, err := o.manifests.Write(command.Context(), file)
	if err != nil {
		return err
	} else if secrets > 0 {
		client.Say(command.ErrOrStderr(), "Left out %s. --with-secrets writes them too.", countOf(secrets, "Secret"))
	}
	return tell(countOf(written, "manifest"), o.manifests.Directory)
}

func (o *snapshotOptions) whyLeftOut() string {
	if o.recursive {
		return "The backup lacks those on other shards."
	}
	return "--recursive adds them."
}

func (o *snapshotOptions) take(command *cobra.Command, target string, to io.Writer) (_ *snapshot.Index, err error) {
	ctx := command.Context()
	take := snapshot.Take{Recursive: o.recursive, Progress: progress(command.ErrOrStderr(), "Saving", "objects")}
	if o.backup == "" {
		c, err := o.connection.Connect()
		if err == nil {
			take.Path, err = workspaces.Find(ctx, c, target)
		}
		if err != nil {
			return nil, err
		}
		return take.FromServer(ctx, c, to)
	}
	if take.Path, err = logicalcluster.ParsePath(strings.TrimPrefix(target, ":")); err != nil {
		return nil, err
	}
	if err := o.unlock.Load(); err != nil {
		return nil, err
	}
	return take.FromBackup(ctx, func(read func(kv.Dump, *object.Store) error) error {
		return readBackupFile(o.backup, &o.unlock, func(dump kv.Dump) error {
			return o.keys.WithKeys(ctx, dump, func(keys *encryption.Keys) error {
				return read(backups.WithProgress(dump, "Reading", command.ErrOrStderr()), &object.Store{Transformer: keys.Transformer})
			})
		})
	}, to)
}
