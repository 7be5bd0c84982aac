package object

import (
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Hooks are what a kind does inside the transaction of each of its writes,
// whoever makes them. They may run more than once for a write, and a dry run
// skips them. Any of them may be nil.
type Hooks[T any] struct {
	// OnWrite sees each create (old is nil) and update. It may change next, write other keys, or refuse.
	OnWrite func(tx *kv.Tx, cluster logicalcluster.ID, old, next *T) error
	// OnTerminate sees the update that sets the deletionTimestamp, before OnWrite.
	OnTerminate func(tx *kv.Tx, cluster logicalcluster.ID, next *T) error
	// GracefulDelete has a DELETE set the deletionTimestamp even if there are no finalizers, so that OnTerminate can add one.
	GracefulDelete bool
	// HasFinalizers reports whether something besides metadata.finalizers keeps a terminating object.
	HasFinalizers func(*T) bool
	// OnDelete sees the object leave the store. It may write other keys, or refuse.
	OnDelete func(tx *kv.Tx, cluster logicalcluster.ID, old *T) error
}

// WithHooks returns the entry of the store's resource in Pipeline.Kinds.
func (t *TypedStore[T]) WithHooks(hooks Hooks[T]) KindHooks { return typedHooks[T]{hooks, t} }

// KindHooks are Hooks with their type hidden.
type KindHooks interface {
	resource() Resource
	write(tx *kv.Tx, old, next *Stored) (written *Stored, held bool, err error)
	terminating(old *Stored) (*Stored, error)
	delete(tx *kv.Tx, old *Stored) error
	deletesGracefully() bool
}

type typedHooks[T any] struct {
	Hooks[T]
	store *TypedStore[T]
}

func (r typedHooks[T]) write(tx *kv.Tx, storedOld, storedNext *Stored) (*Stored, bool, error) {
	old, err := r.store.Open(storedOld)
	if err != nil {
		return nil, false, err
	}
	next, err := r.store.Open(storedNext)
	if err != nil {
		return nil, false, err
	}
	if r.OnTerminate != nil && old != nil && !Terminating(asObject(old)) && Terminating(asObject(next)) {
		if err := r.OnTerminate(tx, storedNext.Cluster, next); err != nil {
			return nil, false, err
		}
	}
	if r.OnWrite != nil {
		if err := r.OnWrite(tx, storedNext.Cluster, old, next); err != nil {
			return nil, false, err
		}
	}
	held := r.HasFinalizers != nil && r.HasFinalizers(next)
	written, err := r.store.encodeOver(storedNext, next)
	return written, held, err
}

// terminating is withDeletionTimestamp for write, which needs no data if it has the Go type.
func (r typedHooks[T]) terminating(old *Stored) (*Stored, error) {
	if err := r.store.remember(old); err != nil {
		return nil, err
	}
	if old.typed == nil || old.SchemaHash != "" {
		return old.withDeletionTimestamp()
	}
	next := &Stored{Ref: old.Ref, typed: old.typed.DeepCopyObject().(Object)}
	SetDeletionTimestamp(next.typed)
	return next, nil
}

func (r typedHooks[T]) delete(tx *kv.Tx, stored *Stored) error {
	if r.OnDelete == nil {
		return nil
	}
	old, err := r.store.Open(stored)
	if err != nil {
		return err
	}
	return r.OnDelete(tx, stored.Cluster, old)
}

func (r typedHooks[T]) deletesGracefully() bool { return r.GracefulDelete }

func (r typedHooks[T]) resource() Resource { return r.store.Resource }
