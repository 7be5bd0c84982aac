package initialcontent

import (
	"fmt"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// pendingWork is what one transaction could not do.
type pendingWork struct {
	// more is set if only the rule of one object per resource was in the way.
	more bool
	// reasons say what must happen first, and waitFor where it will show.
	reasons []string
	waitFor []kv.Range
}

func (w *pendingWork) done() bool { return !w.more && len(w.reasons) == 0 }

func (w *pendingWork) blocked(key kv.Key, format string, args ...any) {
	w.reasons = append(w.reasons, fmt.Sprintf(format, args...))
	w.waitFor = append(w.waitFor, key)
}

// repeat runs a step until it is done or blocked, and then finishes the job or has it wait.
func (p *Populator) repeat(job *jobs.Job, step func(*kv.Tx, logicalcluster.ID) (*pendingWork, error)) error {
	left := &pendingWork{more: true}
	for left.more {
		err := job.Update(func(tx *kv.Tx) (err error) {
			if left, err = step(tx, logicalcluster.ID(job.Args[0])); err != nil || !left.done() {
				return err
			}
			return job.Finish(tx)
		})
		if err != nil {
			return err
		}
	}
	if !left.done() {
		job.WaitFor(left.waitFor...)
		if !p.deps.Peers.Alone() {
			job.RetryAfter(jobs.PollEvery) // what it waits for may be on another shard
		}
	}
	return nil
}
