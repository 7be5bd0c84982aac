package move

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// failureLife is how long a failed move is remembered for its migration.
const failureLife = time.Minute

// departure is one run of the job that takes a workspace away.
type departure struct {
	*Mover
	id logicalcluster.ID
	// job knows of no other shard, so that neither the freeze nor the seal holds it up.
	job    *jobs.Job
	record *record
}

func (m *Mover) leave(job *jobs.Job) (err error) {
	job.LiftTimeout()
	job.Reader = job.WithoutRemote()
	d := &departure{Mover: m, id: logicalcluster.ID(job.Args[0]), job: job}
	if d.record, err = readRecord(job.Reader, d.id); err != nil || d.record == nil {
		return err
	}
	for _, step := range []struct {
		phase migrationv1alpha1.Phase
		run   func() error
	}{
		{migrationv1alpha1.PhaseMigrating, d.migrate},
		{migrationv1alpha1.PhaseDestinationFinalize, d.handOver},
		{migrationv1alpha1.PhaseOriginCleanup, d.cleanUp},
		{migrationv1alpha1.PhaseFailed, d.forget},
	} {
		if d.record.Phase != step.phase {
			continue
		}
		if err := step.run(); err != nil {
			return d.tryAgain(err)
		}
	}
	return nil
}

func (d *departure) log(step string) {
	klog.V(2).InfoS("Moving a workspace", "cluster", d.id, "to", d.record.To, "step", step)
}

// edit changes the record, which must still be that of this move and in this phase.
func (d *departure) edit(change func(*kv.Tx, *record) error) error {
	var next *record
	err := d.job.Update(func(tx *kv.Tx) (err error) {
		if next, err = readRecord(&tx.Reader, d.id); err != nil {
			return err
		}
		if next == nil || next.Ticket != d.record.Ticket || next.Phase != d.record.Phase {
			return errors.New("the move has gone on elsewhere")
		}
		if err := change(tx, next); err != nil {
			return err
		}
		return next.put(tx, d.id)
	})
	if err == nil {
		d.record = next
	}
	return err
}

// tryAgain shows the migration what is in the way. A shard's outage is no failure of the job.
func (d *departure) tryAgain(cause error) error {
	if trouble := fmt.Sprintf("%.1000s", cause); trouble != d.record.Trouble && d.record.isOpen() {
		err := d.edit(func(_ *kv.Tx, next *record) error {
			next.Trouble = trouble
			return nil
		})
		if err != nil {
			return errors.Join(cause, err)
		}
	}
	if _, down := errors.AsType[*kv.Outage](cause); down && d.record.Phase == migrationv1alpha1.PhaseDestinationFinalize {
		d.job.RetryAfter(jobs.PollEvery / 8) // nobody serves the workspace meanwhile
		return nil
	}
	return d.job.RetryIfShardDown(cause)
}

// migrate makes one attempt. Whatever ends that, the workspace can be written afterwards.
func (d *departure) migrate() error {
	const soon = 20 * time.Millisecond
	if err := d.thaw(); err != nil {
		return err
	}
	settling, err := d.job.Get(d.deps.Transfers.SettlingKey(d.id))
	if err != nil {
		return err
	}
	if d.record.Aborted {
		return d.fail(abortedTrouble)
	} else if settling != nil {
		d.job.RetryAfter(soon)
		return nil
	}
	select {
	case d.copying <- struct{}{}:
		err = d.copyAndCommit()
		<-d.copying
	default:
		d.job.RetryAfter(soon)
	}
	if err == nil {
		return nil
	}
	if err := d.thaw(); err != nil {
		return err
	}
	if _, final := errors.AsType[refusal](err); final || errors.Is(err, rpc.ErrRemoved) || kv.IsDamage(err) {
		return d.fail(err.Error())
	}
	return err
}

func (d *departure) fail(trouble string) error {
	return d.edit(func(_ *kv.Tx, next *record) error {
		next.Phase, next.Trouble = migrationv1alpha1.PhaseFailed, trouble
		return nil
	})
}

func (d *departure) freeze() error {
	return d.job.Update(func(tx *kv.Tx) error {
		return placement.Edit(tx, d.id, func(where *placement.Relocation) error {
			if where.Shard = cmp.Or(where.Shard, d.deps.Peers.Self.Name); where.Shard != d.deps.Peers.Self.Name {
				return refusal("the workspace is no longer on this shard")
			}
			where.State = placement.Frozen
			return nil
		})
	})
}

