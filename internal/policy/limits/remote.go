package limits

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

const (
	// reportAge is how long other shards' reports serve a tenant that is far from its limits.
	reportAge = time.Second
	// reportTimeout is how long a write waits for newer ones.
	reportTimeout = time.Second
)

// margins are about what a tenant can add elsewhere within reportAge. One that is nearer to a limit is asked about for each write.
var margins = usage{Objects: 2000, Bytes: 32 << 20, CRDs: 200, Children: 500}

// shardUsage is what one shard has of a tenant.
type shardUsage struct {
	Used usage `json:"used"`
	// Limits come from the shard that has the tenant's own workspace.
	Limits annotations `json:"limits,omitempty"`
}

var reportMethod = rpc.Method[logicalcluster.ID, shardUsage]{Name: "usage"}

// remoteUsage is what the other shards last said of a tenant. A shard that is down counts with that, or else with nothing.
type remoteUsage struct {
	reports map[string]shardUsage
	// asked is when the last round of questions began, and answered when the last one that is over did.
	asked, answered time.Time
	// asking is closed when the present round of questions is over. Nobody waits for it while some shard is slow.
	asking chan struct{}
	slow   bool
}

// plan decides for one write whether a round of questions begins now, and returns the round that the write must wait for, if any.
// spread says that the tenant may have workspaces on other shards, and exact that it is near a limit.
func (a *remoteUsage) plan(now time.Time, spread, exact bool) (ask bool, wait <-chan struct{}) {
	if !spread {
		*a = remoteUsage{asking: a.asking}
		return false, nil
	}
	exact = exact || a.reports == nil
	if !exact && now.Sub(a.asked) <= reportAge {
		return false, nil
	}
	ask = a.asking == nil
	if ask {
		a.asking, a.asked = make(chan struct{}), now
	}
	if a.slow || (!exact && now.Sub(a.answered) <= 3*reportAge) {
		return ask, nil
	}
	return ask, a.asking
}

func (a *remoteUsage) sum() (all shardUsage) {
	for _, one := range a.reports {
		all.Used.add(one.Used, 1)
		if one.Limits != nil {
			all.Limits = one.Limits
		}
	}
	return all
}

func (e *Enforcer) answerReport(ctx context.Context, _ joinfile.ID, tenant logicalcluster.ID) (own shardUsage, err error) {
	if own.Limits, err = e.ownLimits(ctx, tenant); err != nil {
		return own, err
	}
	own.Used, err = e.counters.usage(ctx, scope{tenant, true})
	return own, err
}

// ownLimits returns nil for a workspace that is not on this shard.
func (e *Enforcer) ownLimits(ctx context.Context, id logicalcluster.ID) (annotations, error) {
	if !e.placement.Owns(id) {
		return nil, nil
	}
	info, err := e.clusters.Get(e.db.Read(ctx), id)
	if info == nil {
		return nil, err
	}
	return info.Limits, nil
}

// tenantUsage returns what a tenant holds on all shards, and the limits that are set on it.
func (e *Enforcer) tenantUsage(ctx context.Context, tenant logicalcluster.ID, found *counter, exact bool) (shardUsage, error) {
	e.counters.mu.Lock()
	// A tenant reaches other shards only through Workspaces.
	spread := !e.peers.Alone() && (!e.placement.Owns(tenant) || found.used[Children] > 0)
	ask, wait := found.remote.plan(time.Now(), spread, exact)
	if ask {
		go e.ask(context.WithoutCancel(ctx), tenant, &found.remote)
	}
	e.counters.mu.Unlock()

	overdue := false
	if wait != nil {
		select {
		case <-wait:
		case <-time.After(reportTimeout):
			overdue = true
		case <-ctx.Done():
		}
	}
	e.counters.mu.Lock()
	found.remote.slow = found.remote.slow || overdue
	all := found.remote.sum()
	all.Used.add(found.used, 1)
	e.counters.mu.Unlock()
	var err error
	if e.placement.Owns(tenant) {
		all.Limits, err = e.ownLimits(ctx, tenant)
	}
	return all, err
}

func (e *Enforcer) ask(ctx context.Context, tenant logicalcluster.ID, into *remoteUsage) {
	start, shards := time.Now(), e.peers.MemberList().Present()
	reports, errs := make([]shardUsage, len(shards)), make([]error, len(shards))
	var calls sync.WaitGroup
	for i, shard := range shards {
		if shard != e.peers.Self.Name {
			calls.Go(func() { reports[i], errs[i] = reportMethod.Call(ctx, e.peers, shard, tenant) })
		}
	}
	calls.Wait()
	err := errors.Join(errs...)
	if err != nil {
		klog.V(2).InfoS("Counting a tenant without a shard's latest figures", "tenant", tenant, "err", err)
	}

	e.counters.mu.Lock()
	defer e.counters.mu.Unlock()
	latest := make(map[string]shardUsage, len(shards))
	for i, shard := range shards {
		latest[shard] = reports[i]
		if errs[i] != nil {
			latest[shard] = into.reports[shard]
		}
	}
	close(into.asking)
	*into = remoteUsage{reports: latest, asked: into.asked, answered: start, slow: time.Since(start) > reportTimeout}
}
