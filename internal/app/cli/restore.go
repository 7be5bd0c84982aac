package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/backups"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func newRestoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Rebuild a shard from a backup, in an empty directory or etcd",
		Long: `Rebuild a shard from a backup, in an empty directory or etcd.

It reads the whole file before it writes anything. The restored shard has the
same identities and keys, so kubeconfigs, tokens and join files stay good, even
those that were revoked after the backup. It says what it has brought back.`,
		Example: `  coppice restore monday.backup --root-directory /var/lib/coppice
  coppice restore monday.backup --etcd-servers http://127.0.0.1:2379`,
		Args: arguments(1, 1),
	}
	var place server.Place
	place.AddFlags(command.Flags())
	var unlock backups.Unlock
	unlock.AddFlags(command.Flags())
	replace := command.Flags().Bool("replace-signing-keys", false,
		"Make new authorities and keys, so that no token, kubeconfig or join file from before works")

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, stderr := command.Context(), command.ErrOrStderr()
		if info, err := os.Stat(args[0]); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a plain file, which a restore needs to read twice", args[0])
		}
		if err := cmp.Or(unlock.Load(), place.RequireEmpty()); err != nil {
			return err
		}
		go memory.Govern(ctx)
		var survey *server.Survey
		err := readBackupFile(args[0], &unlock, func(dump kv.Dump) (err error) {
			survey, err = server.SurveyBackup(ctx, backups.WithProgress(dump, "Verifying", stderr))
			return err
		})
		if err == nil {
			err = readBackupFile(args[0], &unlock, func(dump kv.Dump) error {
				return place.Restore(ctx, backups.WithProgress(dump, "Restoring", stderr), survey, *replace)
			})
		}
		if err != nil {
			return client.Advise(err)
		}
		words := place.StartFlags()
		if survey.Shard != "" {
			words = append(words, "--join", survey.Shard+".join")
		}
		for i, word := range words {
			words[i] = shellWord(word)
		}
		return result(command, "Restored %s.\n\n%s\nTo start it, add the other flags that it had to:\n\n  coppice start %s\n%s",
			describe(survey), describeAccess(survey, *replace), strings.Join(words, " "), describeMembers(survey))
	}
	return command
}

// describeMembers says how the other shards get back in, since no backup holds their join files.
func describeMembers(s *server.Survey) string {
	if len(s.Members) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("\nIf the other shards have lost their join files, run these with its --root-directory once it has started:\n\n")
	for _, name := range slices.Sorted(maps.Keys(s.Members)) {
		fmt.Fprintf(&text, "  coppice invite shard %s --url %s -o %s\n", shellWord(name), shellWord(s.Members[name]),
			shellWord(name+".join"))
	}
	return text.String()
}

// describeAccess says who can get in again, since a restore also undoes whatever was revoked after the backup.
func describeAccess(s *server.Survey, replaced bool) string {
	var text strings.Builder
	say := func(when bool, format string, args ...any) {
		if when {
			text.WriteString(fmt.Sprintf(format, args...) + "\n")
		}
	}
	taken := "when the backup was taken"
	if !s.Taken.IsZero() {
		taken = "at " + s.Taken.Format(time.RFC3339)
	}
	say(true, "Access is as it was %s, so revoke again what has been revoked since. These are back:", taken)
	say(true, "  - %d RoleBindings, %d ClusterRoleBindings, and %d APIBindings with the claims that they accept",
		s.RoleBindings, s.ClusterRoleBindings, s.APIBindings)
	say(true, "  - %d service accounts and %d Secrets", s.ServiceAccounts, s.Secrets)
	say(s.Shard == "", "  - the list of revoked members, with %d entries", s.Revocations)
	say(replaced, "These have been replaced:")
	if s.SigningKey {
		say(true, "  - the key that signs the tokens of service accounts")
	}
	say(s.Authorities, "  - the authorities behind the serving certificate and all join files")
	say(true, "  - %d tokens of admin kubeconfigs", s.AdminTokens)
	say(!replaced, "To end the credentials that this shard has issued, restore with --replace-signing-keys.")
	say(replaced && s.Authorities, "Invite each shard and proxy again, and give clients the new ca.crt.")
	say(replaced, "Token Secrets get new tokens. Keys and tokens in files that flags name are not replaced.")

	say(s.KeyFile != "", "\nThe keys of its Secrets are in %s. Each replica needs that file.", s.KeyFile)
	say(s.KeyFile == "" && s.HasKeyring(), "\nEach replica needs the key file that the backup was taken with. "+
		"A restore writes it to --root-directory or --encryption-key-file.")
	say(s.NeedsKeyFile, "\nThe backup holds no key for its Secrets. The server needs the --encryption-key-file that it had then.")
	say(len(s.ProvidedKeys) > 0, "\nIts Secrets need the --encryption-provider-config with the keys %q, which no backup holds.",
		s.ProvidedKeys)
	return text.String()
}
