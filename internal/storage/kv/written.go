package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
)

type writtenKey struct{}

// TrackWrites returns a context, and a flag that is set once a transaction under it has changed an object, or may have.
func TrackWrites(ctx context.Context) (context.Context, *atomic.Bool) {
	written := &atomic.Bool{}
	return context.WithValue(ctx, writtenKey{}, written), written
}

// noteSent takes the error, if any, of a transaction that etcd has been sent and whose guards are not known to have failed.
func (tx *Tx) noteSent(err error) error {
	if (err != nil && !errors.Is(err, ErrUnavailable)) || !slices.ContainsFunc(tx.order, Objects.Contains) {
		return err
	}
	if written, tracked := tx.ctx.Value(writtenKey{}).(*atomic.Bool); tracked {
		written.Store(true)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	return nil
}
