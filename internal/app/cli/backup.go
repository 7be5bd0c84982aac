package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/coppice-dev/coppice/internal/app/cli/backups"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/storage/backup"
)

func newBackupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup -o FILE",
		Short: "Save all of a running shard, as it is at one moment",
		Long: `Save all of a running shard, as it is at one moment.

It takes system:masters, and the shard's own address. With a shard's admin.kubeconfig
it uses the context shard-base. The file holds every Secret and signing key,
and the key that encrypts them, so encrypt it to a recipient or a passphrase.
With --all-shards it asks the root shard for every shard, one after the other.`,
		Example: `  coppice backup -o monday.backup --kubeconfig .coppice/admin.kubeconfig
  coppice backup -o monday.backup --recipients-file team.pub
  coppice backup --all-shards -o monday`,
		Args: arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
	}
	path := command.Flags().StringP("output", "o", "", `The file to write, or "-" for stdout`)
	all := command.Flags().Bool("all-shards", false, "Save the whole installation, with a file for each shard in the new directory -o")
	var lock backups.Lock
	lock.AddFlags(command.Flags())
	connection := client.AddFlags(command)

	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if err := lock.Load(); err != nil {
			return err
		}
		save := func(shard string, to io.Writer) (survey *server.Survey, err error) {
			err = lock.Write(to, func(to io.Writer) (err error) {
				survey, err = fetchBackup(command.Context(), connection, shard, to, command.ErrOrStderr())
				return client.Advise(err)
			})
			return survey, err
		}
		var survey *server.Survey
		fetch := func(to io.Writer) (err error) {
			survey, err = save("", to)
			return err
		}
		warnIfPlain := func(what string) {
			if !lock.Encrypts() {
				client.Say(command.ErrOrStderr(), "%s not encrypted, so keep it as you would an admin's password. "+
					"--recipient and --passphrase-file encrypt it.", what)
			}
		}
		switch stdout, _ := command.OutOrStdout().(*os.File); {
		case *path == "":
			return usageError(command, "-o is missing")
		case *all && *path == "-":
			return usageError(command, "--all-shards writes a file for each shard, so -o must name a directory")
		case *all:
			saved, err := backUpAll(command, *path, save)
			if len(saved) > 0 {
				warnIfPlain("The backup is")
			}
			if err != nil {
				return err
			}
			if len(saved) == 1 {
				return result(command, "Saved the only shard to %s.", *path)
			}
			return result(command, "Saved %d shards to %s.", len(saved), *path)
		case *path != "-":
			if err := fileutil.StreamPrivate(*path, fetch); err != nil {
				return err
			}
			warnIfPlain("The file is")
			return result(command, "Saved %s to %s.", describe(survey), *path)
		case stdout != nil && term.IsTerminal(int(stdout.Fd())):
			return usageError(command, "a backup is no text for a terminal")
		}
		return fetch(command.OutOrStdout())
	}
	return command
}

// fetchBackup reads the backup as it copies it, so that one which is not whole is an error.
func fetchBackup(ctx context.Context, connection *client.Flags, shard string, to, stderr io.Writer) (*server.Survey, error) {
	stream, err := backups.OpenShard(ctx, connection, shard)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }() // it was only read
	copied := &copier{from: stream, to: to}
	dump, err := backup.Read(copied)
	var survey *server.Survey
	if err == nil {
		survey, err = server.SurveyBackup(ctx, backups.WithProgress(dump, "Saving", stderr))
	}
	if copied.failure != nil {
		return nil, copied.failure
	} else if err != nil {
		return nil, fmt.Errorf("what the server sent is of no use: %w", err)
	}
	return survey, nil
}

// copier is io.TeeReader that remembers a failure to write, which is no fault of the server.
type copier struct {
	from    io.Reader
	to      io.Writer
	failure error
}

func (c *copier) Read(into []byte) (int, error) {
	n, err := c.from.Read(into)
	if c.failure == nil {
		_, c.failure = c.to.Write(into[:n])
	}
	return n, cmp.Or(c.failure, err)
}

func describe(survey *server.Survey) string {
	if survey.Shard == "" {
		return fmt.Sprintf("%d keys of the root shard", survey.Keys)
	}
	return fmt.Sprintf("%d keys of the shard %q", survey.Keys, survey.Shard)
}
