package jobs

import (
	"errors"
	"slices"
	"time"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// movingRetry is how soon a job runs again that has met a workspace in the middle of its move.
const movingRetry = 250 * time.Millisecond

// ForTransfer marks a kind that belongs to the move, the restore or the erasure of a workspace. Its jobs
// run while the workspace is sealed, and do not follow it to another shard. It is called with Register.
func (k Kind) ForTransfer() Kind {
	k.queue.transfers = append(k.queue.transfers, k.name)
	return k
}

// clusterOf returns the argument that may name the workspace which a job is for.
func (q *Queue) clusterOf(key kv.Key) string {
	segments := kv.Work.Split(key)
	if at := 1 + q.clusterArgs[segments[0]]; at < len(segments) {
		return segments[at]
	}
	return ""
}

// follows returns the workspace that a job goes with, or nothing.
func (q *Queue) follows(key kv.Key) string {
	if slices.Contains(q.transfers, kv.Work.Split(key)[0]) {
		return ""
	}
	return q.clusterOf(key)
}

// Of returns the keys of the jobs that were open for a workspace at a revision.
func (q *Queue) Of(r *kv.Reader, cluster string, revision int64) (keys []kv.Key, _ error) {
	var candidates []kv.Prefix
	for kind := range q.handlers {
		if q.clusterArgs[kind] == 0 {
			candidates = append(candidates, kv.Prefix(kv.Work.Key(kind, cluster))) // with and without further arguments
		} else {
			candidates = append(candidates, kv.Work.In(kind))
		}
	}
	occupied, err := r.Occupied(candidates, revision)
	for _, prefix := range occupied {
		for entry, err := range r.ScanAt(prefix, revision) {
			if err != nil {
				return nil, err
			}
			if q.follows(entry.Key) == cluster {
				keys = append(keys, entry.Key)
			}
		}
	}
	return keys, err
}

// awaitsSeal has a job wait while its workspace is sealed. It would take what has yet to come for gone.
func (q *Queue) awaitsSeal(job *Job) bool {
	cluster := q.follows(job.record.Key)
	_, sealed := job.DB().IsHidden(cluster)
	if sealed {
		job.WaitFor(kv.Hidden.Key(cluster))
	}
	return sealed
}

// excuseMove returns a job's error, unless a move has caused it. A job whose own workspace has left has gone with it, and is finished here.
func (q *Queue) excuseMove(job *Job, err error) error {
	moving, ok := errors.AsType[*kv.MovingError](err)
	if !ok {
		return err
	}
	// While a workspace arrives it looks gone for an instant, so once is not enough.
	gone, wasGone := moving.Gone && moving.Cluster == q.follows(job.record.Key), job.memory.gone
	if job.memory.gone = gone; gone && wasGone {
		job.waitFor, job.retry = nil, false
	} else {
		job.RetryAfter(movingRetry)
	}
	return nil
}
