package events

import (
	"fmt"
	"strconv"
	"time"

	"k8s.io/klog/v2"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// changedAnnotation is stored with each event and shown to no client. It holds
// the time of the last change in Unix milliseconds, padded so that it sorts.
const changedAnnotation = "events.internal.kcp.io/changed"

// byAge has the key <time of the last change>/<cluster>/<namespace>/<name> for each
// event of the shard. It does not hold the TTL, so a new one applies to all events.
var byAge = kv.Indexes.In("event")

const (
	expiryBatch   = 256
	expiryWriters = 8
)

// expiry deletes old events. Its one job is open for as long as there are any.
type expiry struct {
	objects *object.Store
	ttl     time.Duration
}

func installExpiry(deps Deps, ttl time.Duration) {
	e := &expiry{objects: deps.Objects, ttl: ttl}
	deps.Jobs.Register(expiryJob, e.expire)
	store := object.NewTypedStore[corev1.Event](deps.Objects, Resource, storedCodec)
	kinds.SetStorageHooks(deps.Registry, store, object.Hooks[corev1.Event]{OnWrite: e.onWrite})
}

func (e *expiry) onWrite(tx *kv.Tx, _ logicalcluster.ID, old, next *corev1.Event) error {
	if old != nil {
		object.KeepAnnotations(old, next, changedAnnotation)
		compared := *next
		compared.ResourceVersion = old.ResourceVersion
		if object.OnlyTimesDiffer(old.ManagedFields, next.ManagedFields) {
			compared.ManagedFields = old.ManagedFields
		}
		if equality.Semantic.DeepEqual(old, &compared) {
			return nil
		}
	}
	object.Annotate(next, changedAnnotation, fmt.Sprintf("%014d", time.Now().UnixMilli()))
	return KeepExpiring(tx, object.Change{})
}

const expiryJob = "expire-events"

// KeepExpiring opens the job unless it is open. It also observes the events that come to this shard with their workspace.
func KeepExpiring(tx *kv.Tx, _ object.Change) error {
	key := kv.Work.Key(expiryJob, allEvents)
	open, err := tx.Get(key)
	if err == nil && open == nil {
		tx.Put(key, nil)
	}
	return err
}

// allEvents is the argument of the one job.
const allEvents = "all"

// IndexByAge returns the key through which an event expires.
func IndexByAge(stored *object.Stored) ([]kv.Key, error) {
	meta, err := stored.Meta()
	if err != nil {
		return nil, err
	}
	return []kv.Key{byAge.Key(meta.Annotations[changedAnnotation], string(stored.Cluster), stored.Namespace, stored.Name)}, nil
}

func (e *expiry) expire(job *jobs.Job) error {
	page, err := job.Page(byAge, kv.PageOptions{Limit: expiryBatch})
	if err != nil {
		return err
	}
	if len(page.Entries) == 0 {
		job.RetryAfter(0) // in case one has come meanwhile
		return job.Update(func(tx *kv.Tx) error {
			if none, err := tx.Empty(byAge); err != nil || !none {
				return err
			}
			return job.Finish(tx)
		})
	}
	due, wait, err := e.due(page.Entries)
	if err != nil {
		return err
	}
	job.RetryAfter(wait)
	if len(due) < len(page.Entries) {
		job.WaitFor(page.Entries[len(due)].Key) // if it is deleted sooner, it may have been the last
	}
	var writers errgroup.Group
	writers.SetLimit(expiryWriters)
	for _, entry := range due {
		writers.Go(func() error {
			return jobs.RecoverPanic(func() error { return job.Update(func(tx *kv.Tx) error { return e.remove(tx, entry.Key) }) })
		})
	}
	return writers.Wait()
}

// due returns the entries whose time is up, and how long the one after them has left.
func (e *expiry) due(entries []kv.Entry) ([]kv.Entry, time.Duration, error) {
	for i, entry := range entries {
		changed, err := strconv.ParseInt(byAge.Split(entry.Key)[0], 10, 64)
		if err != nil {
			return nil, 0, fmt.Errorf("the key %s holds no time: %w", entry.Key, err)
		}
		if left := e.ttl - time.Since(time.UnixMilli(changed)); left > 0 {
			return entries[:i], left, nil
		}
	}
	return entries, 0, nil
}

// remove deletes an event, finalizers or not, unless it has changed since its key was read.
func (e *expiry) remove(tx *kv.Tx, key kv.Key) error {
	if entry, err := tx.Get(key); err != nil || entry == nil {
		return err
	}
	segments := byAge.Split(key)
	ref := Resource.Ref(logicalcluster.ID(segments[1]), segments[2], segments[3])
	var event *object.Stored
	entry, err := tx.Get(ref.Key())
	if err == nil {
		event, err = e.objects.Open(tx.Context(), entry)
	} else if !kv.IsDamage(err) {
		return err
	}
	if err != nil {
		// Its time is up whatever it says, and it would stay first in the index for ever.
		klog.ErrorS(err, "Deleting an expired event that cannot be read", "cluster", ref.Cluster)
		tx.Delete(ref.Key())
		err = nil
	}
	tx.Delete(key)
	if event != nil {
		_, err = e.objects.Write(tx, event, nil)
	}
	return err
}
