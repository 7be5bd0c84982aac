package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func eachItsOwnPayer(_ *kv.Reader, cluster string) (kv.Payer, error) { return kv.Payer(cluster), nil }

// setUp records one job before any worker runs, as a process that then crashed would have.
func setUp(t *testing.T, handler func(*kv.DB, *jobs.Job) error) (db *kv.DB, awaitFinished func()) {
	db = kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	queue := jobs.NewQueue()
	kind := queue.Register("test", func(job *jobs.Job) error { return handler(db, job) })
	_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
		kind.Add(tx, "a/b", "c")
		return nil
	})
	kit.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { queue.Run(ctx, db, eachItsOwnPayer) })
	t.Cleanup(func() { stop(); running.Wait() })
	return db, func() {
		kit.Eventually(t, func() error {
			if record, err := db.Read(t.Context()).Get(kind.Key("a/b", "c")); err != nil || record != nil {
				return errors.Join(err, errors.New("the job is still open"))
			}
			return nil
		})
	}
}

func TestJobOutlastsErrorsAndPanics(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	_, awaitFinished := setUp(t, func(_ *kv.DB, job *jobs.Job) error {
		if args := fmt.Sprint(job.Args); args != "[a/b c]" {
			t.Errorf("the job got %s", args)
		}
		switch runs.Add(1) {
		case 1:
			return errors.New("an outage")
		case 2:
			panic("an odd object")
		}
		return nil
	})
	awaitFinished()
	if runs.Load() != 3 {
		t.Errorf("the job finished after %d runs, want 3", runs.Load())
	}
}

func TestChangeDuringARunWakesTheJob(t *testing.T) {
	t.Parallel()
	awaited := kv.Meta.Key("awaited")
	_, awaitFinished := setUp(t, func(db *kv.DB, job *jobs.Job) error {
		entry, err := job.Get(awaited)
		if entry == nil {
			kvtest.Put(t, db, awaited, "") // after the job has looked, and before it waits
			job.WaitFor(awaited)
		}
		return err
	})
	awaitFinished()
}

func TestJobThatWasFinishedElsewhereCannotWrite(t *testing.T) {
	t.Parallel()
	outcome := make(chan error, 1)
	db, _ := setUp(t, func(db *kv.DB, job *jobs.Job) error {
		_, err := db.Update(job.Context(), func(tx *kv.Tx) error {
			tx.Delete(kv.Work.Key("test", "a/b", "c"))
			return nil
		})
		outcome <- job.Update(func(tx *kv.Tx) error {
			tx.Put(kv.Meta.Key("stale"), nil)
			return nil
		})
		return err
	})
	refusal := <-outcome
	if entry, err := db.Read(t.Context()).Get(kv.Meta.Key("stale")); refusal == nil || err != nil || entry != nil {
		t.Errorf("the stale run got %v, and left %v, %v", refusal, entry, err)
	}
}

func TestOneTenantsJobsLeaveWorkersForOthers(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	queue, neighbourRan := jobs.NewQueue(), make(chan struct{})
	// The first tenant's jobs keep their workers until the neighbour's has run.
	kind := queue.Register("test", func(job *jobs.Job) error {
		if job.Args[0] == "neighbour" {
			close(neighbourRan)
		}
		select {
		case <-neighbourRan:
		case <-job.Context().Done():
		}
		return nil
	})
	add := func(args ...string) {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			kind.Add(tx, args...)
			return nil
		})
		kit.Must(t, err)
	}
	for i := range 10 * max(runtime.GOMAXPROCS(0), 2) {
		add("busy", strconv.Itoa(i))
	}
	add("neighbour")
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { queue.Run(ctx, db, eachItsOwnPayer) })
	defer running.Wait()
	defer stop()
	kit.Eventually(t, func() error {
		if open, err := db.Read(ctx).Occupied([]kv.Prefix{kv.Work}, 0); err != nil || len(open) > 0 {
			return errors.Join(err, errors.New("jobs are still open"))
		}
		return nil
	})
}

func TestJobsInARequestKeepItsConsistencyAndNestOnlyFourDeep(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	var kind jobs.Kind
	runs := 0
	next := func(tx *kv.Tx) error {
		kind.AddAndRun(tx, strconv.Itoa(runs))
		return nil
	}
	kind = jobs.NewQueue().Register("test", func(job *jobs.Job) error {
		runs++
		if job.Consistency() != kv.Fresh {
			t.Errorf("run %d has the consistency %d", runs, job.Consistency())
		}
		return job.Update(next)
	})
	_, err := kv.Update(db.Read(t.Context()).WithConsistency(kv.Fresh), next)
	kit.Must(t, err)
	open, err := db.Read(t.Context()).Page(kv.Work, kv.PageOptions{})
	kit.Must(t, err)
	if runs != 4 || len(open.Entries) != 1 || open.Entries[0].Key != kind.Key("4") {
		t.Errorf("after %d runs, the jobs %v are left to the workers", runs, open.Entries)
	}
}

func TestAJobInARequestRunsOnBehalfOfTheSameKey(t *testing.T) {
	t.Parallel()
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	asked, other := kv.Meta.Key("asked"), kv.Meta.Key("other")
	var forAsked, forOther bool
	kind := jobs.NewQueue().Register("test", func(job *jobs.Job) error {
		return job.Update(func(tx *kv.Tx) error {
			forAsked, forOther = tx.IsOnBehalfOf(asked), tx.IsOnBehalfOf(other)
			return nil
		})
	})
	_, err := kv.Update(db.Read(t.Context()).OnBehalfOf(asked), func(tx *kv.Tx) error {
		kind.AddAndRun(tx)
		return nil
	})
	kit.Must(t, err)
	if !forAsked || forOther {
		t.Errorf("on behalf of the key that was given: %t; of another: %t", forAsked, forOther)
	}
}

func TestFailuresAreReportedUntilTheJobSucceeds(t *testing.T) {
	t.Parallel()
	db, queue := kvtest.Open(t, kvtest.Embedded(t), kv.Options{}), jobs.NewQueue()
	var runs atomic.Int32
	var mended atomic.Bool
	kind := queue.Register("test", func(*jobs.Job) error {
		if run := runs.Add(1); !mended.Load() {
			return fmt.Errorf("run %d", min(run, 3))
		}
		return nil
	})
	kvtest.Put(t, db, kind.Key("a", "b"), "")
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { queue.Run(ctx, db, eachItsOwnPayer) })
	t.Cleanup(func() { stop(); running.Wait() })
	await := func(want string) {
		kit.Eventually(t, func() error {
			count, oldest := queue.Failures(1)
			got := fmt.Sprint(count)
			for _, failure := range oldest {
				got += fmt.Sprintf(" %s %s %s", failure.Kind, failure.Arguments, failure.Cause)
			}
			if got != want {
				return errors.New(got)
			}
			return nil
		})
	}
	await("1 test [a b] run 3")
	mended.Store(true)
	await("0")
}
