package lifecycle

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/initialcontent"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Creator makes the LogicalClusters of new workspaces on this shard.
type Creator struct {
	Peers      *rpc.Peers
	Copies     *replication.Replicator
	Clusters   *directory.Directory
	Workspaces *object.TypedStore[tenancy.Workspace]
	Types      *workspacetype.Types
	Content    *initialcontent.Populator
	Shards     *scheduling.Shards
	// Undelete begins to bring a deleted cluster back, in place of a new one, and says how far that has come.
	Undelete func(tx *kv.Tx, id logicalcluster.ID, owner core.LogicalClusterOwner, template workspace.Template) (string, error)
	// Hide prepares a new cluster for a snapshot.
	Hide func(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster)
}

// CreateFor makes a Workspace's LogicalCluster on this shard, or says what stands in the way.
func (c *Creator) CreateFor(
	tx *kv.Tx, id logicalcluster.ID, owner core.LogicalClusterOwner, template workspace.Template,
) (blocked string, err error) {
	if template.Annotations[workspace.UndeleteAnnotation] != "" {
		return c.Undelete(tx, id, owner, template)
	}
	types, err := c.Types.LoadPinned(tx.WithoutPreconditions(), workspacetype.Pinned(template.Annotations))
	if missing, ok := errors.AsType[workspacetype.UnusableError](err); ok {
		return missing.Error(), nil
	} else if err != nil {
		return "", err
	}
	creator, err := workspace.DecodeOwner(template.Annotations)
	if err != nil {
		return "", err
	}
	if taken, err := tx.Get(c.Clusters.Key(id)); err != nil {
		return "", err
	} else if taken != nil {
		return "", apierrors.NewConflict(c.Workspaces.Resource.GroupResource(), owner.Name, fmt.Errorf("the id %s is in use", id))
	}
	if full, err := c.Shards.TakeRoom(tx, id, string(owner.UID)); err != nil || full != "" {
		return full, err
	}
	if err := c.keepTypes(tx, types); err != nil {
		return "", err
	}
	lc := c.newLogicalCluster(template.Path, types, creator)
	lc.Spec.Owner = &owner
	if groups, required := template.Annotations[directory.RequiredGroupsAnnotation]; required {
		object.Annotate(lc, directory.RequiredGroupsAnnotation, groups)
	}
	if template.Annotations[workspace.MadeByAdminAnnotation] != "" {
		object.Annotate(lc, directory.TenantAnnotation, "true")
	}
	if template.Annotations[workspace.RestoreAnnotation] == "true" {
		c.Hide(tx, id, lc)
	}
	workspace.InheritTenant(lc, template.Tenant)
	return "", c.Content.Create(tx, id, lc)
}

// CreateWithoutParent makes a LogicalCluster that no Workspace stands for.
func (c *Creator) CreateWithoutParent(
	tx *kv.Tx, id logicalcluster.ID, path logicalcluster.Path, types workspacetype.Lineage, owner user.Info,
) error {
	if full, err := c.Shards.TakeRoom(tx, id, string(id)); err != nil {
		return err
	} else if full != "" {
		return apierrors.NewForbidden(c.Workspaces.Resource.GroupResource(), string(path), errors.New(full))
	}
	if err := c.keepTypes(tx, types); err != nil {
		return err
	}
	return c.Content.Create(tx, id, c.newLogicalCluster(path, types, workspace.UserInfo(owner)))
}

func (c *Creator) keepTypes(tx *kv.Tx, types workspacetype.Lineage) error {
	for _, found := range types {
		if err := c.Copies.Keep(&tx.Reader, directory.ReplicationSet(found.Home.ID), found.ID().ReplicationSet()); err != nil {
			return err
		}
	}
	return nil
}

func (c *Creator) newLogicalCluster(path logicalcluster.Path, types workspacetype.Lineage, owner *core.UserInfo) *core.LogicalCluster {
	lc := &core.LogicalCluster{
		ObjectMeta: metav1.ObjectMeta{Name: core.LogicalClusterName, Annotations: map[string]string{
			core.PathAnnotation: string(path), workspace.TypeAnnotation: types.Own().String(),
			workspace.LineageAnnotation: types.Pinned(), workspace.ShardAnnotation: c.Peers.Self.Name,
		}},
		Spec: core.LogicalClusterSpec{CreatedBy: owner},
	}
	lc.Spec.Initializers, lc.Spec.Terminators = types.Controllers()
	if owner != nil {
		object.Annotate(lc, workspace.OwnerAnnotation, workspace.EncodeOwner(owner))
	}
	return lc
}
