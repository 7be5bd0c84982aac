package server

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/fairqueue"
	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/schemaview"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/virtual"
	"github.com/coppice-dev/coppice/internal/kinds/cachedresource"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/syncview"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// parts are what start has prepared.
type parts struct {
	*credentials
	keys *encryption.Keys
	// local knows of no other shard. It is only for what comes before replication: the keys and the authorities.
	local    *object.Store
	jobs     *jobs.Queue
	admins   admins
	settings *settings
	// shardIdentity is nil unless the shard has joined another before.
	shardIdentity *membership.ShardIdentity
	stopping      <-chan struct{}
}

// assembly is a server under construction.
type assembly struct {
	parts
	machinery
	served

	// later runs in the background, once all is assembled.
	later []func(context.Context)
	// duties run for as long as this process leads the shard.
	duties []jobs.Duty
	// backups is nil if none are scheduled.
	backups *backup.Schedule
}

// assemble builds a shard from the bottom up, starts its background work, and returns its handler.
func (s *Server) assemble(ctx context.Context, o *Options, p parts) (http.Handler, error) {
	a := &assembly{parts: p}
	if err := s.buildMachinery(ctx, o, a); err != nil {
		return nil, err
	}
	if err := a.installKubernetesKinds(ctx, o); err != nil {
		return nil, err
	}
	a.installAccessAPI()
	if err := a.installKCPKinds(ctx, o); err != nil {
		return nil, err
	}
	err := errors.Join(a.admission.Freeze(a.admissionChain()), a.objects.Freeze(a.writePipeline()), a.replicator.Freeze(a.replicated()))
	if err != nil {
		return nil, err
	}
	if err := a.bootstrap(ctx, o); err != nil {
		return nil, err
	}
	handler, err := s.newHandler(o, a)
	if err != nil {
		return nil, err
	}
	// Last, since nothing above may change once a second goroutine reads it.
	s.background(ctx, func(ctx context.Context) { a.jobs.Run(ctx, a.objects.DB, a.clusters.PayerOf, a.duties...) })
	s.background(ctx, a.replicator.Follow)
	for _, run := range a.later {
		s.background(ctx, run)
	}
	return handler, nil
}

func (s *Server) newHandler(o *Options, a *assembly) (_ http.Handler, err error) {
	config := apiserver.Config{
		DB: a.objects.DB, Jobs: a.jobs, Clusters: a.clusters, Catalog: a.catalog, Compiler: a.compiler, ByIdentity: a.bindings.ByIdentity,
		Peers: a.peers, Placement: a.placement, Router: a.router, Mounts: a.mounts, Services: a.tenancyServices(),
		Authenticator: a.authenticators.Requests, Reloads: a.files.Reloads,
		Authorizer: authorizer.AuthorizerFunc(a.access.Explain), AuthorizerCallsOut: a.authorization.HasWebhook(),
		AllowsWhateverItHolds: a.access.AllowsWhateverItHolds,
		CreateOnUpdate:        a.authorizer, Admission: a.admission, Limits: a.limits, Memory: memory.NewBudget(memory.Part(256 << 20)),
		Keyring: a.keys.Ring.Text(), KeysHealthy: a.keys.Healthy, Expiries: a.expiries, Profiling: o.Profiling,
		Stopping: a.stopping, Draining: s.draining,
		Endpoints: a.endpoints(), Actions: slices.Concat(a.snapshots.Actions(), a.retention.Actions(), a.mover.Actions()),
	}
	config.Actions = append(config.Actions, a.installRenewal(o))
	config.Services[virtual.ServiceName] = virtual.Service(
		virtual.Deps{Objects: a.objects, Clusters: a.clusters, Catalog: a.catalog}, a.exports, a.access)
	config.Services[cachedresource.ViewName] = a.cached.View()
	config.Services[schemaview.ServiceName] = schemaview.Service(schemaview.Deps{
		DB: a.objects.DB, Catalog: a.catalog, Exports: a.exports, Allows: a.access.Allows,
	})
	config.Services[workloads.ViewName] = syncview.Service(syncview.Deps{
		Objects: a.objects, Clusters: a.clusters, Catalog: a.catalog, Namespaces: a.core.Namespaces, Scheduler: a.scheduler,
		Exports: a.exports, Allows: a.access.Allows,
	})
	if o.Limits.queue {
		if config.FlowControl, err = fairqueue.New(); err != nil {
			return nil, err
		}
	}
	if config.Collectors, err = a.scheduleBackups(o); err != nil {
		return nil, err
	}
	if o.HomeWorkspaces {
		config.Homes = a.homes.Get
	}
	a.installReports(o, &config)
	config.Console = o.Console.with(a.installSessions(), a.credentials)
	if err := s.startAudit(o, &config); err != nil {
		return nil, err
	}
	return apiserver.New(config), nil
}
