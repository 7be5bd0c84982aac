package limits

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Config is what an Enforcer is made from.
type Config struct {
	Limits Amounts
	// CompactEvery is the store's. A counter is kept for one to two times that after its last use.
	CompactEvery time.Duration
	Clusters     *directory.Directory
	Catalog      *catalog.Catalog
	Peers        *rpc.Peers
	Placement    placement.Placement
	// Definitions returns where a workspace's exports keep their copies of its schemas.
	Definitions func(*kv.Reader, logicalcluster.ID) ([]kv.Prefix, error)
}

// Enforcer holds clients to the limits. The server's own writes of objects count, and are never refused.
type Enforcer struct {
	limits    Amounts
	retention time.Duration
	db        *kv.DB
	clusters  *directory.Directory
	peers     *rpc.Peers
	placement placement.Placement
	counters  *counters
	refusals  *prometheus.CounterVec

	mu      sync.Mutex
	watches map[watchGroup]int64
}

// New starts to follow what the tenants store.
func New(config Config) (*Enforcer, error) {
	objects := config.Clusters.Store.Objects()
	e := &Enforcer{
		limits: config.Limits, retention: 2 * config.CompactEvery, db: objects.DB, clusters: config.Clusters,
		peers: config.Peers, placement: config.Placement,
		counters: &counters{db: objects.DB, prefixes: config.prefixes, keepFor: config.CompactEvery}, watches: map[watchGroup]int64{},
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "coppice_limit_refusals_total", Help: "Requests that met a limit of their tenant. The log names the workspaces.",
		}, []string{"limit"}),
	}
	reportMethod.Serve(config.Peers, e.answerReport)
	return e, e.counters.start()
}

// prefixes has, for another shard's workspace, only what this one keeps of its deleted children.
func (c Config) prefixes(r *kv.Reader, id logicalcluster.ID) ([]kv.Prefix, error) {
	deleted := kv.Deleted.In(string(id))
	if !c.Placement.Owns(id) {
		return []kv.Prefix{deleted}, nil
	}
	objects, errObjects := c.Catalog.Prefixes(r, id, "", nil)
	definitions, errDefinitions := c.Definitions(r, id)
	return slices.Concat(objects, definitions, []kv.Prefix{
		directory.Resource.In(id, ""), ownerIndex.In(string(id)), deleted,
	}), errors.Join(errObjects, errDefinitions)
}

// Collector returns the count of refusals, which names no tenant.
func (e *Enforcer) Collector() prometheus.Collector { return e.refusals }

// demand is one write, as the limits see it.
type demand struct {
	in     *directory.Info
	growth usage
	// admin is set for an admin of the server, who is held only to limits that someone has chosen.
	admin bool
	// leeway lets an object that is being deleted pass the limit of bytes by a tenth, so that its controller can report on it.
	leeway bool
}

// CheckWrite refuses a write that would take a tenant past a limit. Old is nil for a create.
func (e *Enforcer) CheckWrite(ctx context.Context, old, next *object.Stored) error {
	d := demand{growth: weigh(next.Resource, len(next.Key())+len(next.Data)), admin: accounting.From(ctx).Reserve}
	if d.admin && next.Resource == directory.Resource {
		return nil // that is where a limit is raised
	}
	meta, err := next.Meta()
	if err != nil {
		return err
	}
	if old != nil {
		d.growth.add(weigh(old.Resource, len(old.Key())+len(old.Data)), -1)
		d.leeway = object.Terminating(meta)
	}
	if d.in, err = e.clusters.Get(e.db.Read(ctx), next.Cluster); err != nil || d.in == nil {
		return err
	}
	err = e.check(ctx, d)
	if refusal, ok := errors.AsType[exceeded](err); ok {
		return apierrors.NewForbidden(next.Resource.GroupResource(), next.Name, refusal)
	}
	return err
}

// CheckBytes is CheckWrite for what the server keeps for a workspace beside its objects.
func (e *Enforcer) CheckBytes(ctx context.Context, id logicalcluster.ID, bytes int) error {
	if !e.placement.Owns(id) {
		return nil
	}
	info, err := e.clusters.Get(e.db.Read(ctx), id)
	if info == nil {
		return err
	}
	return e.check(ctx, demand{in: info, growth: usage{Bytes: int64(bytes)}, admin: accounting.From(ctx).Reserve, leeway: true})
}

