package replication

import (
	"errors"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// grace is how long a new copy waits for its first user.
const grace = 15 * time.Second

func (c *Replicator) permanent(set Set) bool {
	kind := c.kinds[set.Kind]
	return kind.Permanent != nil && kind.Permanent(set)
}

// drop stays open for as long as a copy does. It waits on one of the copy's users at a time, and removes the copy after the last.
func (c *Replicator) drop(job *jobs.Job) error {
	set := Set{job.Args[0], logicalcluster.ID(job.Args[1]), job.Args[2]}
	if young, err := job.Age(grace); err != nil || young {
		return err
	}
	var user kv.Key
	w := &writer{Replicator: c, reader: job.Reader, set: set}
	err := job.Update(func(tx *kv.Tx) (err error) {
		for _, users := range c.kinds[set.Kind].Users {
			if user, err = tx.Any(users(set), ""); err != nil || user != "" {
				return err
			}
		}
		// From here on the copy is not read, and whoever wants it fetches it anew.
		tx.Put(set.record(), nil)
		return nil
	})
	if err != nil || user != "" {
		job.WaitFor(user)
		return err
	}
	record, err := job.Get(set.record())
	if err == nil && record != nil && len(record.Value) == 0 {
		w.revision = record.Revision
		err = w.replace(content{})
	}
	if err != nil && !errors.Is(err, errOvertaken) {
		return err
	}
	job.RetryAfter(grace)
	return job.Update(func(tx *kv.Tx) error {
		if record, err := tx.Get(set.record()); err != nil || (record != nil && record.Revision != w.revision) {
			return err
		}
		tx.Delete(set.record())
		return job.Finish(tx)
	})
}
