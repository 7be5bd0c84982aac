package tenancy

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// This file is the child's side of a link.

const (
	// linkedCondition is false on a LogicalCluster that its parent has forgotten.
	linkedCondition = "WorkspaceLinked"
	orphanLabel     = "internal.tenancy.kcp.io/orphaned"
	// tombstoneLife is far longer than any order can be under way.
	tombstoneLife = 10 * time.Minute
)

// links covers a key for each of this shard's clusters whose parent is on another.
var links = kv.Indexes.In("link")

func linkKey(id logicalcluster.ID, owner *core.LogicalClusterOwner) kv.Key {
	return links.Key(string(id), owner.Cluster, owner.Name)
}

func (t *Tree) isLinked(lc *core.LogicalCluster) bool {
	return lc.Spec.Owner != nil && !t.env.Placement.Owns(logicalcluster.ID(lc.Spec.Owner.Cluster))
}

func (t *Tree) installLinked() {
	queue, peers := t.env.Jobs, t.env.Peers
	t.noticing = queue.Register("notice", func(job *jobs.Job) error { return job.RetryIfShardDown(t.notify(job, job.Args)) })
	t.verifying = queue.Register("verify-links", t.verifyLinks)
	t.burying = queue.Register("tombstone", func(job *jobs.Job) error {
		_, err := job.Age(tombstoneLife)
		return err
	})
	orderMethod.Serve(peers, t.obey)
	t.installGreeting()
}

func (t *Tree) verifyLinks(job *jobs.Job) error {
	return job.RetryIfShardDown(job.Walk(links, func(entry *kv.Entry) error {
		if link := links.Split(entry.Key); t.env.Placement.KnownOwner(logicalcluster.ID(link[1])) == job.Args[0] {
			return t.notify(job, link)
		}
		return nil
	}))
}

// obeyingKey holds the id of the cluster whose order is being carried out. Its answer will tell of every change so far.
type obeyingKey struct{}

func (t *Tree) obey(ctx context.Context, from joinfile.ID, o order) (result outcome, _ error) {
	parentsShard, err := t.env.Placement.Owner(ctx, logicalcluster.ID(o.Owner.Cluster))
	if err != nil {
		return result, err
	}
	if parentsShard != from.Name || !o.ID.IsGenerated() || !t.env.Placement.Owns(o.ID) {
		return result, rpc.Refusal("the shard %q cannot give this one orders for the workspace %q", from.Name, o.ID)
	}
	r := t.env.Objects.DB.Read(context.WithValue(ctx, obeyingKey{}, o.ID)).WithConsistency(kv.Fresh)
	_, err = kv.Update(r, func(tx *kv.Tx) (err error) {
		result.Obstacle, err = t.carryOut(tx, o)
		return err
	})
	if apierrors.IsConflict(err) || errors.Is(err, kv.ErrFull) {
		return outcome{Obstacle: err.Error()}, nil
	} else if err != nil {
		return result, err
	}
	lc, err := t.logicalCluster(r, o.ID)
	if isOwnedBy(lc, o.Owner.UID) {
		result.Cluster = lc
	}
	return result, err
}

func (t *Tree) carryOut(tx *kv.Tx, o order) (obstacle string, _ error) {
	lc, err := t.logicalCluster(&tx.Reader, o.ID)
	if err != nil {
		return "", err
	}
	if o.Delete && o.Blueprint != nil {
		// An earlier order to create it may still be on its way.
		t.burying.Add(tx, string(o.ID))
	}
	switch owned := isOwnedBy(lc, o.Owner.UID); {
	case owned && o.Delete:
		t.greeting.Add(tx, t.env.Placement.KnownOwner(logicalcluster.ID(o.Owner.Cluster)))
		return "", t.clusters.Store.Remove(tx, o.ID, "", core.LogicalClusterName)
	case owned && inherit(lc, o.Tenant):
		if err := t.clusters.Store.Put(tx, o.ID, lc); err != nil {
			return "", err
		}
		fallthrough
	case owned && lc.Annotations[unavailableAnnotation] != o.Ailment:
		return "", t.setAilment(tx, o.ID, o.Ailment)
	case owned || o.Delete || o.Blueprint == nil:
		return "", nil
	}
	if tombstone, err := tx.Get(t.burying.Key(string(o.ID))); err != nil || tombstone != nil {
		return "", err
	}
	tx.Grows()
	if obstacle, err := t.createFor(tx, o.ID, o.Owner, *o.Blueprint); err != nil || obstacle != "" {
		return obstacle, err
	}
	tx.Put(linkKey(o.ID, &o.Owner), nil)
	return "", nil
}

// tellParent has the parent's shard look at a cluster that tx changes or deletes.
func (t *Tree) tellParent(tx *kv.Tx, id logicalcluster.ID, owner *core.LogicalClusterOwner) {
	if tx.Context().Value(obeyingKey{}) != id {
		t.noticing.AddAndRun(tx, string(id), owner.Cluster, owner.Name)
	}
}

// notify sends the notice for a link, given as its id, parent and name. A cluster
// that its parent does not know is kept, and says so: only an order deletes one.
func (t *Tree) notify(job *jobs.Job, link []string) error {
	n := notice{logicalcluster.ID(link[0]), logicalcluster.ID(link[1]), link[2]}
	shard, err := t.env.Placement.Owner(job.Context(), n.Parent)
	if err != nil {
		return err
	}
	known, err := noticeMethod.Call(job.Context(), t.env.Peers, shard, n)
	if err != nil && !errors.Is(err, rpc.ErrRemoved) {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		lc, err := t.logicalCluster(&tx.Reader, n.ID)
		if err != nil || lc == nil || known == (lc.Status.Conditions.Get(linkedCondition) == nil) {
			return err
		}
		if err := relink(tx, n.ID, lc, known); err != nil {
			return err
		}
		return t.clusters.Store.Put(tx, n.ID, lc)
	})
}

// relink takes an orphan's path from it, since the parent may give the name to another, and gives it back if the parent returns.
func relink(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster, known bool) error {
	key, _ := pathKeyOf(lc)
	if known {
		delete(lc.Labels, orphanLabel)
		lc.Status.Conditions = slices.DeleteFunc(lc.Status.Conditions,
			func(c conditions.Condition) bool { return c.Type == linkedCondition })
		tx.Put(key, []byte(id))
		return nil
	}
	klog.InfoS("A workspace's parent has forgotten it; it is kept as an orphan, and can be reached by its id",
		"cluster", id, "path", lc.Annotations[core.PathAnnotation])
	object.Label(lc, orphanLabel, "true")
	lc.Status.Conditions.MarkFalse(linkedCondition, "Orphaned", conditions.SeverityWarning,
		"No Workspace stands for this cluster, as after a restore of its parent's shard. It is kept until an admin deletes it")
	return freePath(tx, key, id)
}
