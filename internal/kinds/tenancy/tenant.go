package tenancy

import (
	"context"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/limits"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Each LogicalCluster names its tenant, so that a request needs nothing of its ancestors,
// which may be on other shards. This file passes that name down the tree.

// madeByAdminAnnotation is on a Workspace that a master made for another owner.
const madeByAdminAnnotation = "internal.tenancy.kcp.io/made-by-admin"

// tenantsKey says that the workspaces of storage format 1, which name no tenant, have been attended to.
var tenantsKey = kv.Meta.Key("tenants")

func (t *Tree) installTenants() {
	t.bequeathing = t.env.Jobs.Register("tenant", t.bequeathTenant)
	t.assigning = t.env.Jobs.Register("tenants", t.assignTenants)
}

// settleTenant is part of each write of a LogicalCluster that exists.
func (t *Tree) settleTenant(tx *kv.Tx, id logicalcluster.ID, old, lc *core.LogicalCluster) error {
	if directory.IsTenant(lc) {
		delete(lc.Annotations, directory.MemberAnnotation)
	} else if directory.IsTenant(old) {
		if err := t.askForTenant(tx, id, lc); err != nil {
			return err
		}
	}
	if lc.Annotations[directory.MemberAnnotation] != old.Annotations[directory.MemberAnnotation] {
		t.bequeathing.AddAndRun(tx, string(id))
	}
	return nil
}

// askForTenant gives a cluster its parent's tenant. If that is on another shard, its next order will.
func (t *Tree) askForTenant(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) error {
	if t.isLinked(lc) {
		t.tellParent(tx, id, lc.Spec.Owner)
		return nil
	}
	parent, err := t.clusters.Get(&tx.Reader, logicalcluster.ID(lc.Spec.Owner.Cluster))
	if parent != nil {
		inherit(lc, parent.Tenant)
	}
	return err
}

// inherit reports whether the parent's tenant is news to a cluster, and then makes it the cluster's.
func inherit(lc *core.LogicalCluster, tenant logicalcluster.ID) bool {
	if tenant == "" || directory.IsTenant(lc) || lc.Annotations[directory.MemberAnnotation] == string(tenant) {
		return false
	}
	object.Annotate(lc, directory.MemberAnnotation, string(tenant))
	return true
}

// bequeathTenant takes a cluster whose tenant has changed.
func (t *Tree) bequeathTenant(job *jobs.Job) error {
	parent := logicalcluster.ID(job.Args[0])
	return job.Walk(t.workspaces.Resource.In(parent, ""), func(entry *kv.Entry) error {
		ws, err := t.workspaces.Decode(job.Context(), entry)
		if err != nil || idOf(ws) == "" {
			return err
		}
		return job.Update(func(tx *kv.Tx) error {
			if t.env.Placement.Owns(idOf(ws)) {
				return t.renewTenant(tx, idOf(ws))
			}
			t.linking.Add(tx, string(parent), ws.Name)
			return nil
		})
	})
}

func (t *Tree) renewTenant(tx *kv.Tx, id logicalcluster.ID) error {
	lc, err := t.logicalCluster(&tx.Reader, id)
	if err != nil || lc == nil || directory.IsTenant(lc) {
		return err
	}
	if err := t.askForTenant(tx, id, lc); err != nil {
		return err
	}
	return t.clusters.Store.Put(tx, id, lc)
}

// AssignTenants gives each workspace of storage format 1 its tenant, once and in the background.
func (t *Tree) AssignTenants(ctx context.Context) error {
	return t.run(ctx, func(tx *kv.Tx) error {
		begun, err := tx.Get(tenantsKey)
		if err == nil && begun == nil {
			tx.Put(tenantsKey, nil)
			t.assigning.AddAndRun(tx, "all")
		}
		return err
	})
}

// assignTenants can go in any order, since each change is passed down again.
func (t *Tree) assignTenants(job *jobs.Job) error {
	begun, err := job.Get(tenantsKey)
	if err != nil || begun == nil {
		return err
	}
	return job.Walk(t.clusters.Store.Resource.All(), func(entry *kv.Entry) error {
		id := object.RefOf(entry.Key).Cluster
		if entry.Created < begun.Created {
			if err := job.Update(func(tx *kv.Tx) error { return t.dropUnguarded(tx, id) }); err != nil {
				return err
			}
		}
		return job.Update(func(tx *kv.Tx) error { return t.renewTenant(tx, id) })
	})
}

// dropUnguarded removes the admins' annotations that a workspace's own users were free to set under storage format 1.
func (t *Tree) dropUnguarded(tx *kv.Tx, id logicalcluster.ID) error {
	lc, err := t.logicalCluster(&tx.Reader, id)
	if err != nil || lc == nil {
		return err
	}
	before := len(lc.Annotations)
	delete(lc.Annotations, directory.TenantAnnotation)
	delete(lc.Annotations, limits.PolicyBytes.Annotation())
	if len(lc.Annotations) == before {
		return nil
	}
	return t.clusters.Store.Put(tx, id, lc)
}
