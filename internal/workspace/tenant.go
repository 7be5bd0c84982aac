package workspace

import (
	"context"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/limit"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

// Each LogicalCluster names its tenant, so that a request needs nothing of its ancestors,
// which may be on other shards. This file passes that name down the tree.

// madeByAdminAnnotation is on a Workspace that a master made for another owner.
const madeByAdminAnnotation = "internal.tenancy.kcp.io/made-by-admin"

// tenantsKey says that the workspaces of storage format 1, which name no tenant, have been attended to.
var tenantsKey = store.Meta.Key("tenants")

func (t *Tree) installTenants() {
	t.bequeathing = t.env.Jobs.Register("tenant", t.bequeathTenant)
	t.assigning = t.env.Jobs.Register("tenants", t.assignTenants)
}

// settleTenant is part of each write of a LogicalCluster that exists.
func (t *Tree) settleTenant(tx *store.Tx, id logical.ID, old, lc *core.LogicalCluster) error {
	if cluster.IsTenant(lc) {
		delete(lc.Annotations, cluster.MemberAnnotation)
	} else if cluster.IsTenant(old) {
		if err := t.askForTenant(tx, id, lc); err != nil {
			return err
		}
	}
	if lc.Annotations[cluster.MemberAnnotation] != old.Annotations[cluster.MemberAnnotation] {
		t.bequeathing.AddAndRun(tx, string(id))
	}
	return nil
}

// askForTenant gives a cluster its parent's tenant. If that is on another shard, its next order will.
func (t *Tree) askForTenant(tx *store.Tx, id logical.ID, lc *core.LogicalCluster) error {
	if t.isLinked(lc) {
		t.tellParent(tx, id, lc.Spec.Owner)
		return nil
	}
	parent, err := t.clusters.Get(&tx.Reader, logical.ID(lc.Spec.Owner.Cluster))
	if parent != nil {
		inherit(lc, parent.Tenant)
	}
	return err
}

// inherit reports whether the parent's tenant is news to a cluster, and then makes it the cluster's.
func inherit(lc *core.LogicalCluster, tenant logical.ID) bool {
	if tenant == "" || cluster.IsTenant(lc) || lc.Annotations[cluster.MemberAnnotation] == string(tenant) {
		return false
	}
	object.Annotate(lc, cluster.MemberAnnotation, string(tenant))
	return true
}

// bequeathTenant takes a cluster whose tenant has changed.
func (t *Tree) bequeathTenant(job *work.Job) error {
	parent := logical.ID(job.Args[0])
	return job.Walk(t.workspaces.Resource.In(parent, ""), func(entry *store.Entry) error {
		ws, err := t.workspaces.Decode(job.Context(), entry)
		if err != nil || idOf(ws) == "" {
			return err
		}
		return job.Update(func(tx *store.Tx) error {
			if t.env.Copies.Owns(idOf(ws)) {
				return t.renewTenant(tx, idOf(ws))
			}
			t.linking.Add(tx, string(parent), ws.Name)
			return nil
		})
	})
}

func (t *Tree) renewTenant(tx *store.Tx, id logical.ID) error {
	lc, err := t.logicalCluster(&tx.Reader, id)
	if err != nil || lc == nil || cluster.IsTenant(lc) {
		return err
	}
	if err := t.askForTenant(tx, id, lc); err != nil {
		return err
	}
	return t.clusters.Table.Put(tx, id, lc)
}

// AssignTenants gives each workspace of storage format 1 its tenant, once and in the background.
func (t *Tree) AssignTenants(ctx context.Context) error {
	return t.run(ctx, func(tx *store.Tx) error {
		begun, err := tx.Get(tenantsKey)
		if err == nil && begun == nil {
			tx.Put(tenantsKey, nil)
			t.assigning.AddAndRun(tx, "all")
		}
		return err
	})
}

// assignTenants can go in any order, since each change is passed down again.
func (t *Tree) assignTenants(job *work.Job) error {
	begun, err := job.Get(tenantsKey)
	if err != nil || begun == nil {
		return err
	}
	return job.Walk(t.clusters.Table.Resource.All(), func(entry *store.Entry) error {
		id := object.RefOf(entry.Key).Cluster
		if entry.Created < begun.Created {
			if err := job.Update(func(tx *store.Tx) error { return t.dropUnguarded(tx, id) }); err != nil {
				return err
			}
		}
		return job.Update(func(tx *store.Tx) error { return t.renewTenant(tx, id) })
	})
}

// dropUnguarded removes the admins' annotations that a workspace's own users were free to set under storage format 1.
func (t *Tree) dropUnguarded(tx *store.Tx, id logical.ID) error {
	lc, err := t.logicalCluster(&tx.Reader, id)
	if err != nil || lc == nil {
		return err
	}
	before := len(lc.Annotations)
	delete(lc.Annotations, cluster.TenantAnnotation)
	delete(lc.Annotations, limit.PolicyBytes.Annotation())
	if len(lc.Annotations) == before {
		return nil
	}
	return t.clusters.Table.Put(tx, id, lc)
}
