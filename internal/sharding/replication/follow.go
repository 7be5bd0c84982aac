package replication

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// RetryEvery is how soon an owner that does not answer is asked again.
const RetryEvery = 500 * time.Millisecond

// Follow keeps the copies up to date until ctx ends, with one open call for each batch of
// them. Every replica follows: none waits for a leader to learn of a revoked right.
func (c *Replicator) Follow(ctx context.Context) {
	retry.Forever(ctx, RetryEvery, "Cannot read which copies this shard keeps", func(ctx context.Context) error {
		var followers sync.WaitGroup
		defer followers.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		all := newBatches(func(b *batch) {
			followers.Go(func() {
				complaint := "Cannot follow the shard " + b.owner + "; serving from the copies"
				retry.Forever(ctx, RetryEvery, complaint, func(ctx context.Context) error {
					if b.hasMoved(c.placement) {
						cancel() // the batches are made anew
						return nil
					}
					return c.catchUp(ctx, b)
				})
			})
		})
		// A first copy that was cut short has no version. It is finished by whoever needs it, or else dropped.
		return c.eachRecord(ctx, func(set Set, version string) {
			if c.placement.Owns(set.Cluster) {
				version = "" // its workspace has arrived here, and the copy is about to go
			}
			all.track(c.placement.KnownOwner(set.Cluster), set, version)
		})
	})
}

// eachRecord gives the version of each set, and then of each that changes, until ctx ends or changes have been missed.
func (c *Replicator) eachRecord(ctx context.Context, take func(set Set, version string)) error {
	db := c.db
	ctx, missed := context.WithCancel(ctx)
	defer missed()
	var mu sync.Mutex
	changes, woken := map[kv.Key]string{}, make(chan struct{}, 1)
	unlisten, err := db.OnChange(db.Revision(), []kv.Range{kv.ReplicationSets}, func(event *kv.Event) {
		if event == nil {
			missed()
			return
		}
		mu.Lock()
		defer mu.Unlock()
		changes[event.Key] = ""
		if event.New != nil {
			changes[event.Key] = string(event.New.Value)
		}
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer unlisten()
	for record, err := range db.Read(ctx).Scan(kv.ReplicationSets) {
		if err != nil {
			return err
		}
		take(setOfRecord(record.Key), string(record.Value))
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-woken:
		}
		mu.Lock()
		taken := changes
		changes = map[kv.Key]string{}
		mu.Unlock()
		for key, version := range taken {
			take(setOfRecord(key), version)
		}
	}
}

// catchUp waits for one change to a batch at its owner, and copies it.
func (c *Replicator) catchUp(ctx context.Context, b *batch) error {
	have, changed, stop := b.hold(ctx)
	defer stop()
	if len(have) == 0 {
		<-changed.Done()
		return nil
	}
	stale, err := awaitMethod.Call(changed, c.peers, b.owner, have)
	switch {
	case changed.Err() != nil:
		return nil
	case errors.Is(err, rpc.ErrRemoved):
		for _, one := range have {
			if one.Version != removed {
				stale = append(stale, one.Set)
			}
		}
	}
	// One set's trouble must not hold up the others.
	errs := []error{err}
	for _, set := range stale {
		errs = append(errs, c.update(c.db.Read(ctx), set))
	}
	return errors.Join(errs...)
}