func (e *Enforcer) check(ctx context.Context, d demand) error {
	found, err := e.counters.get(ctx, scope{d.in.Tenant, true})
	if err != nil {
		return err
	}
	tenant, err := e.tenantUsage(ctx, d.in.Tenant, found, false)
	for kind := Objects; err == nil && kind < PolicyBytes; kind++ {
		if d.growth[kind] > 0 && tenant.Used[kind]+d.growth[kind]+margins[kind] > e.limitOf(kind, tenant.Limits, d.admin) {
			tenant, err = e.tenantUsage(ctx, d.in.Tenant, found, true)
			break
		}
	}
	for kind := Objects; err == nil && kind < Watches; kind++ {
		if d.growth[kind] > 0 {
			err = e.checkKind(ctx, d, kind, tenant)
		}
	}
	if err != nil || d.admin {
		return err
	}
	return e.checkHistory(d.in, found, max(e.limitOf(Bytes, tenant.Limits, false), e.limitOf(Bytes, nil, false), e.partOfQuota()))
}

// checkKind holds a write to its tenant's limit, and to any that its workspace has for itself.
func (e *Enforcer) checkKind(ctx context.Context, d demand, kind Kind, tenant shardUsage) error {
	passes := func(used, limit int64) bool {
		if d.leeway {
			used -= max(limit/10, 64<<10)
		}
		return used+d.growth[kind] > limit
	}
	own, set := annotations(d.in.Limits).limit(kind)
	switch limit := e.limitOf(kind, tenant.Limits, d.admin); {
	case kind == PolicyBytes && !set:
		own = limit
	case kind != PolicyBytes && passes(tenant.Used[kind], limit):
		return e.refuse(d.in, exceeded{kind, limit, true})
	case !set:
		return nil
	}
	if !passes(tenant.Used[kind], own) {
		return nil // the workspace has no more than its tenant
	}
	used, err := e.counters.usage(ctx, scope{d.in.ID, false})
	if err == nil && passes(used[kind], own) {
		return e.refuse(d.in, exceeded{kind, own, false})
	}
	return err
}

func (e *Enforcer) checkHistory(in *directory.Info, found *counter, allowance int64) error {
	e.counters.mu.Lock()
	wait := found.history.wait(time.Now(), allowance, e.retention)
	e.counters.mu.Unlock()
	if wait == 0 {
		return nil
	}
	e.note("history", in)
	return apierrors.NewTooManyRequests(fmt.Sprintf(
		"the tenant writes too much: the store keeps old versions for up to %s, and it may write %s bytes in that time; "+
			"reads and deletes still work, and a server admin can raise it with the annotation %s",
		e.retention, Bytes.Format(allowance), Bytes.Annotation()), int(min(wait.Seconds(), 9))+1)
}

func (e *Enforcer) limitOf(kind Kind, set annotations, admin bool) int64 {
	switch own, has := set.limit(kind); {
	case has:
		return own
	case e.limits[kind] != PartOfQuota:
		return e.limits[kind]
	case admin:
		return math.MaxInt64 / 2
	}
	return e.partOfQuota()
}

// partOfQuota is in whole MiB, and at least one. An etcd that is too full to tell its quota is taken to have its default.
func (e *Enforcer) partOfQuota() int64 {
	return max(min(cmp.Or(e.db.Quota(), 2<<30), largestSharedQuota)/quotaParts>>20, 1) << 20
}

// exceeded is a limit that a request has met.
type exceeded struct {
	kind     Kind
	limit    int64
	ofTenant bool
}

func (x exceeded) Error() string {
	whose, where := "workspace's", "the LogicalCluster"
	if x.ofTenant {
		whose, where = "tenant's", "the LogicalCluster of its topmost workspace"
	}
	text := fmt.Sprintf("exceeded the %s limit of %s %s; a server admin can raise it with the annotation %s on %s, or for all with --%s",
		whose, x.kind.Format(x.limit), x.kind, x.kind.Annotation(), where, x.kind.Flag())
	if x.ofTenant && x.kind == Bytes {
		text += "; deleted workspaces count until they expire, or coppice undelete --purge forgets them"
	}
	return text
}

func (e *Enforcer) refuse(in *directory.Info, limit exceeded) error {
	e.note(described[limit.kind].name, in)
	return limit
}

func (e *Enforcer) note(limit string, in *directory.Info) {
	e.refusals.WithLabelValues(limit).Inc()
	klog.ErrorS(nil, "A tenant has met a limit", "limit", limit, "workspace", in.Path, "tenant", in.Tenant)
}
