package jobs_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const walked = 600

func nth(i int) kv.Key { return kv.Indexes.Key(fmt.Sprintf("%03d", i)) }

// walk has a job visit more keys than fit one page.
func walk(t *testing.T, visit func(db *kv.DB, key kv.Key) error) (awaitFinished func()) {
	filled := make(chan struct{})
	db, awaitFinished := setUp(t, func(db *kv.DB, job *jobs.Job) error {
		<-filled
		return job.Walk(kv.Indexes, func(entry *kv.Entry) error { return visit(db, entry.Key) })
	})
	for first := 0; first < walked; first += 100 {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			for i := range 100 {
				tx.Put(nth(first+i), nil)
			}
			return nil
		})
		kit.Must(t, err)
	}
	close(filled)
	return awaitFinished
}

func TestWalkVisitsEveryKeyOnce(t *testing.T) {
	t.Parallel()
	var visits atomic.Int32
	walk(t, func(*kv.DB, kv.Key) error {
		visits.Add(1)
		return nil
	})()
	if visits.Load() != walked {
		t.Errorf("%d keys got %d visits", walked, visits.Load())
	}
}

func TestAKeyThatFailsBlocksNoOther(t *testing.T) {
	t.Parallel()
	var reachedLast, mended atomic.Bool
	walk(t, func(_ *kv.DB, key kv.Key) error {
		switch {
		case key == nth(0) && !reachedLast.Load():
			return errors.New("an odd object")
		case key == nth(0):
			mended.Store(true)
		case key == nth(walked-1):
			reachedLast.Store(true)
		}
		return nil
	})()
	if !mended.Load() {
		t.Error("the key that failed was not visited again")
	}
}

func TestAWalkThatIsAddedAgainReachesItsEnd(t *testing.T) {
	t.Parallel()
	var (
		mu     sync.Mutex
		visits = map[kv.Key]int{}
	)
	// The job's cause comes again during each pass, until the last key has been visited.
	walk(t, func(db *kv.DB, key kv.Key) (err error) {
		mu.Lock()
		defer mu.Unlock()
		visits[key]++
		if key == nth(300) && visits[nth(walked-1)] == 0 {
			_, err = db.Update(t.Context(), func(tx *kv.Tx) error {
				tx.Put(kv.Work.Key("test", "a/b", "c"), nil)
				return nil
			})
		}
		return err
	})()
	if visits[nth(0)] != 2 || visits[nth(walked-1)] != 2 {
		t.Errorf("the first key got %d visits and the last %d, want one before the new cause and one after",
			visits[nth(0)], visits[nth(walked-1)])
	}
}
