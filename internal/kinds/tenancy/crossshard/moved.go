package crossshard

import (
	"cmp"
	"errors"
	"slices"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A move can part a Workspace from its LogicalCluster, or bring the two together.

// Relink keeps the keys that lie between a Workspace and its LogicalCluster true to which of the two this store holds.
// The transaction must know of no other shard, so that a copy which is on its way in or out counts too.
func (l *Links) Relink(tx *kv.Tx, id logicalcluster.ID, owner core.LogicalClusterOwner, path logicalcluster.Path) error {
	cluster, errCluster := tx.Get(l.deps.Clusters.Key(id))
	stored, errWorkspace := l.deps.Workspaces.Objects().GetAsStored(&tx.Reader,
		l.deps.Workspaces.Resource.Ref(logicalcluster.ID(owner.Cluster), "", owner.Name))
	ws, err := l.deps.Workspaces.Open(stored)
	if err := errors.Join(errCluster, errWorkspace, err); err != nil {
		return err
	}
	hasWorkspace := ws != nil && workspace.IDOf(ws) == id && slices.Contains(ws.Finalizers, workspace.Finalizer)
	if cluster != nil && !hasWorkspace {
		tx.Put(linkKey(id, &owner), nil)
	} else {
		tx.Delete(linkKey(id, &owner))
	}
	if cluster == nil && !hasWorkspace {
		return workspace.FreePath(tx, directory.PathKey(path), id)
	}
	tx.Put(directory.PathKey(path), []byte(id))
	return nil
}

// RelinkCluster is Relink for a LogicalCluster that tx has placed or erased. An orphan has no path.
func (l *Links) RelinkCluster(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) error {
	if lc.Spec.Owner == nil {
		return nil
	}
	path := logicalcluster.Path(lc.Annotations[core.PathAnnotation])
	before, err := tx.Get(directory.PathKey(path))
	if err = cmp.Or(err, l.Relink(tx, id, *lc.Spec.Owner, path)); err != nil || lc.Status.Conditions.Get(linkedCondition) == nil {
		return err
	}
	if before == nil {
		tx.Delete(directory.PathKey(path))
	} else {
		tx.Put(before.Key, before.Value)
	}
	return nil
}

// NotifyLater has the Workspace of a cluster that has come to this shard look at it, wherever that is.
func (l *Links) NotifyLater(tx *kv.Tx, id logicalcluster.ID, owner *core.LogicalClusterOwner) {
	l.notifying.Add(tx, string(id), owner.Cluster, owner.Name)
	if shard := l.deps.Placement.KnownOwner(logicalcluster.ID(owner.Cluster)); shard != l.deps.Peers.Self.Name {
		l.announcing.Add(tx, shard)
	}
}

// Abandoned reports whether the Workspace that asked for a cluster has been deleted before that came to be.
// The transaction may know of no other shard.
func (l *Links) Abandoned(tx *kv.Tx, id logicalcluster.ID, owner core.LogicalClusterOwner) (bool, error) {
	if parent := logicalcluster.ID(owner.Cluster); l.deps.Placement.Owns(parent) {
		ws, err := l.deps.Workspaces.Get(&tx.Reader, parent, "", owner.Name)
		return ws == nil || ws.UID != owner.UID || object.Terminating(ws), err
	}
	tombstone, err := tx.Get(l.tombstones.Key(string(id)))
	return tombstone != nil, err
}

// syncHere is a request and its response in one transaction, for a Workspace whose cluster is on this shard.
// It returns the Workspace, or nil.
func (l *Links) syncHere(tx *kv.Tx, parent *directory.Info, name string) (*tenancy.Workspace, error) {
	ws, err := l.deps.Workspaces.Get(&tx.Reader, parent.ID, "", name)
	if err != nil || ws == nil || workspace.IDOf(ws) == "" {
		return nil, err
	}
	request, path := nextRequest(parent, ws), directory.PathKey(parent.Path.Join(name))
	lc, err := workspace.Cluster(&tx.Reader, l.deps.Clusters, request.ID)
	if lc != nil {
		request.Delete = false // the write of the Workspace begins that
	} else if err == nil {
		err = workspace.FreePath(tx, path, request.ID) // a LogicalCluster takes it for itself
	}
	if err != nil {
		return nil, err
	}
	blocked, err := l.carryOut(tx, request)
	if err == nil {
		lc, err = workspace.Cluster(&tx.Reader, l.deps.Clusters, request.ID)
	}
	if err != nil {
		return nil, err
	}
	err = l.deps.Workspaces.Edit(tx, parent.ID, "", name, func(now *tenancy.Workspace) error {
		ws = now
		return applyResponse(now, now.ResourceVersion, respond(request, lc, blocked)).write(tx, path, request.ID)
	})
	return ws, err
}
