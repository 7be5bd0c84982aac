package directory

import (
	"slices"
	"time"

	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A tenant is a workspace with all that lies below it, down to other tenants. It has that workspace's id.
const (
	// TenantAnnotation is how an admin says that a workspace is a tenant of its own ("true") or is not ("false").
	TenantAnnotation = "coppice.dev/tenant"
	// MemberAnnotation holds, on every other workspace, the tenant that it belongs to.
	MemberAnnotation = "internal.tenancy.kcp.io/tenant"
)

// Members has the key <tenant>/<cluster> for each workspace of this shard that has a MemberAnnotation.
var Members = kv.Indexes.In("tenant")

// IsTenant reports whether a workspace is a tenant of its own. Unless an admin has said, that is
// one which has no parent, such as a home, or which an admin of the server made.
func IsTenant(lc *core.LogicalCluster) bool {
	if value, said := lc.Annotations[TenantAnnotation]; said && lc.Spec.Owner != nil {
		return value == "true"
	}
	creator := lc.Spec.CreatedBy
	return lc.Spec.Owner == nil || creator == nil || slices.Contains(creator.Groups, userinfo.Admins)
}

// IndexByTenant returns a LogicalCluster's key below Members, unless its workspace is a tenant itself.
func IndexByTenant(stored *object.Stored) ([]kv.Key, error) {
	meta, err := stored.Meta()
	if err != nil || meta.Annotations[MemberAnnotation] == "" {
		return nil, err
	}
	return []kv.Key{Members.Key(meta.Annotations[MemberAnnotation], string(stored.Cluster))}, nil
}

// TenantOf says whose share a caller from a workspace uses. For one on another shard the answer may be a
// minute old. If it cannot be told, the workspace stands for itself: that is no reason to refuse a request.
func (d *Directory) TenantOf(r *kv.Reader, id logicalcluster.ID) logicalcluster.ID {
	remote := !d.placement.Owns(id)
	if remote {
		if known, ok := d.remoteTenants.Get(id); ok {
			return known.(logicalcluster.ID)
		}
	}
	tenant := id
	if info, err := d.Get(r, id); err != nil {
		klog.V(2).InfoS("Cannot find a workspace's tenant", "cluster", id, "err", err)
	} else if info != nil {
		tenant = info.Tenant
	}
	if remote {
		d.remoteTenants.Add(id, tenant, time.Minute)
	}
	return tenant
}

// PayerOf is a jobs.PayerOf.
func (d *Directory) PayerOf(r *kv.Reader, cluster string) (kv.Payer, error) {
	if !d.placement.Owns(logicalcluster.ID(cluster)) {
		return "", nil
	}
	info, err := d.Get(r, logicalcluster.ID(cluster))
	switch {
	case info == nil:
		return "", err
	case info.Tenant == info.ID && info.Phase == core.PhaseDeleting:
		return "job:tenants that are going", nil // an admin may delete thousands at once
	}
	return kv.Payer(info.Tenant), nil
}
