package kv

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
)

// offsetKey holds the offset of a restored store.
var offsetKey = Meta.Key("revision-offset")

// leapKeys has a key for each leap, named by the offset that holds from the key's own revision on.
var leapKeys = Unportable.In("leaps")

// lastLeapKey is written with each leap, so that they are made one after another.
var lastLeapKey = Unportable.Key("last-leap")

// maxLeap leaves room for any number of further leaps and restores.
const maxLeap = 1 << 60

// offset is how far the store's revisions lie ahead of etcd's, which cannot be set. A restore must move them past all that
// the lost server gave out, and a workspace that arrives past all that its former shard did. So every revision is converted
// where it leaves or enters etcd.
//
// A reader that is ahead of the broadcaster may convert a revision before it knows of a leap. The result lies in the gap
// that the leap has left, and still converts back to the same revision of etcd's.
type offset struct {
	restored int64
	leaps    atomic.Pointer[[]leap] // oldest first
}

// leap is the offset from one of etcd's revisions on.
type leap struct{ from, ahead int64 }

// latest returns the last leap that matches, or else what holds before all leaps.
func (o *offset) latest(matches func(leap) bool) leap {
	if leaps := o.leaps.Load(); leaps != nil {
		for _, one := range slices.Backward(*leaps) {
			if matches(one) {
				return one
			}
		}
	}
	return leap{ahead: o.restored}
}

func (o *offset) before(revision int64) leap {
	return o.latest(func(l leap) bool { return l.from+l.ahead <= revision })
}

// fromEtcd returns the store's revision for one of etcd's.
func (o *offset) fromEtcd(revision int64) int64 {
	return revision + o.latest(func(l leap) bool { return l.from <= revision }).ahead
}

// toEtcd is the inverse. What is no revision, such as zero for "now" or "absent",
// stays as it is. One from before the restore becomes the first, which that has compacted.
func (o *offset) toEtcd(revision int64) int64 {
	if revision <= 0 {
		return revision
	}
	return max(revision-o.before(revision).ahead, 1)
}

// known converts a revision of this store again, with all the leaps that are known by now.
func (o *offset) known(revision int64) int64 { return o.fromEtcd(o.toEtcd(revision)) }

// take notes the leap that a key below leapKeys stands for. Only one goroutine calls it at a time, oldest first.
func (o *offset) take(key Key, revision int64) error {
	ahead, err := parseOffset(key, leapKeys.Split(key)[0])
	if last := o.latest(func(leap) bool { return true }); err != nil || ahead <= last.ahead || revision <= last.from {
		return err // it is known, or a restore has overtaken it
	}
	o.leaps.Store(new(append(slices.Clone(*cmp.Or(o.leaps.Load(), new([]leap))), leap{revision, ahead})))
	return nil
}

func parseOffset(key Key, text string) (int64, error) {
	ahead, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return 0, fmt.Errorf("%s is damaged: %w", key, err)
	}
	return int64(ahead), nil
}

// readRestored returns the offset of the last restore, and etcd's revision at it. Both are zero if there has been none.
func (db *DB) readRestored(ctx context.Context) (ahead, revision int64, _ error) {
	entry, err := db.Read(ctx).Get(offsetKey)
	if entry == nil {
		return 0, 0, err
	}
	ahead, err = parseOffset(offsetKey, string(entry.Value))
	return ahead, db.offset.toEtcd(entry.Revision), err
}

// readOffset is called once, before any revision is converted. It returns etcd's revision at the last restore, or zero.
func (db *DB) readOffset(ctx context.Context) (restoredAt int64, err error) {
	if db.offset.restored, restoredAt, err = db.readRestored(ctx); err != nil {
		return 0, err
	}
	return restoredAt, db.readLeaps(ctx)
}

// readLeaps takes the leaps that are in the store.
func (db *DB) readLeaps(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for query := (Query{Span: Below(db.prefix + string(leapKeys))}); ; {
		found, err := db.engine.Range(ctx, query)
		if err != nil {
			return err
		}
		for _, record := range found.Records {
			if err := db.offset.take(Key(record.Key[len(db.prefix):]), record.Revision); err != nil {
				return err
			}
			query.Key = string(record.Key) + "\x00"
		}
		if !found.More {
			return nil
		}
	}
}

// LeapPast makes the store's revision higher than another store's, by more than that one can gain during a move.
func (db *DB) LeapPast(ctx context.Context, other int64) error {
	const margin = leastSkip / 10
	if other > maxLeap {
		return fmt.Errorf("the revision %d is too high to leap past", other)
	}
	_, err := db.Update(ctx, func(tx *Tx) error {
		_, errLast := tx.Get(lastLeapKey)
		if err := cmp.Or(errLast, db.Sync(ctx)); err != nil {
			return err
		}
		if now := db.Revision(); now <= other+margin {
			tx.Put(lastLeapKey, nil)
			tx.Put(leapKeys.Key(fmt.Sprintf("%019d", other+leastSkip-db.offset.toEtcd(now))), nil) // padded, so that they sort
		}
		return nil
	})
	return err
}

// localRevision returns the revision that the etcd in this process has reached.
func (db *DB) localRevision() int64 { return db.offset.fromEtcd(db.embedded.Revision()) }
