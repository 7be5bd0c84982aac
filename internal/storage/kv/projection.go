package kv

import (
	"cmp"
	"context"
)

// KeyProjection caches what a function makes of one key, until the key changes or
// the space is needed. Values are shared: do not modify them.
type KeyProjection[V any] struct {
	id     projectionID
	derive func(context.Context, *Entry) (V, int, error)
}

// NewKeyProjection returns a projection. derive gets nil for an absent key, must read
// nothing else, and returns its value with about the bytes that it occupies.
func NewKeyProjection[V any](derive func(ctx context.Context, entry *Entry) (V, int, error)) *KeyProjection[V] {
	return &KeyProjection[V]{derive: derive}
}

type derived[V any] struct {
	value    V
	revision int64
}

// Get returns the projection of key. In a transaction it sees the transaction's own
// writes, and requires the key to stay at the revision that the value came from.
func (v *KeyProjection[V]) Get(r *Reader, key Key) (none V, _ error) {
	copies, remote := r.db.locate(key)
	if remote {
		entries, copied, err := r.db.remote.Read(r, key)
		if err != nil {
			return none, err
		}
		if !copied {
			value, _, err := v.derive(r.ctx, append(entries, nil)[0])
			return value, err
		}
		key = Copy(copies, key)
	}
	if r.tx != nil {
		if entry, written := r.tx.written[key]; written {
			return v.ofOwn(r.tx, entry)
		}
		// What the transaction has opened is likely to be written next, so the cache would keep it in vain.
		if entry := r.tx.read[key]; entry != nil && entry.Opened != nil {
			return v.ofOwn(r.tx, entry)
		}
	}
	found, err := cached(r, &v.id, string(key), func(r *Reader) (derived[V], int, error) {
		entry, err := r.Get(key)
		if err != nil {
			return derived[V]{}, 0, err
		}
		value, size, err := v.derive(r.ctx, entry.original(copies))
		return derived[V]{value, entry.revision()}, size, err
	})
	if err == nil && r.tx != nil {
		r.tx.require(key, found.revision)
	}
	return found.value, err
}

// ofOwn derives each of a transaction's own entries once.
func (v *KeyProjection[V]) ofOwn(tx *Tx, entry *Entry) (V, error) {
	which := derivation{&v.id, entry}
	if value, ok := tx.derived[which].(V); ok {
		return value, nil
	}
	value, _, err := v.derive(tx.ctx, entry)
	if err == nil {
		if tx.derived == nil {
			tx.derived = map[derivation]any{}
		}
		tx.derived[which] = value
	}
	return value, err
}

type derivation struct {
	projection *projectionID
	entry      *Entry
}

// PrefixProjection caches what a function makes of all keys below a prefix, until one
// of them changes or the space is needed. Values are shared: do not modify them.
type PrefixProjection[V any] struct {
	// SkipDamaged leaves damaged values out, where that can only refuse more. Otherwise one makes the projection fail.
	SkipDamaged bool

	id     projectionID
	derive func(context.Context, []*Entry) (V, int, error)
}

// NewPrefixProjection returns a projection. derive must read nothing else, and returns its
// value with about the bytes that it occupies.
func NewPrefixProjection[V any](derive func(ctx context.Context, entries []*Entry) (V, int, error)) *PrefixProjection[V] {
	return &PrefixProjection[V]{derive: derive}
}

// Get returns the projection of what is committed below prefix. It adds no precondition to a transaction.
func (v *PrefixProjection[V]) Get(r *Reader, prefix Prefix) (none V, _ error) {
	copies, remote := r.db.locate(prefix)
	if remote {
		entries, copied, err := r.db.remote.Read(r, prefix)
		if err != nil {
			return none, err
		}
		if !copied {
			value, _, err := v.derive(r.ctx, entries)
			return value, err
		}
		prefix = Copy(copies, prefix)
	}
	return cached(r, &v.id, string(prefix), func(r *Reader) (V, int, error) {
		var entries []*Entry
		for entry, err := range r.Scan(prefix) {
			if err = cmp.Or(err, entry.Err()); v.SkipDamaged && IsDamage(err) {
				continue
			} else if err != nil {
				return none, 0, err
			}
			entries = append(entries, entry.original(copies))
		}
		return v.derive(r.ctx, entries)
	})
}

// Memo caches values by a hash of all that they are made from, so they never
// go stale. The zero Memo is ready, and must not be copied.
type Memo[V any] struct{ id projectionID }

// Get returns the value for hash, calling build if the cache lacks it. build
// returns the value with about the bytes that it occupies.
func (m *Memo[V]) Get(r *Reader, hash string, build func(*Reader) (V, int, error)) (V, error) {
	// No key starts with "#", so no event drops a memo.
	return cached(r, &m.id, "#"+hash, build)
}

func cached[V any](r *Reader, id *projectionID, span string, fill func(*Reader) (V, int, error)) (V, error) {
	found, err := r.db.cache.get(r.ctx, id, span, func(ctx context.Context) (any, int, error) {
		return fill(r.WithContext(ctx))
	})
	value, _ := found.(V) // the zero value after an error
	return value, err
}
