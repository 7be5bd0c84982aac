package server

import (
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/cachedresource"
	"github.com/coppice-dev/coppice/internal/kinds/kube/roles"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/authconfig"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/crossshard"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/kinds/topology"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// replicated lists all that one shard can read of another, and what follows from a change to its replica.
func (a *assembly) replicated() replication.Config {
	type (
		users    = []func(replication.Set) kv.Prefix
		moreKeys = []func(*kv.Reader, replication.Set) ([]kv.Range, error)
		onKey    = []func(*kv.Tx, replication.Set, kv.Key)
	)
	always := func(replication.Set) bool { return true }
	inRoot := func(set replication.Set) bool { return set.Cluster == logicalcluster.Root }
	exports, types, shardObjects := a.exports.Exports.Resource, a.types.Store.Resource, a.shards.Store.Resource
	fleet := []object.Resource{workloads.TargetResource, workloads.LocationResource}
	return replication.Config{
		Kinds: map[string]replication.Kind{
			directory.SetKind: {
				Resources: []object.Resource{directory.Resource}, Permanent: inRoot,
				Users: users{apiexport.BindingsToWorkspace, workspacetype.WorkspacesOfTypesIn, topology.SlicesOfWorkspace,
					workloads.NamespacesIn},
			},
			apiexport.ExportSetKind: {
				Resources: []object.Resource{exports}, Named: true,
				Permanent: func(set replication.Set) bool { return apiexport.IsRootExport(set.Cluster, set.Name) },
				Users:     users{apiexport.BindingsToExport, topology.SlicesOfExport, workloads.NamespacesIn},
				More:      moreKeys{a.exports.PublishedKeys, topology.ReportKeys},
				OnKey:     onKey{a.exports.ImportPublished, a.topology.FollowReport},
			},
			apiexport.PolicySetKind: {
				Resources: slices.Concat(a.configured.Resources(), a.roles.Resources()), Permanent: inRoot,
				Users: users{apiexport.BindingsToWorkspace, workloads.NamespacesIn},
			},
			apiexport.CachedSetKind: {
				// The cached resources themselves are not copied, but the set's version must follow their selectors.
				Resources: []object.Resource{cachedresource.Resource}, More: moreKeys{a.cached.Originals}, Chooser: a.cached.Chooser,
				Users: users{apiexport.BindingsToWorkspace},
			},
			cachedresource.SliceSetKind: {
				Resources: []object.Resource{cachedresource.SliceResource}, Named: true, Users: users{apiexport.BindingsToWorkspace},
			},
			workspacetype.SetKind: {
				Resources: []object.Resource{types}, Named: true, Permanent: workspacetype.IsDefaultType,
				Users: users{workspacetype.WorkspacesOfType},
			},
			authconfig.SetKind: {
				Resources: []object.Resource{authconfig.Resource}, Named: true, Permanent: inRoot,
				Users: users{workspacetype.WorkspacesOfTypesIn},
			},
			workloads.SetKind:         {Resources: fleet, Users: users{workloads.PlacementsIn, workloads.NamespacesIn}},
			scheduling.ShardsSet.Kind: {Resources: []object.Resource{shardObjects}, Permanent: always},
			roles.AdminRoles.Kind:     {System: a.roles.Resources(), Permanent: always},
		},
		Observers: []object.Observer{
			{For: object.Only(a.roles.Resources()...), Observe: a.roles.FollowAdminRole},
			{For: object.Only(shardObjects), Observe: a.urls.ObserveShard},
			{For: object.Only(shardObjects), Observe: crossshard.ObserveShard},
			{For: object.Only(shardObjects), Observe: a.topology.ObserveShard},
			{For: object.Only(types), Observe: a.content.ObserveType},
			{For: object.Only(types), Observe: a.manifests.ObserveType},
			{For: object.Only(types), Observe: a.authentication.ObserveRemoteType},
			{For: object.Only(exports), Observe: a.topology.ObserveRemoteExport},
			{For: object.Only(fleet...), Observe: a.scheduler.ObserveFleet},
		},
	}
}
