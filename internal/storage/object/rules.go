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
	// GracefulDelete has a DELETE mark the object even if it has no finalizers, so that OnTerminate can hold it.
	GracefulDelete bool
	// HasFinalizers reports whether something besides metadata.finalizers keeps a marked object.
	HasFinalizers func(*T) bool
	// OnDelete sees the object leave the store. It may write other keys, or refuse.
	OnDelete func(tx *kv.Tx, cluster logicalcluster.ID, old *T) error
}

// SetRules gives the table's resource its rules.
func (t *TypedStore[T]) SetRules(r Hooks[T]) {
	if t.objects.rules == nil {
		t.objects.rules = map[Resource]rules{}
	}
	t.objects.rules[t.Resource] = typedRules[T]{r, t}
}

// rules is Rules with its type hidden.
type rules interface {
	write(tx *kv.Tx, old, next *Stored) (written *Stored, held bool, err error)
	delete(tx *kv.Tx, old *Stored) error
	lingers() bool
}

type typedRules[T any] struct {
	Hooks[T]
	table *TypedStore[T]
}

func (r typedRules[T]) write(tx *kv.Tx, storedOld, storedNext *Stored) (*Stored, bool, error) {
	old, err := r.table.Open(storedOld)
	if err != nil {
		return nil, false, err
	}
	next, err := r.table.Open(storedNext)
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
	written, err := encode(r.table.Codec, storedNext.Ref, asObject(next))
	if err == nil {
		written, err = r.table.keepEmpty(storedNext, written)
	}
	return written, r.HasFinalizers != nil && r.HasFinalizers(next), err
}

func (r typedRules[T]) delete(tx *kv.Tx, stored *Stored) error {
	if r.OnDelete == nil {
		return nil
	}
	old, err := r.table.Open(stored)
	if err != nil {
		return err
	}
	return r.OnDelete(tx, stored.Cluster, old)
}

func (r typedRules[T]) lingers() bool { return r.GracefulDelete }
