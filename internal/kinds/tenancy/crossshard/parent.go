package crossshard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Start records a Workspace's wish for a cluster on another shard, which a job fulfils before the request returns.
func (l *Links) Start(tx *kv.Tx, parent *directory.Info, ws *tenancy.Workspace) error {
	if err := workspace.TakePath(tx, directory.PathKey(parent.Path.Join(ws.Name)), workspace.IDOf(ws)); err != nil {
		return err
	}
	shard := ws.Annotations[workspace.ShardAnnotation]
	workspace.ReportUnscheduled(ws, "WaitingForShard", conditions.SeverityInfo, fmt.Sprintf("The shard %q has not answered yet", shard))
	l.syncing.AddAndRun(tx, string(parent.ID), ws.Name)
	if shard != l.deps.Peers.Self.Name {
		l.announcing.Add(tx, shard)
	}
	return nil
}

// OnWorkspaceWrite sees each update of a Workspace whose LogicalCluster is on another shard.
func (l *Links) OnWorkspaceWrite(tx *kv.Tx, parent logicalcluster.ID, old, ws *tenancy.Workspace) {
	if old == nil || !slices.Contains(ws.Finalizers, workspace.Finalizer) {
		return
	}
	if object.Terminating(ws) && !workspace.IsReleased(old) {
		workspace.ReportFinalizers(ws)
	}
	if needsSync(old, ws) {
		l.syncing.AddAndRun(tx, string(parent), ws.Name)
	}
}

// SyncLater has a request sent for a Workspace in the background.
func (l *Links) SyncLater(tx *kv.Tx, parent logicalcluster.ID, name string) {
	l.syncing.Add(tx, string(parent), name)
}

func (l *Links) syncInJob(job *jobs.Job) error {
	ws, err := l.sync(job.Reader, job.Update, logicalcluster.ID(job.Args[0]), job.Args[1])
	if ws != nil && isUnconfirmed(ws) {
		job.RetryAfter(jobs.PollEvery)
	}
	return job.RetryIfShardDown(err)
}

// verifyChildren sends a request for each Workspace whose cluster is on the shard that the job names, which may have lost it.
func (l *Links) verifyChildren(job *jobs.Job) error {
	return job.RetryIfShardDown(job.Walk(kv.Paths, func(entry *kv.Entry) error {
		if err := entry.Err(); err != nil || l.deps.Placement.KnownOwner(logicalcluster.ID(entry.Value)) != job.Args[0] {
			return err
		}
		path := logicalcluster.Path(kv.Paths.Split(entry.Key)[0])
		above, _ := path.Parent()
		parent, err := l.deps.Clusters.Follow(job.Reader, above)
		if err != nil || parent.Rest != "" || !l.deps.Placement.Owns(parent.ID) {
			return err
		}
		ws, err := l.deps.Workspaces.Get(job.Reader, parent.ID, "", string(path[len(above)+1:]))
		if ws != nil && !isUnconfirmed(ws) { // which has a job of its own, and perhaps a client that waits for that
			_, err = l.sync(job.Reader, job.Update, parent.ID, ws.Name)
		}
		return err
	}))
}

func (l *Links) handleNotification(ctx context.Context, _ joinfile.ID, n notification) (bool, error) {
	db := l.deps.DB
	if ws, err := l.deps.Workspaces.Get(db.Read(ctx), n.Parent, "", n.Name); err != nil || ws == nil || workspace.IDOf(ws) != n.ID {
		return false, err
	}
	_, err := l.sync(db.Read(ctx), func(attempt func(*kv.Tx) error) error {
		_, err := db.Update(ctx, attempt)
		return err
	}, n.Parent, n.Name)
	return true, err
}

// sync sends a Workspace's request and mirrors the response. It repeats until a response changes
// nothing: two may run at once, and the last to write so looks again. It returns the Workspace, or nil.
func (l *Links) sync(
	r *kv.Reader, update func(func(*kv.Tx) error) error, parentID logicalcluster.ID, name string,
) (*tenancy.Workspace, error) {
	var (
		askedAt string
		tenant  logicalcluster.ID
	)
	for {
		ws, errWorkspace := l.deps.Workspaces.Get(r, parentID, "", name)
		parent, errParent := l.deps.Clusters.Get(r, parentID)
		if err := errors.Join(errWorkspace, errParent); err != nil || ws == nil || parent == nil {
			return nil, err
		}
		if l.deps.Placement.Owns(workspace.IDOf(ws)) {
			err := update(func(tx *kv.Tx) (err error) {
				ws, err = l.syncHere(tx, parent, name)
				return err
			})
			return ws, err
		}
		if ws.ResourceVersion == askedAt && parent.Tenant == tenant {
			return ws, nil
		}
		askedAt, tenant = ws.ResourceVersion, parent.Tenant
		var response syncResponse
		err := l.ask(r.Context(), workspace.IDOf(ws), func(shard string) (err error) {
			response, err = syncMethod.Call(r.Context(), l.deps.Peers, shard, nextRequest(parent, ws))
			return err
		})
		if err != nil && !errors.Is(err, rpc.ErrRemoved) {
			return nil, err
		}
		err = update(func(tx *kv.Tx) error {
			return l.deps.Workspaces.Edit(tx, parentID, "", name, func(now *tenancy.Workspace) error {
				return applyResponse(now, askedAt, response).write(tx, directory.PathKey(parent.Path.Join(name)), workspace.IDOf(now))
			})
		})
		if err != nil {
			return nil, err
		}
	}
}

// ask calls the other shard that has a workspace. If that has just arrived here, the caller's job runs again.
func (l *Links) ask(ctx context.Context, id logicalcluster.ID, call func(shard string) error) error {
	return l.deps.Placement.Ask(ctx, id, func(shard string) error {
		if shard == l.deps.Peers.Self.Name {
			return &kv.MovingError{Cluster: string(id)}
		}
		return call(shard)
	})
}

func (c pathChange) write(tx *kv.Tx, path kv.Key, id logicalcluster.ID) error {
	if c == releasePath {
		return workspace.FreePath(tx, path, id)
	}
	if c == restorePath {
		tx.Put(path, []byte(id))
	}
	return nil
}
