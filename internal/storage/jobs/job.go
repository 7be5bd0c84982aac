package jobs

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Handler does one kind of job. It looks at the present state, so running it
// twice is harmless. The job is finished when it returns nil without having
// asked to wait; after an error it is tried again, with growing pauses.
type Handler func(job *Job) error

// Job is one run of a Handler.
type Job struct {
	*kv.Reader

	// Args are the segments that the job was added with.
	Args []string

	record *kv.Entry
	term   kv.Term // zero when run inside a request
	// untimed is the context without the run's timeout.
	untimed context.Context

	// memory is kept for the next run, for as long as this process leads.
	memory *memory

	waitFor  []kv.Range
	retry    bool
	delay    time.Duration
	finished bool
}

// errSuperseded stops a run whose job someone else has finished.
var errSuperseded = errors.New("the job has been finished elsewhere")

// Update runs a transaction that commits only while the job is still open and
// this process still leads.
func (j *Job) Update(attempt func(tx *kv.Tx) error) error {
	_, err := kv.Update(j.Reader, func(tx *kv.Tx) error {
		if j.term != 0 {
			if err := j.term.Require(tx); err != nil {
				return err
			}
		}
		record, err := tx.Get(j.record.Key)
		if err != nil {
			return err
		}
		if record == nil || record.Created != j.record.Created {
			return errSuperseded
		}
		return attempt(tx)
	})
	return err
}

// Finish closes the job as part of tx, which saves a transaction. If the job
// was added again during this run, it stays open for the new cause.
func (j *Job) Finish(tx *kv.Tx) error {
	current, err := j.Current(tx)
	if current {
		tx.Delete(j.record.Key)
		tx.Defer(func(committed bool) { j.finished = committed })
	}
	return err
}

// Current reports whether the job has not been added again since this run began.
func (j *Job) Current(tx *kv.Tx) (bool, error) {
	record, err := tx.Get(j.record.Key)
	return record != nil && record.Revision == j.record.Revision, err
}

// LiftTimeout is for a run that cannot be split, and may take longer than runs may.
func (j *Job) LiftTimeout() { j.Reader = j.WithContext(j.untimed) }

// Checkpoint returns what ContinueFrom last saved. Adding the job again clears it.
func (j *Job) Checkpoint() string { return string(j.record.Value) }

// ContinueFrom keeps the job open, and saves where its next run should start.
func (j *Job) ContinueFrom(checkpoint string) error {
	j.RetryAfter(0)
	return j.Update(func(tx *kv.Tx) error {
		current, err := j.Current(tx)
		if current {
			tx.Put(j.record.Key, []byte(checkpoint))
		}
		return err
	})
}

// Age reports whether less than some time has passed since the job's first run,
// and then has it run again when it has. It uses the checkpoint.
func (j *Job) Age(wanted time.Duration) (young bool, _ error) {
	first, err := time.Parse(time.RFC3339Nano, j.Checkpoint())
	if err != nil {
		return true, j.ContinueFrom(time.Now().UTC().Format(time.RFC3339Nano))
	}
	if rest := wanted - time.Since(first); rest > 0 {
		j.RetryAfter(rest)
		return true, nil
	}
	return false, nil
}

// RecoverPanic turns a panic into an error: one tenant's odd object must not stop
// the process that serves the others. Goroutines that a job starts need it.
func RecoverPanic(run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return run()
}

// WaitFor keeps the job open, to run again when anything in the ranges changes.
// Changes since the start of this run count.
func (j *Job) WaitFor(ranges ...kv.Range) { j.waitFor = append(j.waitFor, ranges...) }

// RetryAfter keeps the job open, to run again after a delay. With zero it goes
// to the back of the queue, which is how a long job lets others run.
func (j *Job) RetryAfter(delay time.Duration) { j.retry, j.delay = true, delay }

// PollEvery is how often a job looks again at what is on another shard, where no change wakes it.
const PollEvery = 2 * time.Second

// RetryIfShardDown returns err, unless that is another shard's outage. The job is then
// tried again soon, and quietly: after errors the pauses grow to a minute.
func (j *Job) RetryIfShardDown(err error) error {
	if _, down := errors.AsType[*kv.Outage](err); down {
		j.RetryAfter(PollEvery)
		return nil
	}
	return err
}

// Waiting reports whether the run has asked to be continued.
func (j *Job) Waiting() bool { return j.retry || len(j.waitFor) > 0 }

// open reads a job's record. It returns nil if the job is finished.
func open(reader *kv.Reader, key kv.Key, term kv.Term, kept *memory) (*Job, error) {
	db := reader.DB()
	record, err := reader.Get(key)
	if kv.IsDamage(err) { // it is only a checkpoint, so the job starts over
		_, err = kv.Update(reader, func(tx *kv.Tx) error {
			tx.Put(key, nil)
			return nil
		})
	}
	if err != nil || record == nil {
		return nil, err
	}
	// The handler's projections must be no older than the job's cause.
	if db.Revision() < record.Revision {
		if err := db.Sync(reader.Context()); err != nil {
			return nil, err
		}
	}
	if kept.created != record.Created {
		*kept = memory{created: record.Created}
	}
	return &Job{memory: kept, Reader: reader, Args: kv.Work.Split(key)[1:], record: record, term: term}, nil
}
