package retention

import (
	"cmp"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/klog/v2"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A workspace comes back with its id, so that bindings to its exports, tokens and kubeconfigs hold again. Its Workspace is made
// first, and asks for its cluster as a new one would. Its children then come back in the same way.

// recreate makes the Workspace of a record. It gets a new UID unless one is given,
// so that no late request to delete the former can reach it.
func (k *Retention) recreate(tx *kv.Tx, of *record, uid types.UID) error {
	parent, err := k.deps.Clusters.Get(&tx.Reader, of.Parent)
	if err != nil || parent == nil {
		return cmp.Or(err, errors.New("the parent has gone"))
	}
	ws := of.Workspace.DeepCopy()
	ws.Finalizers = []string{workspace.Finalizer}
	object.Annotate(ws, workspace.UndeleteAnnotation, of.Stamp)
	workspace.SetShard(ws, k.deps.Placement.KnownOwner(of.ID))
	if err := k.deps.Links.Start(tx, parent, ws); err != nil {
		return err
	}
	tx.Grows()
	store := k.deps.Workspaces
	ws.UID, ws.Generation, ws.CreationTimestamp = cmp.Or(uid, uuid.NewUUID()), 1, metav1.Now().Rfc3339Copy()
	stored := &object.Stored{Ref: store.Resource.Ref(of.Parent, "", ws.Name)}
	if stored.Value, err = store.Codec.Encode(ws); err == nil {
		_, err = k.deps.Objects.Write(tx, nil, stored)
	}
	return err
}

// Undelete takes the place of the creation of a cluster. It returns how far the cluster has come.
func (k *Retention) Undelete(
	tx *kv.Tx, id logicalcluster.ID, owner core.LogicalClusterOwner, template workspace.Template,
) (string, error) {
	const underWay = "Its content is being brought back"
	d := deletion{logicalcluster.ID(owner.Cluster), owner.Name, id, template.Annotations[workspace.UndeleteAnnotation]}
	found, errRecord := d.read(&tx.Reader)
	hidden, errHidden := tx.Get(kv.Hidden.Key(string(id)))
	former, errCluster := tx.Get(k.deps.Clusters.Key(id))
	switch err := errors.Join(errRecord, errHidden, errCluster); {
	case err != nil:
		return "", err
	case found == nil || found.State == purging:
		return "Its content is no longer kept. Delete this Workspace", nil
	case found.State != kept || hidden != nil || former != nil:
		return underWay, nil
	}
	if full, err := k.deps.Shards.TakeRoom(tx, id, string(owner.UID)); err != nil || full != "" {
		return full, err
	}
	found.Owner, found.ParentsTenant = owner, template.Tenant
	transfer.Seal{ID: id, Path: template.Path, Purpose: transfer.Undeleting}.Put(tx)
	k.undeleting.Add(tx, d.args()...)
	return underWay, found.put(tx, undeleting)
}

// Undeleting reports whether a cluster that is back still waits for its children. It must stay on its shard until then.
func Undeleting(lc *core.LogicalCluster) bool {
	return slices.Contains(lc.Status.Initializers, workspace.UndeleteInitializer)
}

var errAbandoned = errors.New("the Workspace has been deleted again")

func (k *Retention) undelete(job *jobs.Job) error {
	d := deletionOf(job.Args)
	found, errRecord := d.read(job.Reader)
	seal, errSeal := transfer.SealOf(job.Reader, d.ID)
	if err := errors.Join(errRecord, errSeal); err != nil || found == nil || found.State == kept {
		return err
	}
	if seal != nil && seal.Purpose == transfer.Undeleting {
		job.LiftTimeout()
		if err := k.bringContent(job, found, *seal); errors.Is(err, errAbandoned) {
			return job.Update(func(tx *kv.Tx) error {
				k.deps.Transfers.Discard(tx, d.ID, seal.Path)
				return cmp.Or(found.put(tx, kept), job.Finish(tx))
			})
		} else if err != nil {
			return job.RetryIfShardDown(err)
		}
	}
	if found.State == undeleting {
		if err := k.bringChildren(job, found); err != nil || job.Waiting() {
			return job.RetryIfShardDown(err)
		}
	}
	return k.purge(job.Reader, d)
}

// entries yields kept keys under the names that they had.
func (r *record) entries(reader *kv.Reader, below kv.Prefix) kv.Entries {
	return func(yield func(*kv.Entry, error) bool) {
		for entry, err := range reader.Scan(kv.Copy(r.content(), below)) {
			if err = cmp.Or(err, entry.Err()); err == nil {
				entry = &kv.Entry{Key: entry.Key[len(r.content()):], Value: entry.Value}
			}
			if !yield(entry, err) {
				return
			}
		}
	}
}

func (k *Retention) bringContent(job *jobs.Job, of *record, seal transfer.Seal) error {
	requireWanted := func(tx *kv.Tx) error {
		abandoned, err := k.deps.Links.Abandoned(tx, of.ID, of.Owner)
		if abandoned && err == nil {
			return errAbandoned
		}
		return err
	}
	if err := job.Update(requireWanted); err != nil {
		return err
	}
	var (
		lc          *core.LogicalCluster
		hasChildren bool
	)
	children := k.deps.Workspaces.Resource.In(of.ID, "")
	err := transfer.InPages(func(page []*kv.Entry) (err error) {
		page = slices.DeleteFunc(page, func(entry *kv.Entry) bool {
			if entry.Key == k.deps.Clusters.Key(of.ID) {
				lc, err = k.deps.Clusters.Store.Decode(job.Context(), entry)
				return true
			}
			if !children.Contains(entry.Key) {
				return workspace.Protections.Contains(entry.Key)
			}
			// A mount has no cluster to ask for, and comes back as any object does.
			child, errChild := k.deps.Workspaces.Decode(job.Context(), entry)
			hasCluster := errChild != nil || child.Spec.Mount == nil
			hasChildren = hasChildren || hasCluster
			return hasCluster
		})
		items, errItems := k.deps.Transfers.ItemsOf(job.Context(), page)
		if err := cmp.Or(err, errItems); err != nil {
			return err
		}
		return k.deps.Transfers.Stage(job.Reader, seal, items)
	}, of.entries(job.Reader, ""))
	if err != nil || lc == nil {
		return cmp.Or(err, errors.New("the LogicalCluster has not been kept"))
	}
	if err := revive(lc, of, hasChildren); err != nil {
		return err
	}
	return k.deps.Transfers.Reveal(job.Reader, seal, lc, requireWanted)
}

// revive gives a kept LogicalCluster to its new Workspace. It has a deletionTimestamp if it could be kept only after a compaction.
func revive(lc *core.LogicalCluster, of *record, hasChildren bool) error {
	lc.Spec.Owner, lc.DeletionTimestamp, lc.DeletionGracePeriodSeconds = &of.Owner, nil, nil
	lc.Status.Terminators = lc.Spec.Terminators
	lc.Status.Conditions = slices.DeleteFunc(lc.Status.Conditions, func(c conditions.Condition) bool {
		return c.Type == workspace.ContentDeleted
	})
	delete(lc.Annotations, workspace.ProtectedBelowAnnotation)
	workspace.InheritTenant(lc, of.ParentsTenant)
	if hasChildren && !Undeleting(lc) {
		lc.Status.Initializers = append(lc.Status.Initializers, workspace.UndeleteInitializer)
	}
	_, err := workspace.Advance(&core.LogicalCluster{}, lc, func(pending []core.Hook) (names []string) {
		for _, hook := range pending {
			names = append(names, string(hook))
		}
		return names
	})
	return err
}

// bringChildren keeps the job open until all that were deleted with the workspace are back.
func (k *Retention) bringChildren(job *jobs.Job, of *record) error {
	store, children := k.deps.Workspaces, k.deps.Workspaces.Resource.In(of.ID, "")
	lc, err := workspace.Cluster(job.Reader, k.deps.Clusters, of.ID)
	if moving, ok := errors.AsType[*kv.MovingError](err); ok && moving.Gone {
		lc, err = nil, nil // it had no children
	}
	if err != nil {
		return err
	}
	if lc != nil && !object.Terminating(lc) && Undeleting(lc) {
		if job.Checkpoint() == "" {
			job.LiftTimeout()
			for entry, err := range of.entries(job.Reader, children) {
				if err != nil {
					return err
				}
				if err := k.bringChild(job, of.ID, entry); err != nil {
					return err
				}
			}
			return job.ContinueFrom("waiting")
		}
		for entry, err := range job.Scan(children) {
			ws, errDecode := store.Decode(job.Context(), entry)
			if err := cmp.Or(err, errDecode); err != nil {
				return err
			}
			if ws.Annotations[workspace.UndeleteAnnotation] != "" ||
				slices.Contains(ws.Status.Initializers, workspace.UndeleteInitializer) {
				job.WaitFor(entry.Key, k.deps.Clusters.Key(of.ID))
				return nil
			}
		}
	}
	return job.Update(func(tx *kv.Tx) error {
		if err := of.put(tx, purging); err != nil || lc == nil {
			return err
		}
		return k.deps.Clusters.Edit(tx, of.ID, func(lc *core.LogicalCluster) error {
			workspace.RemoveInitializer(lc, workspace.UndeleteInitializer)
			return nil
		})
	})
}

// bringChild leaves out one that was going anyway, or that had no cluster yet. Objects that a child owns need its UID.
func (k *Retention) bringChild(job *jobs.Job, parent logicalcluster.ID, entry *kv.Entry) error {
	ws, err := k.deps.Workspaces.Decode(job.Context(), entry)
	if err != nil || object.Terminating(ws) || workspace.IDOf(ws) == "" {
		return err
	}
	shard, err := k.deps.Placement.Owner(job.Context(), workspace.IDOf(ws))
	if err != nil {
		return err
	}
	all, err := k.findOn(job.Context(), shard, string(parent), ws.Name, string(workspace.IDOf(ws)))
	if err != nil && !errors.Is(err, rpc.ErrRemoved) {
		return err
	}
	if len(all) == 0 || all[len(all)-1].State == purging {
		klog.InfoS("A child is not brought back, since its content is not kept", "parent", parent, "name", ws.Name)
		return nil
	}
	return job.Update(func(tx *kv.Tx) error {
		if present, err := tx.Get(entry.Key); err != nil || present != nil {
			return err
		}
		newest := all[len(all)-1]
		newest.Workspace.OwnerReferences = ws.OwnerReferences
		return k.recreate(tx, newest, ws.UID)
	})
}
