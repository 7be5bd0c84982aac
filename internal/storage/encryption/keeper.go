package encryption

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const retryEvery = 500 * time.Millisecond

// Keeper holds a server's keys and its store to each other.
type Keeper struct {
	keys    *Keys
	objects *object.Store
	self    replica
	// presence is nil while the other replicas do not know of this one.
	presence *kv.Presence

	all, one, scrubbing jobs.Kind
}

// Open refuses a store that the keys do not fit, and makes the first key if there is none. It must come before any other
// write, since it raises the store's format. The default key file's directory must be this process's alone. The caller must then call Run.
func Open(ctx context.Context, keys *Keys, objects *object.Store, jobs *jobs.Queue) (*Keeper, error) {
	k := &Keeper{keys: keys, objects: objects}
	k.all, k.one, k.scrubbing = jobs.Register("encrypt", k.rewriteAll),
		jobs.Register("encrypt-one", k.rewriteOne), jobs.Register("scrub", k.scrub)
	reader := objects.DB.Read(ctx)
	if err := keys.checkResources(reader); err != nil {
		return nil, err
	}
	if _, _, err := keys.verify(reader); err != nil {
		return nil, err
	}
	if err := objects.DB.AwaitEarlierReleases(ctx); err != nil {
		return nil, err
	}
	first := keys.ringWrites && len(keys.Ring) == 0
	if first {
		var err error
		if keys.Ring, err = NewKeyring(); err == nil {
			err = keys.Ring.Save(keys.path())
		}
		if err != nil {
			return nil, fmt.Errorf("cannot make the key that encrypts Secrets: %w", err)
		}
	}
	k.self, _ = keys.describe()
	err := k.awaitReaders(ctx)
	if err == nil {
		err = k.enrol(ctx)
	}
	// Another replica has been quicker. After any other failure the store may have come to need the key.
	if _, refused := errors.AsType[refusal](err); refused && first {
		return nil, errors.Join(err, os.Remove(keys.path()))
	} else if err != nil {
		return nil, err
	}
	if first {
		klog.InfoS("Made the key that encrypts Secrets. Keep the file: the store cannot be read without it, and each replica needs a copy",
			"path", keys.path())
	}
	// A full etcd takes no announcement, nor any write that it would warn of.
	if err := k.announce(ctx); err != nil && !errors.Is(err, kv.ErrFull) {
		return nil, err
	}
	return k, nil
}

// awaitReaders gives a replica that has died the time to be noticed.
func (k *Keeper) awaitReaders(ctx context.Context) error {
	reader := k.objects.DB.Read(ctx)
	return retry.For(ctx, retryEvery, kv.LingerTime, func() (bool, error) {
		running, err := runningReplicas(reader)
		if err == nil {
			_, _, err = k.keys.verify(reader)
		}
		if err != nil {
			return true, err
		}
		err = k.keys.requireReaders(running)
		return err == nil, err
	})
}

// enrol records that the store needs this server's key, and has all values written again unless they are known to have it.
func (k *Keeper) enrol(ctx context.Context) error {
	_, err := k.objects.DB.Update(ctx, func(tx *kv.Tx) error {
		found, stale, err := k.keys.verify(&tx.Reader)
		if err != nil || (found.Settled == k.self.Writes && stale == 0) {
			return err
		}
		empty := false
		if len(found.Samples) == 0 {
			if empty, err = tx.Empty(kv.Objects); err != nil {
				return err
			}
		}
		if stale == len(found.Samples) {
			sample, err := k.keys.sample(ctx)
			if err != nil {
				return fmt.Errorf("cannot encrypt Secrets: %w", err)
			}
			found.Samples = append(found.Samples, sample)
		}
		found.Settled = k.self.Writes
		if !empty {
			found.Settled = ""
			k.all.Add(tx, everything)
		}
		kv.RaiseFormat(tx)
		return found.put(tx)
	})
	return err
}

// announce enrols once more: while the others did not know of this server, they may have settled on another key.
func (k *Keeper) announce(ctx context.Context) error {
	encoded, err := json.Marshal(k.self)
	if err != nil {
		return err
	}
	presence, err := k.objects.DB.Announce(ctx, encoded)
	if err != nil {
		return err
	}
	if err := k.enrol(ctx); err != nil {
		presence.Withdraw()
		return err
	}
	k.presence = presence
	return nil
}

// Run keeps this server known to the other replicas, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	retry.Forever(ctx, retryEvery, "Cannot tell the other replicas which keys this one has; trying again", func(ctx context.Context) error {
		if k.presence == nil {
			return k.announce(ctx)
		}
		select {
		case <-ctx.Done():
		case <-k.presence.Lost():
		}
		k.presence.Withdraw()
		k.presence = nil
		return nil
	})
	if k.presence != nil {
		k.presence.Withdraw()
	}
}
