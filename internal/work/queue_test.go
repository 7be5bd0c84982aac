package work_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/store/storetest"
	kit "github.com/coppice-dev/coppice/internal/testkit"
	"github.com/coppice-dev/coppice/internal/work"
)

// setUp records one job before any worker runs, as a process that then crashed would have.
func setUp(t *testing.T, handler func(*store.DB, *work.Job) error) (db *store.DB, awaitFinished func()) {
	db = storetest.Open(t, storetest.Embedded(t), store.Options{})
	queue := work.NewQueue(db)
	kind := queue.Register("test", func(job *work.Job) error { return handler(db, job) })
	_, err := db.Update(t.Context(), func(tx *store.Tx) error {
		kind.Add(tx, "a/b", "c")
		return nil
	})
	kit.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { queue.Run(ctx) })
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
	_, awaitFinished := setUp(t, func(_ *store.DB, job *work.Job) error {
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
	if awaitFinished(); runs.Load() != 3 {
		t.Errorf("the job finished after %d runs, want 3", runs.Load())
	}
}

func TestChangeDuringARunWakesTheJob(t *testing.T) {
	t.Parallel()
	awaited := store.Meta.Key("awaited")
	_, awaitFinished := setUp(t, func(db *store.DB, job *work.Job) error {
		entry, err := job.Get(awaited)
		if entry == nil {
			storetest.Put(t, db, awaited, "") // after the job has looked, and before it waits
			job.WaitFor(awaited)
		}
		return err
	})
	awaitFinished()
}

func TestJobThatWasFinishedElsewhereCannotWrite(t *testing.T) {
	t.Parallel()
	outcome := make(chan error, 1)
	db, _ := setUp(t, func(db *store.DB, job *work.Job) error {
		_, err := db.Update(job.Context(), func(tx *store.Tx) error {
			tx.Delete(store.Work.Key("test", "a/b", "c"))
			return nil
		})
		outcome <- job.Update(func(tx *store.Tx) error {
			tx.Put(store.Meta.Key("stale"), nil)
			return nil
		})
		return err
	})
	refusal := <-outcome
	if entry, err := db.Read(t.Context()).Get(store.Meta.Key("stale")); refusal == nil || err != nil || entry != nil {
		t.Errorf("the stale run got %v, and left %v, %v", refusal, entry, err)
	}
}

func TestOneTenantsJobsLeaveWorkersForOthers(t *testing.T) {
	t.Parallel()
	db := storetest.Open(t, storetest.Embedded(t), store.Options{})
	queue, neighbourRan := work.NewQueue(db), make(chan struct{})
	queue.PayerOf = func(_ *store.Reader, cluster string) (store.Payer, error) { return store.Payer(cluster), nil }
	// The first tenant's jobs keep their workers until the neighbour's has run.
	kind := queue.Register("test", func(job *work.Job) error {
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
		_, err := db.Update(t.Context(), func(tx *store.Tx) error {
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
	running.Go(func() { queue.Run(ctx) })
	defer running.Wait()
	defer stop()
	kit.Eventually(t, func() error {
		if open, err := db.Read(ctx).Occupied([]store.Prefix{store.Work}, 0); err != nil || len(open) > 0 {
			return errors.Join(err, errors.New("jobs are still open"))
		}
		return nil
	})
}
