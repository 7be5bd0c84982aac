package kv

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/account"
)

// noteSent takes the error, if any, of a transaction that etcd has been sent and whose guards are not known to have failed.
func (tx *Tx) noteSent(err error) error {
	if (err != nil && !errors.Is(err, ErrUnavailable)) || !slices.ContainsFunc(tx.order, Objects.Contains) {
		return err
	}
	if written := account.From(tx.ctx).Written; written != nil {
		written.Store(true)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	return nil
}
