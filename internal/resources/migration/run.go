package migration

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// One run takes a page of objects, and starts on no more of them after turnTime, since a webhook can be slow.
const (
	pageSize, workers = 256, 8
	turnTime          = 5 * time.Second
)

// Task is the migration of one resource.
type Task struct {
	Entry  *catalog.Entry
	Within kv.Prefix
	// Covers, if set, says which workspaces below Within have the resource through Entry.
	Covers func(logicalcluster.ID) (bool, error)
	// Settle records the outcome of a whole pass.
	Settle func(tx *kv.Tx, outcome *Outcome) error
}

// Run is one turn of a job, which must be added again in the transaction that changes any task's definition.
//
// It keeps a checkpoint of its own, where Job.Walk would hold that back at the first failure:
// a pass must count the objects that it leaves, and know their versions after a restart.
func (m *Migrator) Run(job *jobs.Job, tasks ...Task) error {
	progress, err := ParseProgress(job.Checkpoint())
	if err != nil {
		return err
	}
	var soonest time.Duration
	for _, task := range tasks {
		name := task.Entry.GroupResource().String()
		pass := cmp.Or(progress[name], &Pass{})
		if pass.finished() {
			continue
		}
		rest, err := resting(job, pass)
		if err != nil {
			return err
		}
		if rest > 0 {
			soonest = min(cmp.Or(soonest, rest), rest)
			continue
		}
		if err := m.advance(job, task, pass); err != nil {
			return err
		}
		progress[name] = pass
		checkpoint, err := json.Marshal(progress)
		if err != nil {
			return err
		}
		return job.ContinueFrom(string(checkpoint))
	}
	if soonest > 0 {
		job.RetryAfter(soonest)
	}
	return nil
}

// resting returns how long a pass still waits.
func resting(job *jobs.Job, pass *Pass) (time.Duration, error) {
	rest := time.Until(pass.RestUntil)
	if rest <= 0 {
		return 0, nil
	}
	first := pass.Last.First[0]
	if entry, err := job.Get(first.Key); err != nil || entry == nil || entry.Revision != first.Revision {
		return 0, err
	}
	job.WaitFor(first.Key)
	return rest, nil
}

// advance takes a pass through one page.
func (m *Migrator) advance(job *jobs.Job, task Task, pass *Pass) error {
	definition, err := load(job.Reader, task.Entry)
	if err != nil {
		return err
	}
	page, err := job.Page(task.Within, kv.PageOptions{From: pass.Next, Limit: pageSize})
	if err != nil {
		return err
	}
	pass.Next, pass.RestUntil = page.Next(), time.Time{}
	failures, started := make([]*Failure, len(page.Entries)), time.Now()
	var running errgroup.Group
	running.SetLimit(workers)
	for i := range page.Entries {
		if time.Since(started) > turnTime {
			pass.Next = page.Entries[i].Key
			break
		}
		running.Go(func() (err error) {
			failures[i], err = m.visit(job, task, definition, &page.Entries[i])
			return err
		})
	}
	if err := running.Wait(); err != nil {
		return err
	}
	for _, failure := range failures {
		if failure != nil {
			pass.Found.add(*failure)
		}
	}
	if pass.Next != "" {
		return nil
	}
	pass.end()
	return job.Update(func(tx *kv.Tx) error {
		if current, err := job.Current(tx); err != nil || !current {
			return err
		}
		return task.Settle(tx, pass.Last)
	})
}

// visit returns an error only for trouble that is not this object's own.
func (m *Migrator) visit(job *jobs.Job, task Task, definition customresource.Versioned, entry *kv.Entry) (*Failure, error) {
	ref, failure := object.RefOf(entry.Key), &Failure{Key: entry.Key, Revision: entry.Revision}
	if task.Covers != nil {
		if covered, err := task.Covers(ref.Cluster); err != nil || !covered {
			return nil, err
		}
	}
	err := jobs.RecoverPanic(func() error {
		stored, err := m.objects.Open(job.Context(), entry)
		if err != nil || stored.Version == task.Entry.StorageVersion {
			return err
		}
		failure.Version = stored.Version
		return job.Update(func(tx *kv.Tx) error { return m.rewrite(tx, task.Entry, definition, ref) })
	})
	loss, lossy := errors.AsType[*customresource.LossError](err)
	switch {
	case err == nil, errors.Is(err, kv.ErrUnavailable), errors.Is(err, kv.ErrDeposed), job.Context().Err() != nil:
		return nil, err
	case lossy:
		failure.Cause, failure.Lossy = loss.Error(), true
	case errors.Is(err, kv.ErrFull):
		failure.Cause = kv.ErrFull.Error()
	case errors.Is(err, kv.ErrTooLarge):
		failure.Cause = fmt.Sprintf("as %s it is %v", task.Entry.StorageVersion, kv.ErrTooLarge)
	case failure.Version == "":
		failure.Cause = "it cannot be read"
	default:
		failure.Cause = fmt.Sprintf("it cannot be converted from %s to %s", failure.Version, task.Entry.StorageVersion)
	}
	klog.ErrorS(err, "An object could not be migrated, and stays as it is", "key", entry.Key)
	return failure, nil
}

// rewrite is the server's own write, so it meets no admission, no quota and no tenant's limit.
func (m *Migrator) rewrite(tx *kv.Tx, entry *catalog.Entry, definition customresource.Versioned, ref object.Ref) error {
	old, err := m.objects.Get(&tx.Reader, ref)
	if err != nil || old == nil || old.Version == entry.StorageVersion {
		return err
	}
	// What the job has loaded may allow a loss that the definition no longer does.
	if now, err := m.catalog.Lookup(&tx.Reader, ref.Cluster, entry.GroupResource()); err != nil || now == nil || now.Hash != entry.Hash {
		return cmp.Or(err, customresource.ErrOutdated)
	}
	value, err := definition.Migrate(old, entry.AllowsLoss)
	if err != nil {
		return err
	}
	tx.Grows()
	_, err = m.objects.Write(tx, old, &object.Stored{Ref: ref, Value: value})
	return err
}
