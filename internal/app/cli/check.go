package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/backups"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/fsck"
	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// foundFaults is the exit code of a check that was made, and found some. One that could not be made gives 1.
const foundFaults = 2

func newCheckCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Look for damaged values, orphaned keys, dangling indexes and broken workspace links",
		Long: `Look for damaged values, orphaned keys, dangling indexes and broken workspace links.

It reads a backup file, a stopped server's directory or an external etcd, or else
the running shard of the kubeconfig, and changes nothing. It prints one line for
each fault, and exits with 2 if there are any.`,
		Example: `  coppice check --kubeconfig .coppice/admin.kubeconfig
  coppice check monday.backup
  coppice check --root-directory /var/lib/coppice
  coppice check --etcd-servers http://127.0.0.1:2379`,
		Args: arguments(0, 1),
	}
	var place server.Place
	place.AddFlags(command.Flags())
	command.Flags().Lookup("root-directory").DefValue = "" // without it, the running shard is asked
	place.AddProvidersFlag(command.Flags())
	var unlock backups.Unlock
	unlock.AddFlags(command.Flags())
	connection := client.AddFlags(command)
	deleteDamaged := command.Flags().Bool("delete-damaged", false,
		"delete the damaged values of a stopped server's directory or an external etcd")

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		var report *fsck.Report
		read := func(dump kv.Dump) (err error) {
			report, err = place.Check(ctx, backups.WithProgress(dump, "Checking", command.ErrOrStderr()))
			return err
		}
		err := unlock.Load()
		switch {
		case err != nil:
		case len(args) > 0 && place.Given():
			return usageError(command, "name either a file or where a server keeps its data")
		case *deleteDamaged && !place.Given():
			return usageError(command, "--delete-damaged needs --root-directory or --etcd-servers. On a running server, use kubectl delete")
		case len(args) > 0:
			err = readBackupFile(args[0], &unlock, read)
		case place.Given():
			err = place.Peek(ctx, read)
		default:
			err = readShard(ctx, connection, read)
		}
		if err == nil && *deleteDamaged {
			if err = deleteDamagedValues(command, &place, report); err == nil {
				err = place.Peek(ctx, read)
			}
		}
		if err != nil {
			return client.Advise(err)
		}
		return printReport(command, report)
	}
	return command
}

func deleteDamagedValues(command *cobra.Command, place *server.Place, report *fsck.Report) error {
	var keys []kv.Key
	for _, finding := range report.Findings {
		if finding.Fault == fsck.Damaged {
			keys = append(keys, finding.Key)
			client.Say(command.ErrOrStderr(), "Deleting the %s", finding)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	count, err := place.DeleteDamaged(command.Context(), keys)
	client.Say(command.ErrOrStderr(), "Deleted %d of %d damaged values.", count, len(keys))
	return err
}

func readBackupFile(path string, unlock *backups.Unlock, read func(kv.Dump) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	var dump kv.Dump
	plain, err := unlock.Read(file)
	if err == nil {
		dump, err = backup.Read(plain)
	}
	if err == nil {
		err = read(dump)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func readShard(ctx context.Context, connection *client.Flags, read func(kv.Dump) error) error {
	stream, err := backups.Open(ctx, connection)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }() // it was only read
	dump, err := backup.Read(stream)
	if err != nil {
		return err
	}
	return read(dump)
}

func printReport(command *cobra.Command, report *fsck.Report) error {
	for _, finding := range report.Findings {
		if err := result(command, "%s", finding); err != nil {
			return err
		}
	}
	if report.Sealed > 0 {
		client.Say(command.ErrOrStderr(), "Warning: %d objects are encrypted, and only their keys were checked. "+
			"Give the server's --encryption-key-file or --encryption-provider-config to open them.", report.Sealed)
	}
	extent := fmt.Sprintf("keys: %d, workspaces: %d, open jobs: %d", report.Keys, report.Workspaces, report.Jobs)
	if len(report.Findings) > 0 {
		return exitError{foundFaults, fmt.Errorf("faults: %d, %s", len(report.Findings), extent)}
	}
	return result(command, "No faults (%s).", extent)
}
