package reports

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/limits"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
)

const (
	// heaviest is how many tenants a shard tells of, for each order.
	heaviest = 1000
	// censusRest times as long as a count of storage has taken passes before the next.
	censusRest = 20
	// A request waits firstCensusWait for a shard's first count, and laterCensusWait for one that is newer than the last.
	firstCensusWait, laterCensusWait = 10 * time.Second, 50 * time.Millisecond
)

var (
	topMethod   = rpc.Method[struct{}, report.Top]{Name: "report-top"}
	pathsMethod = rpc.Method[[]string, map[string]string]{Name: "report-paths"}
)

func (r *Reporter) top(ctx context.Context, query url.Values) (*report.Top, error) {
	limit, err := limitIn(query, 20)
	if err != nil {
		return nil, err
	}
	by := cmp.Or(report.Order(query.Get("by")), report.ByStorage)
	if !slices.Contains(report.Orders, by) {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("tenants cannot be ordered by %.50q: choose among %v", by, report.Orders))
	}
	top := &report.Top{}
	var parts []report.Tenant
	for _, got := range askAll(ctx, r, topMethod, r.ownTop, struct{}{}) {
		switch {
		case got.err != nil:
			top.Outages = append(top.Outages, report.Outage{Shard: got.shard, Cause: got.err.Error()})
		case got.part.Measured.IsZero():
			top.Measuring = append(top.Measuring, got.shard)
		case top.Measured.IsZero() || got.part.Measured.Before(top.Measured):
			top.Measured = got.part.Measured
		}
		parts = append(parts, got.part.Tenants...)
	}
	top.Tenants = first(limit, by, addUp(parts))
	var ids []string
	for _, tenant := range top.Tenants {
		ids = append(ids, tenant.ID)
	}
	// A tenant whose shard does not answer goes by its id.
	for _, got := range askAll(ctx, r, pathsMethod, r.ownPaths, ids) {
		for i, tenant := range top.Tenants {
			top.Tenants[i].Path = cmp.Or(got.part[tenant.ID], tenant.Path)
		}
	}
	return top, nil
}

// addUp returns one item for each tenant.
func addUp(parts []report.Tenant) []report.Tenant {
	sums := map[string]report.Tenant{}
	for _, part := range parts {
		sum := sums[part.ID]
		sums[part.ID] = report.Tenant{
			ID: part.ID, Bytes: sum.Bytes + part.Bytes, Objects: sum.Objects + part.Objects,
			Requests: sum.Requests + part.Requests, Watches: sum.Watches + part.Watches,
		}
	}
	return slices.Collect(maps.Values(sums))
}

// first sorts the tenants, and returns a copy of the heaviest.
func first(count int, by report.Order, tenants []report.Tenant) []report.Tenant {
	slices.SortFunc(tenants, func(a, b report.Tenant) int {
		return cmp.Or(cmp.Compare(b.Amount(by), a.Amount(by)), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.ID, b.ID))
	})
	return append([]report.Tenant{}, tenants[:min(count, len(tenants))]...)
}

// traffic returns the requests and the watches of the tenants that have most of either.
func (r *Reporter) traffic() []report.Tenant {
	var parts []report.Tenant
	for id, count := range r.deps.Traffic.Requests() {
		parts = append(parts, report.Tenant{ID: id, Requests: count})
	}
	for id, count := range r.deps.Limits.Watches() {
		parts = append(parts, report.Tenant{ID: id, Watches: count})
	}
	return heaviestBy(addUp(parts), report.ByRequests, report.ByWatches)
}

// heaviestBy returns the tenants that are among the heaviest by any of the orders.
func heaviestBy(tenants []report.Tenant, orders ...report.Order) []report.Tenant {
	kept := sets.New[report.Tenant]()
	for _, by := range orders {
		kept.Insert(first(heaviest, by, tenants)...)
	}
	return kept.UnsortedList()
}

func (r *Reporter) ownTop(ctx context.Context, _ struct{}) (report.Top, error) {
	stored, err := r.census.latest(ctx, func(ctx context.Context) ([]report.Tenant, error) {
		all, err := limits.MeasureAll(r.deps.DB.Read(ctx))
		// Those with much traffic are kept too, so that their rows are whole.
		busy := sets.New[string]()
		for _, tenant := range r.traffic() {
			busy.Insert(tenant.ID)
		}
		kept := sets.New(heaviestBy(all, report.ByStorage, report.ByObjects)...)
		return kept.Insert(slices.DeleteFunc(all, func(t report.Tenant) bool { return !busy.Has(t.ID) })...).UnsortedList(), err
	})
	return report.Top{Measured: stored.Measured, Tenants: addUp(slices.Concat(stored.Tenants, r.traffic()))}, err
}

func (r *Reporter) ownPaths(ctx context.Context, ids []string) (map[string]string, error) {
	paths := map[string]string{}
	for _, id := range ids {
		if !r.deps.Placement.Owns(logicalcluster.ID(id)) {
			continue
		}
		info, err := r.deps.Clusters.Get(r.deps.DB.Read(ctx), logicalcluster.ID(id))
		if err != nil {
			return nil, err
		} else if info == nil {
			continue
		}
		paths[id] = string(info.Path)
		if info.ID != logicalcluster.Root && info.Path == logicalcluster.Path(id) {
			lc, err := workspace.Cluster(r.deps.DB.Read(ctx), r.deps.Clusters, info.ID)
			if err != nil {
				return nil, err
			}
			if lc != nil && lc.Spec.CreatedBy != nil && logicalcluster.HomeID(lc.Spec.CreatedBy.Username) == info.ID {
				paths[id] = "user:" + lc.Spec.CreatedBy.Username
			}
		}
	}
	return paths, nil
}

// census is a shard's last count of what its tenants store. A count reads the whole store, so it runs only when someone
// asks, one at a time, and may outlast that request.
type census struct {
	mu      sync.Mutex
	last    report.Top
	err     error
	rested  time.Time
	running chan struct{}
}

// latest returns the zero Top while the first count runs.
func (c *census) latest(ctx context.Context, count func(context.Context) ([]report.Tenant, error)) (report.Top, error) {
	c.mu.Lock()
	if c.running == nil && time.Now().After(c.rested) {
		c.running = make(chan struct{})
		go c.run(accounting.With(context.WithoutCancel(ctx), accounting.Account{}), count)
	}
	running, patience := c.running, laterCensusWait
	if c.last.Measured.IsZero() {
		patience = firstCensusWait
	}
	c.mu.Unlock()
	if running != nil {
		select {
		case <-running:
		case <-time.After(patience):
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last, c.err
}

func (c *census) run(ctx context.Context, count func(context.Context) ([]report.Tenant, error)) {
	counted := report.Top{Measured: time.Now().UTC()}
	err := jobs.RecoverPanic(func() (err error) {
		counted.Tenants, err = count(ctx)
		return err
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err = err; err == nil {
		c.last = counted
	}
	close(c.running)
	c.running, c.rested = nil, time.Now().Add(censusRest*time.Since(counted.Measured))
}
