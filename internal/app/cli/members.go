package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/server"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

var memberRoles = cobra.FixedCompletions([]string{string(joinfile.Shard), string(joinfile.Proxy)}, cobra.ShellCompDirectiveNoFileComp)

// memberOf reads the arguments "shard NAME" and "proxy NAME".
func memberOf(command *cobra.Command, args []string) (joinfile.ID, error) {
	id := joinfile.ID{Role: joinfile.Role(args[0]), Name: args[1]}
	if err := id.Check(); err != nil {
		return id, usageError(command, "%v", err)
	}
	if id == joinfile.Root {
		return id, errors.New("the root shard has founded the installation, and can be neither invited nor revoked")
	}
	return id, nil
}

func newInviteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "invite shard|proxy NAME --url URL",
		Short: "Make the join file of a further shard, or of a front proxy",
		Long: `Make the join file of a further shard, or of a front proxy.

It reads the root shard's directory, whether or not that server runs. A running member
renews its file by itself, and takes up one that you replace without a restart.`,
		Example: `  coppice invite shard alpha --url https://alpha.example:6443 -o alpha.join
  coppice invite proxy front --url https://coppice.example -o front.join`,
		Args: arguments(2, 2), ValidArgsFunction: memberRoles,
	}
	var invitation joinfile.Invitation
	flags := command.Flags()
	flags.StringVar(&invitation.URL, "url", "", "The address at which users and other members reach the new one")
	flags.StringVar(&invitation.RootURL, "root-url", "",
		"The address at which it reaches the root shard (default: that server's --shard-base-url)")
	flags.StringSliceVar(&invitation.Hosts, "host", nil, "A further name or address for its serving certificate")
	flags.DurationVar(&invitation.Lifetime, "expires", joinfile.DefaultLifetime, "How long the file lasts without being renewed")
	renew := flags.Bool("renew", true, "Let the member renew the file")
	directory := flags.String("root-directory", server.DefaultRootDirectory, "The root shard's directory")
	path := flags.StringP("output", "o", "", `The file to write, or "-" for stdout (default NAME.join)`)

	command.RunE = func(command *cobra.Command, args []string) (err error) {
		switch invitation.ID, err = memberOf(command, args); {
		case err != nil:
			return err
		case invitation.URL == "":
			return usageError(command, "--url is missing")
		case invitation.Lifetime <= 0:
			return errors.New("--expires must be positive")
		}
		invitation.Final = !*renew
		return invite(command, *directory, cmp.Or(*path, invitation.Name+".join"), invitation)
	}
	return command
}

func invite(command *cobra.Command, directory, path string, invitation joinfile.Invitation) error {
	authorities, rootURL, err := joinfile.Load(directory)
	if err != nil {
		return fmt.Errorf("--root-directory: %w", err)
	}
	invitation.RootURL = cmp.Or(invitation.RootURL, rootURL)
	invitation.Hosts = append(invitation.Hosts, "localhost", "127.0.0.1", "::1") // for a shard's own admin.kubeconfig
	file, err := authorities.Invite(invitation)
	if err != nil {
		return err
	}
	text, err := file.Marshal()
	if err != nil {
		return err
	}
	if client.IsLoopback(file.RootURL) && !client.IsLoopback(file.URL) {
		client.Say(command.ErrOrStderr(), "Warning: the root shard's address, %s, works only on its own machine. "+
			"Start it with --bind-address and --shard-base-url, or give --root-url.", file.RootURL)
	}
	if path == "-" {
		_, err := command.OutOrStdout().Write(text)
		return err
	}
	if err := fileutil.WritePrivate(path, text); err != nil {
		return err
	}
	client.Say(command.ErrOrStderr(), "Wrote %s, which holds the %s's private keys. To use it:\n\n  coppice %s --join %s\n",
		path, file.Role, file.Role.Command(), shellWord(path))
	return nil
}

func newRevokeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "revoke shard|proxy NAME",
		Short: "Make all join files that a member has been given so far useless",
		Long: `Make all join files that a member has been given so far useless.

A shard keeps its workspaces. Invite it again to let it back in with new keys.`,
		Example: `  coppice revoke shard alpha --kubeconfig .coppice/admin.kubeconfig`,
		Args:    arguments(2, 2),
	}
	connect(command, func(ctx context.Context, s session, args []string) error {
		id, err := memberOf(command, args)
		if err == nil {
			err = revoke(ctx, s.Client, id)
		}
		if err == nil {
			err = warnOfSlip(ctx, s.Client, id)
		}
		if err != nil {
			return err
		}
		return result(command, "The join files of the %s are revoked.", id)
	})
	command.ValidArgsFunction = memberRoles
	return command
}

func revoke(ctx context.Context, c *client.Client, id joinfile.ID) error {
	lists := client.Resource[corev1.ConfigMap](corev1.SchemeGroupVersion.WithResource("configmaps")).In(c,
		logicalcluster.Path(logicalcluster.Root)).Namespace(joinfile.RevocationsNamespace)
	list := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: joinfile.RevocationsName}, Data: id.Revoke(time.Now())}
	if _, err := lists.Create(ctx, list); !apierrors.IsAlreadyExists(err) {
		return err
	}
	patch, err := json.Marshal(list)
	if err != nil {
		return err
	}
	return lists.Request(http.MethodPatch).Name(list.Name).SetHeader("Content-Type",
		string(types.MergePatchType)).Body(patch).Do(ctx).Error()
}

// warnOfSlip only warns, since a member that has never joined, or has been retired, can be revoked too. Proxies do not register.
func warnOfSlip(ctx context.Context, c *client.Client, id joinfile.ID) error {
	shards, err := client.Resource[core.Shard](core.SchemeGroupVersion.WithResource("shards")).In(c,
		logicalcluster.Path(logicalcluster.Root)).Names(ctx)
	switch isShard := slices.Contains(shards, id.Name); {
	case err != nil:
		return fmt.Errorf("the revocation is stored, but the name cannot be checked: %w", err)
	case id.Role == joinfile.Shard && !isShard:
		c.Say("Warning: there is no Shard %q. The Shards are %s.", id.Name, strings.Join(shards, ", "))
	case id.Role == joinfile.Proxy && isShard:
		c.Say("Warning: %q is also the name of a Shard, whose join files still count.", id.Name)
	}
	return nil
}
