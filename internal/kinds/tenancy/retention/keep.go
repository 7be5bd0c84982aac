package retention

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Begin records that tx begins the deletion of a cluster, so that its content is kept as it is before that. The Workspace may be nil.
func (k *Retention) Begin(tx *kv.Tx, lc *core.LogicalCluster, ws *tenancy.Workspace) error {
	info, err := directory.Describe(lc)
	if err != nil || k.deps.For == 0 || ws == nil || object.Terminating(lc) {
		return err
	}
	if hidden, _ := tx.DB().IsHidden(string(info.ID)); hidden {
		return nil
	}
	begun := &record{
		deletion: deletion{logicalcluster.ID(lc.Spec.Owner.Cluster), ws.Name, info.ID, strconv.FormatInt(time.Now().UnixNano(), 10)},
		Tenant:   info.Tenant,
		Workspace: &tenancy.Workspace{
			ObjectMeta: metav1.ObjectMeta{Name: ws.Name, Labels: ws.Labels, Annotations: ws.Annotations}, Spec: ws.Spec,
		},
	}
	tx.Put(begun.ageKey(), nil)
	if len(lc.Status.Terminators) > 0 {
		k.keeping.Add(tx, string(info.ID)) // they may take longer than etcd keeps the past
	}
	return begun.put(tx, keeping)
}

var errOvertaken = errors.New("the record has changed")

// Keep returns once the content of a workspace that is being deleted has been copied, if it is to be.
func (k *Retention) Keep(job *jobs.Job, id logicalcluster.ID) error {
	lc, err := workspace.Cluster(job.Reader, k.deps.Clusters, id)
	if err != nil || lc == nil || lc.Spec.Owner == nil {
		return ignoreDamage(err)
	}
	all, err := listRecords(job.Reader, records.In(lc.Spec.Owner.Cluster, lc.Spec.Owner.Name, string(id)))
	if err != nil || len(all) == 0 || all[len(all)-1].State != keeping {
		return ignoreDamage(err)
	}
	begun := all[len(all)-1]
	job.LiftTimeout()
	err = k.copyContent(job, begun, begun.revision-1)
	if errors.Is(err, kv.ErrCompacted) { // nothing has been deleted yet, except by terminators
		err = k.copyContent(job, begun, 0)
	}
	switch {
	case errors.Is(err, errOvertaken):
		return nil
	case errors.Is(err, kv.ErrFull), errors.Is(err, kv.ErrTooLarge), kv.IsDamage(err):
		// Deletion is the way out of both a full store and damage, so it must not wait.
		klog.ErrorS(err, "The content of a deleted workspace cannot be kept", "cluster", id)
		return k.purge(job.Reader, begun.deletion)
	}
	return err
}

func ignoreDamage(err error) error {
	if kv.IsDamage(err) {
		return nil // it has been reported
	}
	return err
}

// copyContent leaves each value as it is stored, and so encrypted as it was.
func (k *Retention) copyContent(job *jobs.Job, begun *record, revision int64) error {
	view, err := k.deps.Transfers.View(job.Reader, begun.ID, revision)
	if err != nil {
		return err
	}
	attachments, err := view.Attachments()
	if err != nil {
		return err
	}
	begun.Objects = 0
	var last []*kv.Entry
	err = transfer.InPages(func(page []*kv.Entry) error {
		before := last
		last = page
		return k.write(job, begun, before, false)
	}, view.Keys([]kv.Key{k.deps.Clusters.Key(begun.ID)}), view.Content(), attachments)
	if err != nil {
		return err
	}
	return k.write(job, begun, last, true)
}

// write completes the record in the transaction of the last entry.
func (k *Retention) write(job *jobs.Job, begun *record, entries []*kv.Entry, last bool) error {
	for _, entry := range entries {
		if kv.Objects.Contains(entry.Key) {
			begun.Objects++
		}
	}
	for taken := 0; len(entries) > 0; entries = entries[taken:] {
		err := job.Update(func(tx *kv.Tx) error {
			if now, err := tx.Get(begun.key()); err != nil || now == nil || now.Revision != begun.revision {
				return cmp.Or(err, errOvertaken)
			}
			tx.Grows()
			for taken = 0; taken < len(entries) && tx.HasRoom(len(entries[taken].Value)); taken++ {
				if entry := entries[taken]; entry.Err() == nil { // a damaged one is lost already
					tx.Put(kv.Copy(begun.content(), entry.Key), entry.Value)
				}
			}
			if last && taken == len(entries) {
				return begun.put(tx, kept)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
