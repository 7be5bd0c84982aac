package server

import (
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/kinds/kube/events"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/accessapi"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/crossshard"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/policy/limits"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// This file is the whole way of a write. A client's write passes admissionChain and then writePipeline, and the
// server's own writes pass only the second. Both are frozen before the first write.

// admissionChain lists what may change or refuse a client's write, knowing who the client is.
func (a *assembly) admissionChain() admissionchain.Config {
	all := object.AllResources
	return admissionchain.Config{
		Mutating: []admissionchain.Plugin{{For: all, Run: a.webhooks.Mutate}},
		Kinds:    a.registry.AdmissionHooks(),
		Validating: []admissionchain.Plugin{
			{
				For: object.Only(a.exports.Bindings.Resource),
				Run: admissionchain.Validator(apis.SchemeGroupVersion.Version, a.content.ProtectMaintainedBinding),
			},
			{For: all, Run: a.webhooks.Validate},
			{For: all, Run: a.quotas.EnforceOnDryRun},
			{For: all, Run: a.manifests.Protect},
			{For: all, Run: a.root.Protect},
			{For: all, Run: a.mover.Admit},
			{For: object.Only(directory.Resource), Run: limits.ValidateOverrides},
		},
	}
}

// writePipeline lists what runs inside the transaction of a write, in order.
func (a *assembly) writePipeline() object.Pipeline {
	var (
		all             = object.AllResources
		namespaces      = object.Only(a.core.Namespaces.Resource)
		configMaps      = object.Only(a.core.ConfigMaps.Resource)
		secrets         = object.Only(a.core.Secrets.Resource)
		serviceAccounts = object.Only(a.accounts.Default.Resource)
		clusterRoles    = object.Only(a.roles.ClusterRoles.Resource)
		logicalClusters = object.Only(directory.Resource)
		types           = object.Only(a.types.Store.Resource)
		shardObjects    = object.Only(a.shards.Store.Resource)
		exports         = object.Only(a.exports.Exports.Resource)
		bindings        = object.Only(a.exports.Bindings.Resource)
		partsOfExports  = object.Only(a.exports.Schemas.Resource, a.exports.Conversions.Resource, a.core.Secrets.Resource)
	)
	observers := []object.Observer{
		{For: all, Observe: refuseDeepObjects},
		{For: object.CustomResources, Observe: a.migrations.RequireStorageVersion},

		// What every namespace contains.
		{For: namespaces, Observe: a.core.RootCA.AddToNamespace},
		{For: namespaces, Observe: a.accounts.Default.AddToNamespace},
		{For: configMaps, Observe: a.core.RootCA.RestoreIfDeleted},
		{For: serviceAccounts, Observe: a.accounts.Default.RestoreIfDeleted},

		// What Kubernetes does in kube-controller-manager.
		{For: clusterRoles, Observe: a.roles.Reaggregate},
		{For: secrets, Observe: a.accounts.FillTokenSecret},
		{For: serviceAccounts, Observe: a.accounts.RemoveTokenSecrets},
		{For: all, Observe: a.collector.Observe},
		{For: all, Observe: a.quotas.Enforce},

		// Who may enter where.
		{For: object.Only(a.roles.ClusterRoleBindings.Resource), Observe: a.accessAPI.ObserveBinding},

		// What kcp does in its controllers.
		{For: partsOfExports, Observe: a.exports.Republish},
		{For: all, Observe: a.cached.Observe},
		{For: all, Observe: a.mover.Observe},
		{For: shardObjects, Observe: a.urls.ObserveShard},
		{For: shardObjects, Observe: crossshard.ObserveShard},
		{For: object.Only(a.workspaces), Observe: a.protection.ObserveWorkspace},
		{For: all, Observe: a.mounts.Observe},
		{For: types, Observe: a.content.ObserveType},
		{For: types, Observe: a.manifests.ObserveType},
		{For: bindings, Observe: a.content.ObserveBinding},
		{For: exports, Observe: a.topology.ObserveExport},
		{For: bindings, Observe: a.topology.ObserveBinding},
		{For: shardObjects, Observe: a.topology.ObserveShard},
		{For: object.Only(workloads.TargetResource, workloads.LocationResource), Observe: a.scheduler.ObserveFleet},
		{For: namespaces, Observe: a.scheduler.ObserveNamespace},
		{For: bindings, Observe: a.scheduler.ObserveBinding},
	}
	if a.registrar != nil {
		observers = append(observers, object.Observer{
			For: object.Only(a.shards.Store.Resource, a.core.ConfigMaps.Resource), Observe: a.registrar.Observe,
		})
	}
	return object.Pipeline{
		CreateChecks: []object.CreateCheck{a.clusters.RequireWorkspace, a.catalog.RequireAPI, a.core.RequireNamespace},
		Kinds:        a.registry.StorageHooks(),
		Label:        a.exports.LabelForProviders,
		Indexes: []object.Index{
			{For: all, Keys: gc.IndexByOwner},
			{For: logicalClusters, Keys: directory.IndexByTenant},
			{For: logicalClusters, Keys: workspacetype.IndexByType},
			{For: logicalClusters, Keys: accessapi.IndexParentless},
			{For: object.Only(events.Resource), Keys: events.IndexByAge},
			{For: object.Only(a.manifests.Resources()...), Keys: a.manifests.Index},
			{For: object.Only(workloads.PlacementResource, a.core.Namespaces.Resource), Keys: workloads.Index},
		},
		Observers: observers,
		Limit:     a.limits.CheckWrite,

		Derivations: append(a.urls.Derivations(), a.exports.Derivations()...),
	}
}

// refuseDeepObjects stops patches from building, step by step, what no body may hold.
func refuseDeepObjects(_ *kv.Tx, change object.Change) error {
	if change.New == nil || change.New.Encoding != object.JSON {
		return nil
	}
	return inputlimit.CheckJSON(change.New.Data)
}
