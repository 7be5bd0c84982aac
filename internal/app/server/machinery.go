package server

import (
	"context"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/kube/crd"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/policy/authz"
	"github.com/coppice-dev/coppice/internal/policy/limits"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/policy/remote"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/router"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// machinery is what the kinds stand on.
type machinery struct {
	peers      *rpc.Peers
	placement  *placement.Registry
	replicator *replication.Replicator
	// objects reads other shards too.
	objects  *object.Store
	clusters *directory.Directory
	router   *router.Router

	compiler   *customresource.Compiler
	crds       *crd.Source
	bindings   *apiexport.Source
	catalog    *catalog.Catalog
	migrations *migration.Migrator
	registry   *kinds.Registry

	rbac   *rbac.Policy
	access *remote.Access
	// authorizer is access, and what a request's virtual workspace grants.
	authorizer authorizer.Authorizer
	// granted asks what the roles of a workspace allow the real caller.
	granted   func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
	admission *admissionchain.Chain
	limits    *limits.Enforcer
}

func (s *Server) buildMachinery(ctx context.Context, o *Options, a *assembly) (err error) {
	// The member list arrives as a replica, which is itself fetched through the peers.
	refresh := func(ctx context.Context) error { return a.replicator.RefreshMemberList(ctx) }
	a.peers = s.closeWithServer(rpc.New(a.memberFiles.identity, refresh))
	a.placement = placement.NewRegistry(a.peers, a.local.DB, a.stopping)
	a.replicator = replication.New(a.peers, a.placement, a.local, a.jobs, a.stopping)
	a.objects = &object.Store{DB: a.replicator.DB(), Transformer: a.keys.Transformer}
	for _, track := range []func(context.Context) (func(), error){a.replicator.TrackMemberList, a.placement.Track} {
		stop, err := track(ctx)
		if stop != nil {
			s.onClose(func() error {
				stop()
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	a.clusters = directory.NewDirectory(a.objects, a.peers, a.placement)
	a.router = router.NewRouter(a.peers, a.placement, a.clusters.Locator, a.stopping)
	a.admission = admissionchain.New(a.clusters)

	if a.compiler, err = customresource.NewCompiler(a.objects, a.admission.ServerOwns, webhookClients(o)); err != nil {
		return err
	}
	builtIns := catalog.NewBuiltIns()
	a.registry = kinds.NewRegistry(builtIns, builtin.NewRegistry(a.admission.ServerOwns), a.compiler)
	a.crds, a.bindings = crd.NewSource(a.objects, a.compiler), apiexport.NewSource(a.clusters, builtIns, a.compiler, a.placement)
	a.catalog = catalog.New(builtIns, a.crds, a.bindings, a.clusters, a.jobs)
	a.migrations = migration.New(a.objects, a.catalog, a.jobs)

	a.rbac = rbac.New(a.objects, a.bindings.RolesIn)
	a.access = remote.NewAccess(authz.New(a.authorization, a.clusters, a.catalog, a.rbac), a.peers, a.placement)
	a.authorizer, a.granted = apiserver.WithVirtualWorkspaces(a.access), apiserver.OfRealCaller(a.access.Granted)
	a.limits, err = limits.New(limits.Config{
		Limits: o.Limits.workspace, CompactEvery: o.Store.CompactEvery,
		Clusters: a.clusters, Catalog: a.catalog, Peers: a.peers, Placement: a.placement, Definitions: a.bindings.Definitions,
	})
	return err
}

func (s *Server) closeWithServer(peers *rpc.Peers) *rpc.Peers {
	s.onClose(func() error {
		peers.Close()
		return nil
	})
	return peers
}
