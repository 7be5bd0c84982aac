package lifecycle

import (
	"cmp"
	"errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Protection passes the name of a protected workspace up the tree, so that a deletion needs to ask no descendant.
// A job writes it to the parent's LogicalCluster. From there it reaches the parent's Workspace like any other state, on any shard.
type Protection struct {
	clusters *directory.Directory
	passing  jobs.Kind
}

// NewProtection registers the job.
func NewProtection(queue *jobs.Queue, clusters *directory.Directory) *Protection {
	p := &Protection{clusters: clusters}
	p.passing = queue.Register("protect", p.passUp)
	return p
}

// ObserveWorkspace keeps workspace.Protections.
func (p *Protection) ObserveWorkspace(tx *kv.Tx, change object.Change) error {
	before, errOld := protectedPathOf(change.Old)
	after, errNew := protectedPathOf(change.New)
	if err := errors.Join(errOld, errNew); err != nil || before == after {
		return err
	}
	if key := workspace.Protections.Key(string(change.Cluster), change.Name); after == "" {
		tx.Delete(key)
	} else {
		tx.Put(key, []byte(after))
	}
	p.passing.AddAndRun(tx, string(change.Cluster))
	return nil
}

func protectedPathOf(ws *object.Stored) (string, error) {
	if ws == nil {
		return "", nil
	}
	meta, err := ws.Meta()
	if err != nil {
		return "", err
	}
	return workspace.ProtectedPath(meta), nil
}

func (p *Protection) passUp(job *jobs.Job) error {
	parent := logicalcluster.ID(job.Args[0])
	return job.Update(func(tx *kv.Tx) error {
		first, err := tx.Page(workspace.Protections.In(string(parent)), kv.PageOptions{Limit: 1})
		if err != nil {
			return err
		}
		err = p.clusters.Edit(tx, parent, func(lc *core.LogicalCluster) error {
			delete(lc.Annotations, workspace.ProtectedBelowAnnotation)
			if len(first.Entries) == 0 {
				return nil
			}
			object.Annotate(lc, workspace.ProtectedBelowAnnotation, string(first.Entries[0].Value))
			return first.Entries[0].Err()
		})
		// The page is no precondition. But whoever changes it adds the job again, which Finish notices.
		return cmp.Or(err, job.Finish(tx))
	})
}

// admitProtection refuses to delete a Workspace that is protected, and a protection that would have no effect.
func admitProtection(r *workspaceRequest) error {
	if r.New == nil {
		if path := workspace.ProtectedPath(r.Old); path != "" {
			return r.Forbid("%s", workspace.DescribeProtection(path))
		}
		return nil
	}
	switch value, set := r.New.Annotations[workspace.ProtectedAnnotation]; {
	case !set, r.Old != nil && value != "" && value == r.Old.Annotations[workspace.ProtectedAnnotation]:
	case value != "true" && value != "false":
		return r.Forbid(`the annotation %s must be "true" or "false"`, workspace.ProtectedAnnotation)
	case value == "true" && workspace.IsReleased(r.Old):
		return r.Forbid("it is too late to protect the workspace: its deletion has begun")
	}
	return nil
}
