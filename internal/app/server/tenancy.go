package server

import (
	"context"
	"errors"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	corev1alpha1 "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/cachedresource"
	"github.com/coppice-dev/coppice/internal/kinds/shardregistry"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/authconfig"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/crossshard"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/home"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/initialcontent"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/lifecycle"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/manifests"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/mount"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/root"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/virtual"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/kinds/topology"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// kcpKinds are the parts of the kinds below kcp.io that the write pipeline, the bootstrap or the handler refer to.
type kcpKinds struct {
	exports    *apiexport.Kinds
	topology   *topology.Controller
	cached     *cachedresource.Kinds
	scheduler  *workloads.Scheduler
	types      *workspacetype.Types
	shards     *scheduling.Shards
	manifests  *manifests.Manifests
	content    *initialcontent.Populator
	links      *crossshard.Links
	tenants    *lifecycle.Tenants
	urls       *lifecycle.URLs
	protection *lifecycle.Protection
	workspaces object.Resource
	root       *root.Workspace
	homes      *home.Homes
	mounts     *mount.Mounts
	// authentication has the issuers that types name.
	authentication *authconfig.Configurations
	// registrar is nil on all shards but the root.
	registrar *shardregistry.Registrar
}

// installKCPKinds serves the kinds of the groups below kcp.io. Each part is made after those that it uses.
func (a *assembly) installKCPKinds(ctx context.Context, o *Options) error {
	// Workspaces, their types and Shards are bound from the root's exports, so where they are stored depends on those identities.
	identities, err := a.rootIdentities(ctx, o)
	if err != nil {
		return err
	}
	a.types = workspacetype.NewTypes(a.clusters, identities[apiexport.TenancyExport])
	a.shards = scheduling.Install(scheduling.Deps{
		Registry: a.registry, Objects: a.objects, Peers: a.peers, Placement: a.placement,
		Addresses: o.shardSpec(), Identity: identities[apiexport.ShardsExport],
	})
	if a.peers.IsRoot() {
		a.registrar = shardregistry.NewRegistrar(shardregistry.Deps{
			Objects: a.objects, Peers: a.peers, Clusters: a.clusters,
		}, a.core, a.shards, identities)
	}
	a.installContent()
	if err := a.installAuthentication(o); err != nil {
		return err
	}
	if err := a.installExports(identities); err != nil {
		return err
	}
	a.scheduler, err = workloads.Install(workloads.Deps{
		Registry: a.registry, Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Copies: a.replicator,
		Clusters: a.clusters, Catalog: a.catalog, Namespaces: a.core.Namespaces, Exports: a.exports, Shards: a.shards,
		Granted: a.granted, HeartbeatThreshold: o.Kinds.HeartbeatThreshold,
	})
	if err != nil {
		return err
	}
	a.root = root.New(root.Deps{
		DB: a.objects.DB, Copies: a.replicator, Clusters: a.clusters, Core: a.core, Types: a.types, Shards: a.shards, APIs: a.exports,
		Addresses: o.shardSpec(), Labels: o.ShardLabels, Identities: identities,
	})
	return a.installWorkspaces(o, identities[apiexport.TenancyExport])
}

// installContent sets up what types give their workspaces.
func (a *assembly) installContent() {
	a.manifests = manifests.New(manifests.Deps{
		Objects: a.objects, Jobs: a.jobs, Copies: a.replicator, Clusters: a.clusters, Core: a.core, Types: a.types, Kinds: a.registry.Go,
		Granted: a.granted, CheckWrite: a.limits.CheckWrite,
	})
	a.content = initialcontent.New(initialcontent.Deps{
		Jobs: a.jobs, Peers: a.peers, Clusters: a.clusters, Namespaces: a.core.Namespaces, Types: a.types, APIs: a.bindings,
		Manifests: a.manifests, GrantAdmin: a.roles.GrantAdmin,
	})
}

func (a *assembly) installExports(identities map[string]string) (err error) {
	a.exports, err = apiexport.Install(apiexport.Deps{
		Registry: a.registry, Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Copies: a.replicator,
		Clusters: a.clusters, Catalog: a.catalog, Migrations: a.migrations, RootIdentities: identities,
		Granted: a.granted, CheckBytes: a.limits.CheckBytes,
		// Cached resources stand on exports and on topology, and both call back.
		OnExportChange: func(tx *kv.Tx, id logicalcluster.ID) error {
			return errors.Join(a.content.RequestMaintenance(tx, id), a.cached.OnExportChange(tx, id))
		},
		FindCached: func(r *kv.Reader, id logicalcluster.ID, export string, listed apis.ResourceSchema) (*apiexport.Cached, string, error) {
			return a.cached.Find(r, id, export, listed)
		},
	}, a.bindings, a.core)
	if err != nil {
		return err
	}
	a.topology, err = topology.Install(topology.Deps{
		Registry: a.registry, Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Copies: a.replicator,
		Clusters: a.clusters, Others: cachedresource.SliceResource,
		RefreshOthers: func(job *jobs.Job, id logicalcluster.ID) error { return a.cached.RefreshSlices(job, id) },
	}, a.exports, a.shards, identities[apiexport.TopologyExport])
	if err != nil {
		return err
	}
	a.cached, err = cachedresource.Install(cachedresource.Deps{
		Registry: a.registry, Objects: a.objects, Jobs: a.jobs, Placement: a.placement, Copies: a.replicator, Clusters: a.clusters,
		Catalog: a.catalog, Exports: a.exports, Topology: a.topology, Allows: a.access.Allows,
	})
	return err
}

func (a *assembly) installWorkspaces(o *Options, identity string) (err error) {
	workspaces := workspace.NewStore(a.objects, identity)
	workspacetype.Install(workspacetype.Deps{
		Registry: a.registry, Types: a.types, Shards: a.shards, MayBind: a.exports.MayBind, ValidateManifests: a.manifests.Validate,
	})
	creator := &lifecycle.Creator{
		Peers: a.peers, Copies: a.replicator, Clusters: a.clusters, Workspaces: workspaces, Types: a.types, Content: a.content,
		Shards: a.shards,
	}
	a.homes = &home.Homes{
		Peers: a.peers, Placement: a.placement, Shards: a.shards, Clusters: a.clusters, Types: a.types, Creator: creator,
		Granted: a.granted,
	}
	a.homes.Serve()
	a.links = crossshard.Install(crossshard.Deps{
		DB: a.objects.DB, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Clusters: a.clusters, Workspaces: workspaces,
		Create: creator.CreateFor, AfterRestore: a.topology.ReportAgain,
		// Retention stands on the links, and both they and the creator call back.
		Retain: func(tx *kv.Tx, lc *corev1alpha1.LogicalCluster, ws *tenancy.Workspace) error {
			return a.retention.Begin(tx, lc, ws)
		},
	})
	a.installTransfers(o, workspaces)
	creator.Undelete, creator.Hide = a.retention.Undelete, a.snapshots.Hide
	a.tenants = lifecycle.NewTenants(lifecycle.TenantDeps{
		DB: a.objects.DB, Jobs: a.jobs, Placement: a.placement, Clusters: a.clusters, Workspaces: workspaces, Links: a.links,
	})
	a.workspaces, a.protection = workspaces.Resource, lifecycle.NewProtection(a.jobs, a.clusters)
	a.urls = lifecycle.NewURLs(lifecycle.URLDeps{
		Jobs: a.jobs, Placement: a.placement, Clusters: a.clusters, Workspaces: workspaces, Types: a.types, Shards: a.shards,
		Self: a.peers.Self.Name,
	})
	a.mounts, err = mount.Install(mount.Deps{
		Registry: a.registry, Objects: a.objects, Jobs: a.jobs, Clusters: a.clusters, Catalog: a.catalog, Workspaces: workspaces,
		Secrets: a.core.Secrets, Shards: a.shards, Egress: webhookClients(o), Granted: a.granted,
	})
	if err != nil {
		return err
	}
	return lifecycle.Install(lifecycle.Deps{
		Registry: a.registry, Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Clusters: a.clusters,
		Catalog: a.catalog, Workspaces: workspaces, Types: a.types, Shards: a.shards, Links: a.links, Content: a.content,
		Creator: creator, Tenants: a.tenants, Mounts: a.mounts, Transfers: a.transfers, Retention: a.retention, Granted: a.granted,
	})
}

// tenancyServices returns the virtual workspaces of initializers and terminators.
func (a *assembly) tenancyServices() map[string]apiserver.VirtualService {
	return virtual.Services(virtual.Deps{
		DB: a.objects.DB, Clusters: a.clusters, Catalog: a.catalog, Types: a.types,
		Granted: a.granted, WithinMaximalPolicy: a.access.WithinMaximalPolicy,
	})
}
