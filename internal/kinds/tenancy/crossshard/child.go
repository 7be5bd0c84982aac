package crossshard

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// tombstoneLife is far longer than any request can be under way.
const tombstoneLife = 10 * time.Minute

// expireTombstone keeps its job open for that long. The job's own key is the tombstone.
func expireTombstone(job *jobs.Job) error {
	_, err := job.Age(tombstoneLife)
	return err
}

// links covers a key for each of this shard's clusters whose parent is on another.
var links = kv.Indexes.In("link")

func linkKey(id logicalcluster.ID, owner *core.LogicalClusterOwner) kv.Key {
	return links.Key(string(id), owner.Cluster, owner.Name)
}

// IsLinked reports whether a LogicalCluster's Workspace is on another shard.
func (l *Links) IsLinked(lc *core.LogicalCluster) bool {
	return lc.Spec.Owner != nil && !l.deps.Placement.Owns(logicalcluster.ID(lc.Spec.Owner.Cluster))
}

// Forget drops the link of a LogicalCluster that tx deletes, if it has one.
func (l *Links) Forget(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) {
	if l.IsLinked(lc) {
		tx.Delete(linkKey(id, lc.Spec.Owner))
	}
}

func (l *Links) handleSync(ctx context.Context, from joinfile.ID, request syncRequest) (syncResponse, error) {
	parentsShard, err := l.deps.Placement.Owner(ctx, logicalcluster.ID(request.Owner.Cluster))
	if err != nil {
		return syncResponse{}, err
	}
	if parentsShard != from.Name || !request.ID.IsGenerated() || !l.deps.Placement.Owns(request.ID) {
		return syncResponse{}, rpc.Refusal("the shard %q cannot send this one requests for the workspace %q", from.Name, request.ID)
	}
	// The response tells of every change that is made here to the LogicalCluster, so none of them needs a notification.
	r := l.deps.DB.Read(ctx).WithConsistency(kv.Fresh).OnBehalfOf(l.deps.Clusters.Key(request.ID))
	var blocked string
	_, err = kv.Update(r, func(tx *kv.Tx) (err error) {
		blocked, err = l.carryOut(tx, request)
		return err
	})
	if apierrors.IsConflict(err) || errors.Is(err, kv.ErrFull) {
		return syncResponse{Blocked: err.Error()}, nil
	} else if err != nil {
		return syncResponse{}, err
	}
	lc, err := workspace.Cluster(r, l.deps.Clusters, request.ID)
	return respond(request, lc, blocked), err
}

func (l *Links) carryOut(tx *kv.Tx, request syncRequest) (blocked string, _ error) {
	id := request.ID
	lc, err := workspace.Cluster(&tx.Reader, l.deps.Clusters, id)
	if err != nil {
		return "", err
	}
	var tombstone *kv.Entry
	if request.mayCreate() {
		if tombstone, err = tx.Get(l.tombstones.Key(string(id))); err != nil {
			return "", err
		}
	}
	if request.needsTombstone() {
		l.tombstones.Add(tx, string(id))
	}
	switch decide(request, lc, tombstone != nil) {
	case createCluster:
		tx.Grows()
		blocked, err = l.deps.Create(tx, id, request.Owner, *request.Template)
		if err == nil && blocked == "" && !l.deps.Placement.Owns(logicalcluster.ID(request.Owner.Cluster)) {
			tx.Put(linkKey(id, &request.Owner), nil)
		}
		return blocked, err
	case updateCluster:
		return "", l.deps.Clusters.Store.Put(tx, id, lc)
	case deleteCluster:
		l.announcing.Add(tx, l.deps.Placement.KnownOwner(logicalcluster.ID(request.Owner.Cluster)))
		if err := l.deps.Retain(tx, lc, request.Workspace); err != nil {
			return "", err
		}
		return "", l.deps.Clusters.Store.Remove(tx, id, "", core.LogicalClusterName)
	default:
		return "", nil
	}
}

// NotifyParent has the parent's shard look at a linked cluster that tx changes or deletes, unless that shard has asked for the change.
func (l *Links) NotifyParent(tx *kv.Tx, id logicalcluster.ID, owner *core.LogicalClusterOwner) {
	if !tx.IsOnBehalfOf(l.deps.Clusters.Key(id)) {
		l.notifying.AddAndRun(tx, string(id), owner.Cluster, owner.Name)
	}
}

// notify sends the notification for a link, given as its id, parent and name.
func (l *Links) notify(job *jobs.Job, link []string) error {
	n := notification{logicalcluster.ID(link[0]), logicalcluster.ID(link[1]), link[2]}
	var known bool
	err := l.deps.Placement.Ask(job.Context(), n.Parent, func(shard string) (err error) {
		if l.deps.Placement.Owns(n.Parent) { // one of the two has been moved
			known, err = l.handleNotification(job.Context(), l.deps.Peers.Self, n)
		} else {
			known, err = notifyMethod.Call(job.Context(), l.deps.Peers, shard, n)
		}
		return err
	})
	if err != nil && !errors.Is(err, rpc.ErrRemoved) {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		lc, err := workspace.Cluster(&tx.Reader, l.deps.Clusters, n.ID)
		if err != nil || lc == nil {
			return err
		}
		change := applyRecognition(lc, known)
		if change == keepPath {
			return nil
		}
		if !known {
			klog.InfoS("A workspace's parent has forgotten it; it is kept as an orphan, and can be reached by its id",
				"cluster", n.ID, "path", lc.Annotations[core.PathAnnotation])
		}
		path, _ := workspace.PathKeyOf(lc)
		if err := change.write(tx, path, n.ID); err != nil {
			return err
		}
		return l.deps.Clusters.Store.Put(tx, n.ID, lc)
	})
}

// verifyLinks sends a notification for each cluster whose parent is on the shard that the job names.
func (l *Links) verifyLinks(job *jobs.Job) error {
	return job.RetryIfShardDown(job.Walk(links, func(entry *kv.Entry) error {
		if link := links.Split(entry.Key); l.deps.Placement.KnownOwner(logicalcluster.ID(link[1])) == job.Args[0] {
			return l.notify(job, link)
		}
		return nil
	}))
}
