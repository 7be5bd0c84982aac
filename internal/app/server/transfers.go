package server

import (
	"github.com/coppice-dev/coppice/internal/kinds/kube/events"
	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/kube/quota"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/move"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/retention"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/snapshotapi"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/topology"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// wholeWorkspaces are the parts that save, restore, keep and move a workspace as a whole.
type wholeWorkspaces struct {
	transfers *transfer.Transfers
	retention *retention.Retention
	snapshots *snapshotapi.API
	mover     *move.Mover
}

func (a *assembly) installTransfers(o *Options, workspaces *object.TypedStore[tenancy.Workspace]) {
	a.transfers = transfer.New(transfer.Deps{
		Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Copies: a.replicator, Clusters: a.clusters,
		Catalog: a.catalog, Workspaces: workspaces, Shards: a.shards, Links: a.links, Exports: a.exports,
	}, a.transferred())
	a.retention = retention.New(retention.Deps{
		Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Clusters: a.clusters, Workspaces: workspaces,
		Shards: a.shards, Links: a.links, Transfers: a.transfers, CheckWrite: a.limits.CheckWrite, For: o.Kinds.DeletedRetention,
	})
	a.duties = append(a.duties, a.retention.Expire)
	a.snapshots = snapshotapi.New(snapshotapi.Deps{
		Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Clusters: a.clusters, Catalog: a.catalog,
		Admission: a.admission, Workspaces: workspaces, Types: a.types, Exports: a.exports, Collector: a.collector,
		Transfers: a.transfers, Authorizer: a.authorizer, Granted: a.granted,
	})
	a.mover = move.New(move.Deps{
		Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Copies: a.replicator, Clusters: a.clusters,
		Shards: a.shards, Exports: a.bindings, Accounts: a.accounts, Transfers: a.transfers,
	})
}

// transferred lists what a workspace has beyond its objects and the write pipeline's indexes.
// A kind that keeps a key of its own, or tells another workspace of its objects, must be here too.
func (a *assembly) transferred() transfer.Config {
	var (
		exports, bindings = a.exports.Exports.Resource, a.exports.Bindings.Resource
		onBothSides       = []object.Observer{
			{For: object.Only(bindings), Observe: a.topology.ObserveBinding},
			{For: object.Only(a.core.Namespaces.Resource), Observe: a.scheduler.ObserveNamespace},
			{For: object.Only(workloads.TargetResource, workloads.LocationResource), Observe: a.scheduler.ObserveFleet},
			{For: object.Only(a.roles.ClusterRoleBindings.Resource), Observe: a.accessAPI.ObserveBinding},
		}
	)
	return transfer.Config{
		Keys: []func(logicalcluster.ID) []kv.Range{
			quota.KeysOf, catalog.KeysOf, workspace.ProtectionsIn, topology.ReportsOf, serviceaccount.KeysOf,
		},
		Indexes: []object.Index{
			{For: object.Only(bindings), Keys: a.exports.IndexBinding},
			{For: object.Only(a.topology.Slices()), Keys: a.topology.IndexSlice},
		},
		Arrived: append([]object.Observer{
			{For: object.Only(exports, bindings), Observe: a.exports.ObserveArrival},
			{For: object.Only(exports), Observe: a.topology.ObserveExport},
			{For: object.Only(a.topology.Slices()), Observe: a.topology.ObserveArrivedSlice},
			{For: object.Only(events.Resource), Observe: events.KeepExpiring},
			{For: object.Only(directory.Resource), Observe: a.manifests.ObserveArrival},
			{For: object.Only(directory.Resource), Observe: a.content.ObserveArrival},
		}, onBothSides...),
		Left: append([]object.Observer{{For: object.Only(exports, bindings), Observe: a.exports.ObserveDeparture}}, onBothSides...),
	}
}
