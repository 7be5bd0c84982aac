package retention

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/coppice-dev/coppice/internal/base/retry"

	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var purgeMethod = rpc.Method[deletion, struct{}]{Name: "purge-deleted"}

var errUndeleting = errors.New("it is being brought back")

func (k *Retention) answerPurge(ctx context.Context, _ joinfile.ID, d deletion) (struct{}, error) {
	return struct{}{}, k.purge(k.deps.Objects.DB.Read(ctx), d)
}

// purge deletes the record last, so that expiry finishes what a crash has left.
func (k *Retention) purge(r *kv.Reader, d deletion) error {
	const together = 100
	for done := false; !done; {
		_, err := kv.Update(r, func(tx *kv.Tx) error {
			found, err := d.read(&tx.Reader)
			if err != nil {
				return err
			}
			page := &kv.Page{}
			if found != nil && found.State == undeleting {
				return errUndeleting
			} else if found != nil {
				if page, err = tx.PageKeys(found.content(), kv.PageOptions{Limit: together}); err != nil {
					return err
				}
			}
			// While content is being copied, more may come until the record has changed.
			if done = !page.More && (found == nil || found.State != keeping); done {
				tx.Delete(d.key())
				tx.Delete(d.ageKey())
			} else if found.State != purging {
				return found.put(tx, purging)
			}
			for _, entry := range page.Entries {
				tx.Delete(entry.Key)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Expire is the duty that purges what has been kept for long enough.
func (k *Retention) Expire(ctx context.Context, _ kv.Term) {
	retry.Forever(ctx, 10*time.Second, "Cannot purge the content of deleted workspaces", func(ctx context.Context) error {
		pause, err := k.purgeDue(k.deps.Objects.DB.Read(ctx))
		if err == nil {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
		return err
	})
}

// purgeDue returns how long it is until the next is due. One that is deleted now is no sooner.
func (k *Retention) purgeDue(r *kv.Reader) (time.Duration, error) {
	longest := max(cmp.Or(k.deps.For, time.Hour), time.Second)
	var failures []error
	for options := (kv.PageOptions{Limit: 64}); ; {
		page, err := r.Page(byAge, options)
		if err != nil {
			return 0, err
		}
		for _, entry := range page.Entries {
			d := deletionOf(byAge.Split(entry.Key)[1:])
			if left := k.deps.For - time.Since(d.time()); left > 0 {
				return min(left, longest), errors.Join(failures...)
			}
			if err := k.purge(r, d); errors.Is(err, errUndeleting) {
				longest = min(longest, time.Minute)
			} else if err != nil {
				failures = append(failures[:min(len(failures), 2)], err)
			}
		}
		if options.From = page.Next(); options.From == "" {
			return longest, errors.Join(failures...)
		}
	}
}
