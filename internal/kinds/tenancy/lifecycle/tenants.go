package lifecycle

import (
	"context"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/crossshard"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/limits"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// TenantDeps are what Tenants is given.
type TenantDeps struct {
	DB         *kv.DB
	Jobs       *jobs.Queue
	Placement  placement.Placement
	Clusters   *directory.Directory
	Workspaces *object.TypedStore[tenancy.Workspace]
	Links      *crossshard.Links
}

// Tenants passes the name of a tenant down the tree. Each LogicalCluster has that name,
// so that a request needs nothing of its ancestors, which may be on other shards.
type Tenants struct {
	deps TenantDeps

	passing, assigning jobs.Kind
}

// NewTenants registers the jobs.
func NewTenants(deps TenantDeps) *Tenants {
	t := &Tenants{deps: deps}
	t.passing = deps.Jobs.Register("tenant", t.passDown)
	t.assigning = deps.Jobs.Register("tenants", t.assignTenants)
	return t
}

// settle is part of each write of a LogicalCluster that exists.
func (t *Tenants) settle(tx *kv.Tx, id logicalcluster.ID, old, lc *core.LogicalCluster) error {
	if directory.IsTenant(lc) {
		delete(lc.Annotations, directory.MemberAnnotation)
	} else if directory.IsTenant(old) {
		if err := t.askForTenant(tx, id, lc); err != nil {
			return err
		}
	}
	if lc.Annotations[directory.MemberAnnotation] != old.Annotations[directory.MemberAnnotation] {
		t.passing.AddAndRun(tx, string(id))
	}
	return nil
}

// askForTenant gives a cluster its parent's tenant. If that is on another shard, its next sync request will.
func (t *Tenants) askForTenant(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) error {
	if t.deps.Links.IsLinked(lc) {
		t.deps.Links.NotifyParent(tx, id, lc.Spec.Owner)
		return nil
	}
	parent, err := t.deps.Clusters.Get(&tx.Reader, logicalcluster.ID(lc.Spec.Owner.Cluster))
	if parent != nil {
		workspace.InheritTenant(lc, parent.Tenant)
	}
	return err
}

// passDown takes a cluster whose tenant has changed.
func (t *Tenants) passDown(job *jobs.Job) error {
	parent := logicalcluster.ID(job.Args[0])
	return job.Walk(t.deps.Workspaces.Resource.In(parent, ""), func(entry *kv.Entry) error {
		ws, err := t.deps.Workspaces.Decode(job.Context(), entry)
		if err != nil || workspace.IDOf(ws) == "" {
			return err
		}
		return job.Update(func(tx *kv.Tx) error {
			if t.deps.Placement.Owns(workspace.IDOf(ws)) {
				return t.renewTenant(tx, workspace.IDOf(ws))
			}
			t.deps.Links.SyncLater(tx, parent, ws.Name)
			return nil
		})
	})
}

func (t *Tenants) renewTenant(tx *kv.Tx, id logicalcluster.ID) error {
	lc, err := workspace.Cluster(&tx.Reader, t.deps.Clusters, id)
	if err != nil || lc == nil || directory.IsTenant(lc) {
		return err
	}
	if err := t.askForTenant(tx, id, lc); err != nil {
		return err
	}
	return t.deps.Clusters.Store.Put(tx, id, lc)
}

// tenantsKey says that the workspaces of storage format 1, which name no tenant, have been attended to.
var tenantsKey = kv.Meta.Key("tenants")

// AssignTenants gives each workspace of storage format 1 its tenant, once and in the background.
func (t *Tenants) AssignTenants(ctx context.Context) error {
	_, err := t.deps.DB.Update(ctx, func(tx *kv.Tx) error {
		begun, err := tx.Get(tenantsKey)
		if err == nil && begun == nil {
			tx.Put(tenantsKey, nil)
			t.assigning.AddAndRun(tx, "all")
		}
		return err
	})
	return err
}

// assignTenants can go in any order, since each change is passed down again.
func (t *Tenants) assignTenants(job *jobs.Job) error {
	begun, err := job.Get(tenantsKey)
	if err != nil || begun == nil {
		return err
	}
	return job.Walk(t.deps.Clusters.Store.Resource.All(), func(entry *kv.Entry) error {
		id := object.RefOf(entry.Key).Cluster
		if entry.Created < begun.Created {
			if err := job.Update(func(tx *kv.Tx) error { return t.dropUncheckedAnnotations(tx, id) }); err != nil {
				return err
			}
		}
		return job.Update(func(tx *kv.Tx) error { return t.renewTenant(tx, id) })
	})
}

// dropUncheckedAnnotations removes the admins' annotations that a workspace's own users were free to set under storage format 1.
func (t *Tenants) dropUncheckedAnnotations(tx *kv.Tx, id logicalcluster.ID) error {
	lc, err := workspace.Cluster(&tx.Reader, t.deps.Clusters, id)
	if err != nil || lc == nil {
		return err
	}
	before := len(lc.Annotations)
	delete(lc.Annotations, directory.TenantAnnotation)
	delete(lc.Annotations, limits.PolicyBytes.Annotation())
	if len(lc.Annotations) == before {
		return nil
	}
	return t.deps.Clusters.Store.Put(tx, id, lc)
}
