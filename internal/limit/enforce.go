package limit

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/coppice-dev/coppice/internal/admit"
	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
)

// Enforcer holds clients to the limits. The server's own writes count, and are never refused.
type Enforcer struct {
	limits   Amounts
	db       *store.DB
	clusters *cluster.Directory
	tallies  *tallies

	mu      sync.Mutex
	watches map[watchGroup]int64
}

// Install checks each write from now on. A workspace's tally is kept for one to two times keepFor after its last use.
func Install(limits Amounts, keepFor time.Duration, clusters *cluster.Directory, apis *catalog.Catalog, chain *admit.Chain) (*Enforcer, error) {
	objects := clusters.Table.Store()
	tallies, err := newTallies(objects.DB, apis, keepFor)
	if err != nil {
		return nil, err
	}
	e := &Enforcer{limits: limits, db: objects.DB, clusters: clusters, tallies: tallies, watches: map[watchGroup]int64{}}
	objects.CheckGrowth = e.checkGrowth
	chain.AddValidating(overrideGuard{})
	return e, nil
}

func (e *Enforcer) checkGrowth(ctx context.Context, old, next *object.Stored) error {
	growth := weigh(next.Resource, len(next.Key())+len(next.Data))
	if old != nil {
		growth = usage{Bytes: int64(len(next.Data) - len(old.Data))}
	}
	// The LogicalCluster must stay writable, since it is where a limit is raised.
	if growth == (usage{}) || next.Resource == cluster.Resource {
		return nil
	}
	info, err := e.clusters.Get(e.db.Read(ctx), next.Cluster)
	if err != nil || info == nil {
		return err
	}
	used, err := e.tallies.usage(ctx, next.Cluster)
	if err != nil {
		return err
	}
	for kind := range Watches {
		if growth[kind] == 0 {
			continue
		}
		if limit := e.limits.of(kind, info); used[kind]+growth[kind] > limit {
			return apierrors.NewForbidden(next.Resource.GroupResource(), next.Name, exceeded(kind, limit))
		}
	}
	return nil
}

// watchGroup keeps each view's watches apart from the workspace's own, so that a provider cannot use those up.
type watchGroup struct {
	view    string
	cluster logical.ID
}

// OpenWatch counts a watch on the workspace in ctx until closed is called. view is empty for the workspace's own URL.
func (e *Enforcer) OpenWatch(ctx context.Context, view string) (closed func(), _ error) {
	group := watchGroup{view, logical.From(ctx)}
	info, err := e.clusters.Get(e.db.Read(ctx), group.cluster)
	if err != nil {
		return nil, err
	}
	limit := e.limits.of(Watches, info)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.watches[group] >= limit {
		return nil, apierrors.NewTooManyRequests(exceeded(Watches, limit).Error(), 1)
	}
	e.watches[group]++
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.watches[group]--; e.watches[group] == 0 {
			delete(e.watches, group)
		}
	}, nil
}
