package server

import (
	"context"
	"maps"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/apiserver/traffic"
	"github.com/coppice-dev/coppice/internal/kinds/reports"
)

// installReports adds the reports to the handler's endpoints, and has it feed their meter.
func (a *assembly) installReports(o *Options, config *apiserver.Config) {
	db := a.objects.DB
	deps := reports.Deps{
		DB: db, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Clusters: a.clusters, Shards: a.shards, Exports: a.exports,
		Limits: a.limits, Traffic: &traffic.Meter{}, Granted: a.access.Granted, Expiries: a.expiries, Backups: a.backups,
	}
	if o.embedsEtcd() {
		deps.EtcdDirectory = o.EtcdDirectory
	}
	reporter := reports.Install(deps)
	a.duties = append(a.duties, reporter.ShareWork)
	a.later = append(a.later, func(ctx context.Context) { deps.Traffic.Run(ctx, func() int64 { return db.Stats().UsedBytes }) })
	config.Traffic = deps.Traffic
	maps.Copy(config.Endpoints, reporter.Endpoints())
}
