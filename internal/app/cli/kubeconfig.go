package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd/api/latest"

	"github.com/coppice-dev/coppice/internal/app/cli/access"
	"github.com/coppice-dev/coppice/internal/app/cli/kubeconfig"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
)

func newKubeconfigCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "kubeconfig PATH --cluster-role ROLE",
		Short: "Print a kubeconfig that opens one workspace, with one role, for a while",
		Long: `Print a kubeconfig that opens one workspace, with one role, for a while.

It holds the token of a new service account, and nothing of your own credentials.
With -n the role holds in that namespace alone. To revoke the kubeconfig, delete
the role binding that is named on stderr. To renew it, run the command again with
the same --name.`,
		Example: `  # For a colleague to look around
  coppice kubeconfig :root:shop --cluster-role view --expires 8h > shop.kubeconfig

  # For CI, in one namespace
  coppice kubeconfig shop --cluster-role edit -n staging --name ci --expires 1d`,
		Args: arguments(1, 1),
	}
	var request access.Request
	out, flags := addOutput(command, "yaml"), command.Flags()
	flags.StringVar(&request.ClusterRole, "cluster-role", "", "The role to grant, such as view, edit or cluster-admin")
	flags.DurationVar(&request.Life, "expires", time.Hour,
		"How long it lasts; at least 10m, and at most what the server allows (by default 24h)")
	flags.StringVar(&request.Name, "name", "", "The name of the account and of its binding (default: a random one)")

	c := connect(command, func(ctx context.Context, s session, args []string) error {
		if request.ClusterRole == "" {
			return usageError(command, "--cluster-role is missing")
		}
		if out.printer == nil || out.format() == "name" {
			return errors.New("that format would lose the token: use -o yaml or -o json")
		}
		request.Namespace = *s.Flags.Namespace
		return issueKubeconfig(ctx, s, out, args[0], request)
	})
	command.ValidArgsFunction = firstArgument(c.completePaths())
	completeFlag(command, "cluster-role", c.completion(func(ctx context.Context, s session, args []string, typed string) ([]string, error) {
		s.target = append(args, ".")[0]
		return inWorkspace(access.Roles)(ctx, s, args, typed)
	}))
	return command
}

func issueKubeconfig(ctx context.Context, s session, out *output, target string, request access.Request) error {
	path, err := workspaces.Find(ctx, s.Client, target)
	if err != nil {
		return err
	}
	grant, err := request.Issue(ctx, s.Client, path)
	if err != nil {
		return err
	}
	if grant.Renewed {
		s.Say("Renewed %s. Its earlier tokens hold until they expire.", grant.Name)
	}
	revoke := strings.ToLower(grant.BindingKind) + " " + grant.Name
	if request.Namespace != "" {
		revoke += " -n " + request.Namespace
	}
	s.Say("It expires at %s. To revoke it: coppice exec %s -- kubectl delete %s",
		grant.Expires.UTC().Format(time.RFC3339), shellWord(":"+string(path)), revoke)

	config, err := kubeconfig.ForOther(s.Client, path, grant.Name, grant.Token, request.Namespace)
	if err != nil {
		return err
	}
	versioned, err := latest.Scheme.ConvertToVersion(config, latest.ExternalVersion)
	if err != nil {
		return err
	}
	return out.print(versioned, "")
}
