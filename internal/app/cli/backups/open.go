package backups

import (
	"context"
	"io"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/storage/backup"
)

// The ordinary admin of admin.kubeconfig, and that file's context for system:masters.
const ordinaryAdmin, mastersContext = "kcp-admin", "shard-base"

// Open asks the shard that the flags name for its backup.
func Open(ctx context.Context, flags *client.Flags) (io.ReadCloser, error) {
	return OpenShard(ctx, flags, "")
}

// OpenShard asks the root shard for the backup of the named one. The empty name is as Open.
func OpenShard(ctx context.Context, flags *client.Flags, shard string) (io.ReadCloser, error) {
	switched := preferMasters(flags)
	c, err := flags.Connect()
	if err != nil {
		return nil, err
	}
	if switched {
		c.Say("Using the context %s, since this takes system:masters.", mastersContext)
	}
	request := c.ServerRequest(backup.Path)
	if shard != "" {
		request.Param(backup.ShardParameter, shard).MaxRetries(0)
	}
	return request.Stream(ctx)
}

// preferMasters changes from the ordinary admin of a shard's admin.kubeconfig to the same
// shard's master in it, unless a flag has said who to be or where to go.
func preferMasters(flags *client.Flags) (switched bool) {
	for _, given := range []*string{
		flags.Context, flags.AuthInfoName, flags.ClusterName, flags.BearerToken, flags.CertFile, flags.Impersonate,
	} {
		if *given != "" {
			return false
		}
	}
	config, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	if err != nil {
		return false // connecting reports it
	}
	current, masters := config.Contexts[config.CurrentContext], config.Contexts[mastersContext]
	if current == nil || masters == nil || current.AuthInfo != ordinaryAdmin {
		return false
	}
	from, to := config.Clusters[current.Cluster], config.Clusters[masters.Cluster]
	if from == nil || to == nil || client.BaseOf(from.Server) != client.BaseOf(to.Server) {
		return false
	}
	*flags.Context = mastersContext
	return true
}
