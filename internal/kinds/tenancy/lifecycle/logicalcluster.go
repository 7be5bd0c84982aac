package lifecycle

import (
	"k8s.io/apimachinery/pkg/api/equality"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// onClusterWrite runs inside each write of a LogicalCluster. It derives the state, acts on a new phase, and has the Workspace follow.
func (c *controller) onClusterWrite(tx *kv.Tx, id logicalcluster.ID, old, lc *core.LogicalCluster) error {
	if key, needed := workspace.PathKeyOf(lc); old == nil && needed {
		if err := workspace.TakePath(tx, key, id); err != nil {
			return err
		}
	}
	shard, err := c.deps.Shards.Own(&tx.Reader)
	if err != nil {
		return err
	}
	lc.Status.URL = workspace.URL(shard, id)
	if hidden, _ := tx.DB().IsHidden(string(id)); hidden && object.Terminating(lc) {
		lc.Status.Terminators = nil // they have never seen it
	}
	effect, err := workspace.Advance(old, lc, func(pending []core.Hook) []string { return c.describe(tx, pending) })
	if err != nil {
		return err
	}
	if err := c.carryOut(tx, id, effect); err != nil || old == nil {
		return err
	}
	if err := c.deps.Tenants.settle(tx, id, old, lc); err != nil {
		return err
	}
	return c.pushState(tx, id, old, lc)
}

func (c *controller) carryOut(tx *kv.Tx, id logicalcluster.ID, effect workspace.Effect) error {
	switch effect {
	case workspace.MaintainBindings:
		return c.deps.Content.RequestMaintenance(tx, id)
	case workspace.EndWatches:
		tx.Put(directory.DeactivationKey, nil)
	case workspace.DeleteContents:
		c.deleting.Add(tx, string(id))
	case workspace.NoEffect:
	}
	return nil
}

// describe names each initializer or terminator by the path of its type's workspace. One that this shard does not know keeps its id.
func (c *controller) describe(tx *kv.Tx, pending []core.Hook) (names []string) {
	r := tx.WithoutPreconditions().WithConsistency(kv.CopiesOnly)
	for _, name := range pending {
		names = append(names, c.deps.Types.Describe(r, workspacetype.ParseID(string(name))))
	}
	return names
}

// pushState carries a change of a LogicalCluster to its Workspace.
func (c *controller) pushState(tx *kv.Tx, id logicalcluster.ID, old, lc *core.LogicalCluster) error {
	const below = workspace.ProtectedBelowAnnotation
	if equality.Semantic.DeepEqual(old.Status, lc.Status) && old.Annotations[below] == lc.Annotations[below] {
		return nil
	}
	return c.editOwner(tx, id, lc, func(ws *tenancy.Workspace) { workspace.Mirror(ws, lc) })
}

// editOwner changes the Workspace that stands for a cluster, if there is one.
func (c *controller) editOwner(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster, change func(*tenancy.Workspace)) error {
	owner := lc.Spec.Owner
	if owner == nil {
		return nil
	}
	if c.deps.Links.IsLinked(lc) {
		c.deps.Links.NotifyParent(tx, id, owner)
		return nil
	}
	if tx.Writing(c.deps.Workspaces.Key(logicalcluster.ID(owner.Cluster), "", owner.Name)) {
		return nil // that write has caused this one, and takes over the state afterwards
	}
	ws, err := c.deps.Workspaces.Get(&tx.Reader, logicalcluster.ID(owner.Cluster), "", owner.Name)
	if err != nil || ws == nil || workspace.IDOf(ws) != id {
		return err
	}
	change(ws)
	return c.deps.Workspaces.Put(tx, logicalcluster.ID(owner.Cluster), ws)
}
