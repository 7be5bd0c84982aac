package kv

import (
	"context"
	"errors"
	"fmt"
)

var (
	// ErrCompacted means that the history asked for has been discarded.
	ErrCompacted = errors.New("the revision has been compacted")
	// ErrFutureRevision means that the store has not reached the revision asked for.
	ErrFutureRevision = errors.New("the revision has not been reached")
	// ErrUnavailable wraps every failure to reach etcd. It says nothing of what is stored.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrDenied comes with ErrUnavailable when the engine does not let this user make the call.
	ErrDenied = errors.New("etcd says: permission denied")
	// ErrUnconfirmed comes with ErrUnavailable for a write that has been sent. It must not be sent again unless that is harmless.
	ErrUnconfirmed = errors.New("the write may or may not have been applied")
	// ErrFull refuses growth near etcd's quota, or the end of the disk.
	ErrFull = errors.New("the store is full")
	// ErrTooLarge refuses a transaction or a key that etcd cannot take.
	ErrTooLarge = errors.New("too large to store")
	// ErrSharedRevision refuses a transaction that writes two objects of one
	// resource: a watch that resumed between them would miss the second.
	ErrSharedRevision = errors.New("two objects of one resource in one transaction")
	// ErrRunaway refuses a transaction whose writes keep setting off others.
	ErrRunaway = errors.New("the write sets off too many others")
	// ErrTooSlow ends a subscription whose reader has fallen too far behind.
	ErrTooSlow = errors.New("the subscriber has fallen behind")
)

// Outage is an ErrUnavailable of something else than this store, such as another shard.
type Outage struct {
	// Of names it to anyone. Cause is for the log.
	Of    string
	Cause error
}

func (o *Outage) Error() string   { return fmt.Sprintf("%s is unavailable: %v", o.Of, o.Cause) }
func (o *Outage) Unwrap() []error { return []error{ErrUnavailable, o.Cause} }

// interrupted takes the error of a wait's context. A deadline that has passed is an outage, and a cancellation is not.
func interrupted(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
