package cli

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
)

func newRotateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rotate-members-ca",
		Short: "Replace the authority by which shards and proxies know each other, while they serve",
		Long: `Replace the authority by which shards and proxies know each other, while they serve.
Each member gets a new certificate, and only then is the old authority dropped.
If one does not follow, both stay trusted, and the command can be run again.
Clients trust another authority, and notice nothing.`,
		Example: "  coppice rotate-members-ca",
		Args:    arguments(0, 0),
	}
	timeout := command.Flags().Duration("timeout", 2*time.Minute, "How long to wait for the members")
	force := command.Flags().Bool("force", false, "Drop the old authority after that time, even if a member has not followed")
	connect(command, func(ctx context.Context, s session, _ []string) error {
		step := func(request *rest.Request) error {
			rotated, err := client.Receive[membership.Rotated](ctx, request)
			if err != nil {
				return err
			}
			var waited bool
			err = s.Await(ctx, "the members to renew their join files", *timeout, func() (behind string, err error) {
				behind, err = membersBehind(ctx, s.Client, rotated.Trust)
				waited = err == nil
				return behind, err
			})
			if err != nil && waited && *force && ctx.Err() == nil {
				s.Say("Warning: %v", err)
				return nil
			}
			return err
		}
		if err := step(s.Request(http.MethodPost, rootPath, membership.RotationPath)); err != nil {
			return err
		}
		// Only one replica of each member reports. The others follow the same list, and have had the same time but for this.
		select {
		case <-time.After(3 * time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := step(s.Request(http.MethodPost, rootPath, membership.RotationPath).Param("finish", "true")); err != nil {
			return err
		}
		return result(command, "The members' authority is new. Take a backup of the root shard: an earlier one has the old authority.")
	})
	return command
}

// membersBehind names those that do not report the trust, or nothing.
func membersBehind(ctx context.Context, c *client.Client, trust string) (string, error) {
	status, err := client.Report[report.Status](ctx, c, rootPath, report.StatusName)
	if err != nil {
		return "", err
	}
	var behind []string
	note := func(role joinfile.Role, name string, certificates []pki.Expiry) {
		if !slices.ContainsFunc(certificates, func(one pki.Expiry) bool { return one.Trust == trust }) {
			behind = append(behind, joinfile.ID{Role: role, Name: name}.String())
		}
	}
	for _, shard := range status.Shards {
		note(joinfile.Shard, shard.Name, shard.Certificates)
	}
	for _, proxy := range status.Proxies {
		note(joinfile.Proxy, proxy.Name, proxy.Certificates)
	}
	return strings.Join(behind, ", "), nil
}
