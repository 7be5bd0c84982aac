package server

import (
	"context"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/authconfig"
	"github.com/coppice-dev/coppice/internal/policy/authn"
	"github.com/coppice-dev/coppice/internal/policy/authn/workspaceissuer"
	"github.com/coppice-dev/coppice/internal/policy/remote"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

func (a *assembly) installAuthentication(o *Options) (err error) {
	a.authentication, err = authconfig.Install(authconfig.Deps{
		Registry: a.registry, Objects: a.objects, Jobs: a.jobs, Copies: a.replicator, Clusters: a.clusters, Types: a.types,
		Clients: webhookClients(o).Tenants, OwnIssuers: a.accountConfig.Issuers,
	})
	return err
}

// workspaceTokens also answers other members. It is made before the kind, which it needs only once there are requests.
func (a *assembly) workspaceTokens() authn.WorkspaceTokens {
	tokens := remote.WorkspaceTokens{
		Peers: a.peers, Placement: a.placement, Locator: a.clusters.Locator, HomeOf: serviceaccount.HomeOf,
		Follow: func(ctx context.Context, path logicalcluster.Path) (directory.Step, error) {
			return a.clusters.Follow(a.objects.DB.Read(ctx), path)
		},
		Local: func(ctx context.Context, id logicalcluster.ID, token *workspaceissuer.Token) (user.Info, error) {
			return a.authentication.Authenticate(ctx, id, token)
		},
	}
	tokens.Serve()
	return tokens.Authenticate
}

func proxyWorkspaceTokens(peers *rpc.Peers, owners placement.Placement) authn.WorkspaceTokens {
	return remote.WorkspaceTokens{
		Peers: peers, Placement: owners, Locator: directory.NewProxyLocator(peers, owners), HomeOf: serviceaccount.HomeOf,
		Follow: func(_ context.Context, path logicalcluster.Path) (directory.Step, error) {
			start, rest := path.Split()
			return directory.Step{ID: start, Rest: rest}, nil
		},
	}.Authenticate
}
