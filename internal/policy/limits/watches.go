package limits

import (
	"context"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
)

// watchGroup is watches that have one limit. Each view's are apart from a workspace's own, so that a provider cannot use those up.
type watchGroup struct {
	view string
	scope
}

// OpenWatch counts a watch on the workspace in ctx until closed is called. It also counts for
// a tenant: the workspace's, or through a view the caller's. view is empty for the workspace's own URL.
func (e *Enforcer) OpenWatch(ctx context.Context, view string, tenant logicalcluster.ID) (closed func(), _ error) {
	id := logicalcluster.From(ctx)
	info, err := e.clusters.Get(e.db.Read(ctx), id)
	if err != nil {
		return nil, err
	} else if info == nil {
		info = &directory.Info{ID: id, Tenant: tenant, Path: logicalcluster.Path(id)}
	}
	set, err := e.limitsOn(ctx, tenant)
	if err != nil {
		return nil, err
	}
	limits := map[watchGroup]int64{{scope: scope{tenant, true}}: e.limitOf(Watches, set, false)}
	if own, has := annotations(info.Limits).limit(Watches); has && (id != tenant || view != "") {
		limits[watchGroup{view, scope{id, false}}] = own
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	for group, limit := range limits {
		if e.watches[group] >= limit {
			return nil, apierrors.NewTooManyRequests(e.refuse(info, exceeded{Watches, limit, group.tenant}).Error(), 1)
		}
	}
	groups := slices.Collect(maps.Keys(limits))
	e.countWatch(groups, 1)
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.countWatch(groups, -1)
	}, nil
}

func (e *Enforcer) countWatch(groups []watchGroup, by int64) {
	for _, group := range groups {
		e.watches[group] += by
		if e.watches[group] == 0 {
			delete(e.watches, group)
		}
	}
}

// limitsOn returns a tenant's annotations, whichever shard has them.
func (e *Enforcer) limitsOn(ctx context.Context, tenant logicalcluster.ID) (annotations, error) {
	if e.placement.Owns(tenant) {
		return e.ownLimits(ctx, tenant)
	}
	found, err := e.counters.get(ctx, scope{tenant, true})
	if err != nil {
		return nil, err
	}
	all, err := e.tenantUsage(ctx, tenant, found, false)
	return all.Limits, err
}
