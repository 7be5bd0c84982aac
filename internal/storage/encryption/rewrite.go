package encryption

import (
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// everything is the argument of the jobs that cover the whole store.
const everything = "all"

// rewriteAll encrypts each value with the present key. After that the store needs no other.
func (k *Keeper) rewriteAll(job *jobs.Job) error {
	running, err := runningReplicas(job.Reader)
	if err != nil {
		return err
	}
	// It would go on writing with its own key, behind the walk. One that starts later adds this job again.
	if slices.ContainsFunc(running, func(other replica) bool { return other.Writes != k.self.Writes }) {
		job.WaitFor(kv.Replicas)
		return nil
	}
	err = job.WalkAll(k.keys.prefixes(), func(entry *kv.Entry) error {
		err := k.rewrite(job, entry.Key)
		if errors.Is(err, kv.ErrTooLarge) { // which must not hold up the others
			return job.Update(func(tx *kv.Tx) error {
				k.one.Add(tx, string(entry.Key))
				return nil
			})
		}
		return err
	})
	if err != nil || job.Waiting() {
		return err
	}
	for _, key := range serverSecrets {
		if err := k.rewrite(job, key); err != nil {
			return err
		}
	}
	return job.Update(func(tx *kv.Tx) error { return k.settle(job, tx) })
}

func (k *Keeper) rewriteOne(job *jobs.Job) error { return k.rewrite(job, kv.Key(job.Args[0])) }

func (k *Keeper) rewrite(job *jobs.Job, key kv.Key) error {
	return job.Update(func(tx *kv.Tx) error {
		entry, err := tx.Get(key)
		if kv.IsDamage(err) {
			return nil // it has been reported, and needs no key any more
		}
		if err != nil || entry == nil {
			return err
		}
		sealed, readable, err := k.objects.Reseal(tx.Context(), entry)
		// A plugin may answer next time. Otherwise the value is damaged, or has a key that is gone already.
		if !readable && !strings.Contains(string(entry.Value), sealedPrefix+"kms:") {
			klog.ErrorS(err, "Leaving a value as it is, since it cannot be read", "key", key)
			return nil
		}
		if sealed != nil {
			tx.Grows()
			tx.Put(key, sealed)
		}
		return err
	})
}

func (k *Keeper) settle(job *jobs.Job, tx *kv.Tx) error {
	if current, err := job.Current(tx); err != nil || !current {
		return err
	}
	if done, err := tx.Empty(k.one.Below()); err != nil || !done {
		job.WaitFor(k.one.Below())
		return err
	}
	sample, err := k.keys.sample(tx.Context())
	if err != nil {
		return err
	}
	k.scrubbing.Add(tx, everything)
	tx.Defer(func(committed bool) {
		if committed {
			klog.InfoS("All values have been encrypted again; no former key is needed any more")
		}
	})
	return errors.Join(record{Samples: [][]byte{sample}, Settled: k.self.Writes}.put(tx), job.Finish(tx))
}

// scrub removes what the values were before from etcd's history, and from its files if those are this server's.
func (k *Keeper) scrub(job *jobs.Job) error {
	job.LiftTimeout()
	switch files, err := k.objects.DB.Scrub(job.Context()); {
	case errors.Is(err, kv.ErrHeld):
		job.RetryAfter(time.Second)
		return nil
	case errors.Is(err, kv.ErrNeverCompacts):
		klog.InfoS("The former values stay in etcd until it compacts. Run etcdctl defrag on each member after that")
	case err != nil:
		return err
	case files:
		klog.InfoS("The former values have left etcd's history and database, and leave its log within a minute")
	default:
		klog.InfoS("The former values have left etcd's history. To clear its database of them too, run etcdctl defrag on each member")
	}
	return nil
}
