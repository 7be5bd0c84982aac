package tenancy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A Workspace and a LogicalCluster on different shards are linked. The parent's
// side, which is this file, sends orders that can be repeated and mirrors each
// answer. The child's side only ever asks for another order. Each side records
// a job with its change, so a crash of either loses nothing.

// order says what a Workspace wants of its LogicalCluster.
type order struct {
	ID    logicalcluster.ID        `json:"id"`
	Owner core.LogicalClusterOwner `json:"owner"`
	// Blueprint is set until the cluster has been heard of.
	Blueprint *blueprint `json:"blueprint,omitempty"`
	Ailment   string     `json:"ailment,omitempty"`
	Delete    bool       `json:"delete,omitempty"`
	// Tenant is the parent's.
	Tenant logicalcluster.ID `json:"tenant,omitempty"`
}

// outcome has no Cluster if there is none with the order's owner.
type outcome struct {
	Cluster *core.LogicalCluster `json:"cluster,omitempty"`
	// Obstacle says why it could not be made.
	Obstacle string `json:"obstacle,omitempty"`
}

// notice asks a parent's shard to look at a cluster again.
type notice struct {
	ID     logicalcluster.ID `json:"id"`
	Parent logicalcluster.ID `json:"parent"`
	Name   string            `json:"name"`
}

var (
	orderMethod = rpc.Method[order, outcome]{Name: "order"}
	// noticeMethod answers whether a Workspace stands for the cluster.
	noticeMethod = rpc.Method[notice, bool]{Name: "notice"}
)

func (t *Tree) installLinks() {
	t.linking = t.env.Jobs.Register("link", func(job *jobs.Job) error {
		ws, err := t.link(job.Reader, job.Update, logicalcluster.ID(job.Args[0]), job.Args[1])
		if ws != nil && unheardOf(ws) {
			job.RetryAfter(jobs.PollEvery)
		}
		return job.RetryIfShardDown(err)
	})
	noticeMethod.Serve(t.env.Peers, t.answerNotice)
	t.installLinked()
}

func unheardOf(ws *tenancy.Workspace) bool { return ws.Status.Phase == core.PhaseScheduling }

func isLetGo(ws *tenancy.Workspace) bool {
	return ws != nil && object.Terminating(ws) && len(otherFinalizers(ws)) == 0
}

// startLink records the wish for a cluster on another shard, which a job fulfils before the request returns.
func (t *Tree) startLink(tx *kv.Tx, parent *directory.Info, ws *tenancy.Workspace) error {
	if err := takePath(tx, directory.PathKey(parent.Path.Join(ws.Name)), idOf(ws)); err != nil {
		return err
	}
	ws.Status.Phase = core.PhaseScheduling
	object.Label(ws, phaseLabel, string(ws.Status.Phase))
	ws.Status.Conditions.MarkFalse(scheduled, "WaitingForShard", conditions.SeverityInfo,
		fmt.Sprintf("The shard %q has not answered yet", ws.Annotations[shardAnnotation]))
	t.linking.AddAndRun(tx, string(parent.ID), ws.Name)
	t.greeting.Add(tx, ws.Annotations[shardAnnotation])
	return nil
}

func (t *Tree) onLinkedWrite(tx *kv.Tx, parent logicalcluster.ID, old, ws *tenancy.Workspace) {
	if !slices.Contains(ws.Finalizers, workspaceFinalizer) {
		return
	}
	if (object.Terminating(ws) && !isLetGo(old) && letGo(ws)) || ailment(ws) != ailment(old) {
		t.linking.AddAndRun(tx, string(parent), ws.Name)
	}
}

func (t *Tree) answerNotice(ctx context.Context, _ joinfile.ID, n notice) (bool, error) {
	db := t.env.Objects.DB
	if ws, err := t.workspaces.Get(db.Read(ctx), n.Parent, "", n.Name); err != nil || ws == nil || idOf(ws) != n.ID {
		return false, err
	}
	_, err := t.link(db.Read(ctx), func(attempt func(*kv.Tx) error) error {
		_, err := db.Update(ctx, attempt)
		return err
	}, n.Parent, n.Name)
	return true, err
}

// link sends a Workspace's order and mirrors the outcome. It repeats until an outcome changes
// nothing: two may run at once, and the last to write so looks again. It returns the Workspace, or nil.
func (t *Tree) link(
	r *kv.Reader, update func(func(*kv.Tx) error) error, parentID logicalcluster.ID, name string,
) (*tenancy.Workspace, error) {
	for before, tenant := "", logicalcluster.ID(""); ; {
		ws, errWorkspace := t.workspaces.Get(r, parentID, "", name)
		parent, errParent := t.clusters.Get(r, parentID)
		if err := errors.Join(errWorkspace, errParent); err != nil || ws == nil || parent == nil || t.env.Placement.Owns(idOf(ws)) {
			return nil, err
		}
		if ws.ResourceVersion == before && parent.Tenant == tenant {
			return ws, nil
		}
		before, tenant = ws.ResourceVersion, parent.Tenant
		next := order{ID: idOf(ws), Owner: ownerOf(parentID, ws), Ailment: ailment(ws), Delete: isLetGo(ws), Tenant: parent.Tenant}
		if unheardOf(ws) {
			next.Blueprint = new(blueprintOf(parent, ws))
		}
		result, err := orderMethod.Call(r.Context(), t.env.Peers, ws.Annotations[shardAnnotation], next)
		if err != nil && !errors.Is(err, rpc.ErrRemoved) {
			return nil, err
		}
		err = update(func(tx *kv.Tx) error {
			return t.workspaces.Edit(tx, parentID, "", name, func(now *tenancy.Workspace) error {
				if now.ResourceVersion != ws.ResourceVersion {
					return nil
				}
				return takeOutcome(tx, parent, now, result)
			})
		})
		if err != nil {
			return nil, err
		}
	}
}

func takeOutcome(tx *kv.Tx, parent *directory.Info, ws *tenancy.Workspace, result outcome) error {
	switch {
	case result.Cluster != nil:
		ws.Status.Conditions.MarkTrue(scheduled)
		mirror(ws, result.Cluster)
		if !slices.Contains(ws.Finalizers, workspaceFinalizer) && !object.Terminating(ws) {
			// It had been given up with its shard, which has returned or has been restored.
			ws.Finalizers = append(ws.Finalizers, workspaceFinalizer)
			tx.Put(directory.PathKey(parent.Path.Join(ws.Name)), []byte(idOf(ws)))
		}
	case result.Obstacle != "":
		ws.Status.Conditions.MarkFalse(scheduled, "Unschedulable", conditions.SeverityError,
			"The shard cannot take the workspace: "+result.Obstacle)
	default:
		outlive(ws)
		return freePath(tx, directory.PathKey(parent.Path.Join(ws.Name)), idOf(ws))
	}
	return nil
}
