package foreign

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
)

// retryEvery is how soon an owner that does not answer is asked again.
const retryEvery = 500 * time.Millisecond

// Follow keeps the copies up to date until ctx ends, with one open call to each
// shard that owns any. Every replica follows: none waits for a leader to learn of a revoked right.
func (c *Copies) Follow(ctx context.Context) {
	var followers sync.WaitGroup
	defer followers.Wait()
	following := map[string]bool{}
	Persist(ctx, "Cannot read which copies this shard keeps", func() error {
		byOwner, changed, stop, err := c.kept(ctx)
		if err != nil {
			return err
		}
		defer stop()
		for owner := range byOwner {
			if !following[owner] {
				following[owner] = true
				followers.Go(func() {
					Persist(ctx, "Cannot follow the shard "+owner+"; the copies stand", func() error { return c.catchUp(ctx, owner) })
				})
			}
		}
		<-changed.Done()
		return nil
	})
}

// Persist repeats a step until ctx ends. It pauses after an error, and logs the first of a run of them.
func Persist(ctx context.Context, complaint string, step func() error) {
	for failing := false; ctx.Err() == nil; {
		err := step()
		if err != nil && !failing && ctx.Err() == nil {
			klog.ErrorS(err, complaint)
		}
		if failing = err != nil; failing {
			select {
			case <-ctx.Done():
			case <-time.After(retryEvery):
			}
		}
	}
}

// Until is Persist that ends with the step's first success.
func Until(ctx context.Context, complaint string, step func(context.Context) error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	Persist(ctx, complaint, func() error {
		err := step(ctx)
		if err == nil {
			done()
		}
		return err
	})
}

// kept returns the units by their owners, and a context that ends when one comes, goes or changes.
func (c *Copies) kept(ctx context.Context) (byOwner map[string][]held, changed context.Context, stop func(), _ error) {
	db := c.objects.DB
	changed, notify := context.WithCancel(ctx)
	unlisten, err := db.OnChange(db.Revision(), []store.Range{store.Units}, func(*store.Event) { notify() })
	if err != nil {
		notify()
		return nil, nil, nil, err
	}
	stop = func() { unlisten(); notify() }
	byOwner = map[string][]held{}
	for record, err := range db.Read(ctx).Scan(store.Units) {
		if err != nil {
			stop()
			return nil, nil, nil, err
		}
		// A first copy that was cut short is finished by whoever needs it, or else dropped.
		if unit := unitOfRecord(record.Key); len(record.Value) > 0 {
			owner := c.Roster().Owner(unit.Cluster)
			byOwner[owner] = append(byOwner[owner], held{unit, string(record.Value)})
		}
	}
	return byOwner, changed, stop, nil
}

// catchUp waits for one change at an owner, and copies it.
func (c *Copies) catchUp(ctx context.Context, owner string) error {
	byOwner, changed, stop, err := c.kept(ctx)
	if err != nil {
		return err
	}
	defer stop()
	if len(byOwner[owner]) == 0 {
		<-changed.Done()
		return nil
	}
	stale, err := awaitMethod.Call(changed, c.Peers, owner, byOwner[owner])
	switch {
	case changed.Err() != nil:
		return nil
	case errors.Is(err, peer.ErrRemoved):
		for _, one := range byOwner[owner] {
			if one.Version != removed {
				stale = append(stale, one.Unit)
			}
		}
	}
	// One unit's trouble must not hold up the others.
	errs := []error{err}
	for _, unit := range stale {
		errs = append(errs, c.Update(ctx, unit))
	}
	return errors.Join(errs...)
}