func (d *departure) thaw() error {
	return d.job.Update(func(tx *kv.Tx) error {
		return placement.Edit(tx, d.id, func(where *placement.Relocation) error {
			if where.State == placement.Frozen {
				where.State = ""
			}
			return nil
		})
	})
}

// commit is the commit point: it gives the workspace to the destination.
func (d *departure) commit(h handover, copied int64) error {
	return d.edit(func(tx *kv.Tx, next *record) error {
		lc, err := d.movable(&tx.Reader, d.id)
		if err != nil {
			return err
		} else if next.Aborted {
			return refusal(abortedTrouble)
		}
		// Its derived fields are stored, since this shard derives none for a workspace that has left.
		stored, err := d.deps.Objects.Get(&tx.Reader, directory.Resource.Ref(d.id, "", lc.Name))
		if err != nil {
			return err
		}
		leftBehind(d.id, lc).Put(tx)
		next.Phase, next.Trouble, next.Copied, next.Handover = migrationv1alpha1.PhaseDestinationFinalize, "", copied, h
		return errors.Join(d.deps.Objects.Place(tx, stored, stored), placement.Edit(tx, d.id, func(where *placement.Relocation) error {
			if where.State != placement.Frozen {
				return errors.New("the workspace has been thawed")
			}
			where.Shard, where.State = next.To, placement.HandingOver
			where.Generation++
			next.Handover.Generation = where.Generation
			return nil
		}))
	})
}

// handOver has the destination serve the workspace. If that has lost its copy, or is lost itself, the workspace stays here after all.
func (d *departure) handOver() error {
	d.log("committed")
	to, h := d.record.To, d.record.Handover
	if to == "" {
		where := d.deps.Placement.Relocation(d.id)
		to, h = where.Shard, handover{Seal: transfer.Seal{ID: d.id}, Generation: where.Generation}
	}
	lc, err := workspace.Cluster(d.job.Reader, d.deps.Clusters, d.id)
	if err != nil {
		return err
	}
	adopted := false
	if to != d.deps.Peers.Self.Name {
		adopted, err = adoptMethod.Call(d.job.Context(), d.deps.Peers, to, adoption{h, lc, d.job.DB().Revision()})
	}
	if err != nil && !errors.Is(err, rpc.ErrRemoved) {
		return err
	}
	return d.edit(func(tx *kv.Tx, next *record) error {
		next.Phase, next.Trouble = migrationv1alpha1.PhaseOriginCleanup, ""
		if !adopted {
			next.Phase, next.Trouble = migrationv1alpha1.PhaseFailed, fmt.Sprintf("the shard %q has lost its copy, or has been removed", to)
			tx.Delete(kv.Hidden.Key(string(d.id)))
		}
		return placement.Edit(tx, d.id, func(where *placement.Relocation) error {
			if adopted {
				*where = where.Public()
			} else {
				*where = placement.Relocation{Shard: d.deps.Peers.Self.Name, Generation: where.Generation + 1, Since: where.Since}
			}
			return nil
		})
	})
}

func (d *departure) publish() error {
	if where := d.deps.Placement.Relocation(d.id); where.Generation > 0 {
		return d.deps.Placement.Publish(d.job.Context(), placement.Relocated{ID: d.id, Relocation: where.Public()})
	}
	return nil
}

func (d *departure) cleanUp() error {
	d.log("handed over")
	if err := d.publish(); err != nil {
		return err
	}
	d.log("published")
	seal, err := transfer.SealOf(d.job.Reader, d.id)
	if err == nil && seal != nil && seal.Purpose == transfer.Left {
		err = d.deps.Copies.KeepUsed(d.deps.Objects.DB.Read(d.job.Context()), d.id)
	}
	if err == nil && seal != nil {
		err = d.deps.Transfers.Erase(d.job.Reader, *seal)
	}
	if err != nil {
		return err
	}
	return d.deleteRecord()
}

// forget also tells of a workspace that has been taken back.
func (d *departure) forget() error {
	if err := d.publish(); err != nil {
		return err
	}
	if young, err := d.job.Age(failureLife); err != nil || young {
		return err
	}
	return d.deleteRecord()
}

func (d *departure) deleteRecord() error {
	return d.job.Update(func(tx *kv.Tx) error {
		found, err := readRecord(&tx.Reader, d.id)
		if err != nil || found == nil || found.Ticket != d.record.Ticket {
			return err
		}
		tx.Delete(Records.Key(string(d.id)))
		return d.job.Finish(tx)
	})
}
