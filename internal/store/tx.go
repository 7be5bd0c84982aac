package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"
)

// etcd's default limits, which hold for the embedded one too, so that any data can move.
const (
	maxOps     = 128
	maxTxBytes = 1536 << 10
)

// MaxKeyBytes bounds a key. Some names, such as those of roles, have no limit of their own.
const MaxKeyBytes = 2048

// maxRangeGuards leaves room among a transaction's guards for its keys, and for single prefixes.
const maxRangeGuards = maxOps / 3

// Tx is one attempt at a transaction. Each key that it reads becomes a guard:
// the writes commit only if none of those keys has changed.
type Tx struct {
	Reader

	guards   map[Key]int64
	empty    []Prefix
	read     map[Key]*Entry
	written  map[Key]*Entry // nil for a delete
	derived  map[derivation]any
	order    []Key
	grows    bool
	deferred []func(committed bool)
}

// Commit is the outcome of Update.
type Commit struct {
	// Revision is that of the writes, or zero if there were none.
	Revision int64
	// FollowedUp is set if deferred work ran, which may have changed the same keys again.
	FollowedUp bool
}

// Update runs attempt and commits its writes, starting over whenever a guard
// fails. So attempt must have no effects but through tx. Its error is returned
// as it is. Update returns once the hub has applied the writes.
func (db *DB) Update(ctx context.Context, attempt func(tx *Tx) error) (Commit, error) {
	for {
		commit, err := db.try(ctx, attempt)
		if !errors.Is(err, errGuardFailed) {
			return commit, err
		}
	}
}

var errGuardFailed = errors.New("a guard failed")

func (db *DB) try(ctx context.Context, attempt func(tx *Tx) error) (commit Commit, err error) {
	tx := &Tx{guards: map[Key]int64{}, read: map[Key]*Entry{}, written: map[Key]*Entry{}}
	tx.Reader = Reader{ctx: ctx, db: db, tx: tx}
	defer func() {
		for _, finish := range tx.deferred {
			finish(commit.Revision != 0)
		}
	}()
	if err := attempt(tx); err != nil || len(tx.order) == 0 {
		return Commit{}, err
	}
	revision, err := tx.commit()
	return Commit{Revision: revision, FollowedUp: len(tx.deferred) > 0}, err
}

// Put writes a value. The transaction keeps it: do not modify it afterwards.
func (tx *Tx) Put(key Key, value []byte) { tx.write(key, &Entry{Key: key, Value: value}) }

// Delete removes a key, if it is there.
func (tx *Tx) Delete(key Key) { tx.write(key, nil) }

func (tx *Tx) write(key Key, entry *Entry) {
	if _, again := tx.written[key]; !again {
		tx.order = append(tx.order, key)
	}
	tx.written[key] = entry
}

// Empty reports whether no committed key lies below any of the prefixes, and
// guards on their staying so. One prefix always gets its guard. But etcd caps
// a transaction's guards, so a caller with several must have closed them to writes.
func (tx *Tx) Empty(prefixes ...Prefix) (bool, error) {
	pages, err := tx.Heads(prefixes, 1)
	if err != nil {
		return false, err
	}
	for _, page := range pages {
		if len(page.Entries) > 0 {
			return false, nil
		}
	}
	for _, prefix := range prefixes {
		if (len(prefixes) == 1 || len(tx.empty) < maxRangeGuards) && !slices.Contains(tx.empty, prefix) {
			tx.empty = append(tx.empty, prefix)
		}
	}
	return true, nil
}

// Any returns a committed key below prefix, preferably the given one, or "" if
// there is none. It guards on the key's staying, or on the prefix staying empty.
func (tx *Tx) Any(prefix Prefix, preferred Key) (Key, error) {
	if prefix.Contains(preferred) {
		if entry, err := tx.Get(preferred); err != nil || entry != nil {
			return preferred, err
		}
	}
	page, err := tx.Page(prefix, PageOptions{Limit: 1})
	if err != nil {
		return "", err
	}
	if len(page.Entries) == 0 {
		tx.empty = append(tx.empty, prefix)
		return "", nil
	}
	tx.guard(page.Entries[0].Key, page.Entries[0].Revision)
	return page.Entries[0].Key, nil
}

// Admits reports whether the transaction may also write the object at key: it
// holds no other object of that resource, and is not getting crowded.
func (tx *Tx) Admits(key Key) bool {
	if len(tx.order) > maxOps/4 || len(tx.guards)+len(tx.empty) > maxOps/2 {
		return false
	}
	resource, isObject := key.resource()
	for _, other := range tx.order {
		if r, ok := other.resource(); isObject && ok && r == resource && other != key {
			return false
		}
	}
	return true
}

// Grows marks the transaction as one that a nearly full store refuses.
func (tx *Tx) Grows() { tx.grows = true }

// Defer calls finish when this attempt is over, after the hub has applied it if it committed.
func (tx *Tx) Defer(finish func(committed bool)) { tx.deferred = append(tx.deferred, finish) }

// known returns what the transaction has already written or read at key.
func (tx *Tx) known(key Key) (*Entry, bool) {
	if entry, ok := tx.written[key]; ok {
		return entry, true
	}
	entry, ok := tx.read[key]
	return entry, ok
}

func (tx *Tx) remember(key Key, entry *Entry) {
	tx.read[key] = entry
	tx.guard(key, entry.revision())
}

// guard keeps the first revision seen. If a later read saw another, the key has changed and the guard fails.
func (tx *Tx) guard(key Key, revision int64) {
	if first, ok := tx.guards[key]; !ok {
		tx.guards[key] = revision
	} else if first != revision {
		tx.guards[key] = impossibleRevision
	}
}

const impossibleRevision = -1

func (e *Entry) revision() int64 {
	if e == nil {
		return 0
	}
	return e.Revision
}

func (tx *Tx) commit() (int64, error) {
	db := tx.db
	ops, err := tx.operations()
	if err != nil {
		return 0, err
	}
	if err := db.checkSpace(tx.ctx, tx.grows); err != nil {
		return 0, err
	}
	guards := make([]clientv3.Cmp, 0, len(tx.guards)+len(tx.empty))
	for key, revision := range tx.guards {
		guards = append(guards, clientv3.Compare(clientv3.ModRevision(db.prefix+string(key)), "=", db.offset.toEtcd(revision)))
	}
	for _, prefix := range tx.empty {
		guards = append(guards, clientv3.Compare(clientv3.CreateRevision(db.prefix+string(prefix)), "=", 0).WithPrefix())
	}

	ctx, cancel := context.WithTimeout(tx.ctx, callTimeout)
	defer cancel()
	start := time.Now()
	response, err := db.send(ctx, guards, ops)
	if err != nil {
		return 0, err
	}
	if !response.Succeeded {
		db.conflicts.Add(1)
		// The next attempt must not read the same stale views.
		if err := db.Sync(tx.ctx); err != nil {
			return 0, err
		}
		return 0, errGuardFailed
	}
	db.commits.Add(1)
	db.commitTime.Add(int64(time.Since(start)))
	revision := db.offset.fromEtcd(response.Header.Revision)
	if err := db.hub.await(ctx, revision); err != nil {
		// The write is durable, and each request waits for the hub before it reads.
		klog.V(2).InfoS("Stopped waiting for the hub to apply a write", "revision", revision, "err", err)
	}
	return revision, nil
}

// operations checks the writes against the store's rules and renders them for etcd.
func (tx *Tx) operations() ([]clientv3.Op, error) {
	prefix := tx.db.prefix
	ops := make([]clientv3.Op, 0, len(tx.order)+1)
	resources := map[string]bool{}
	size := 0
	for _, key := range tx.order {
		if len(key) > MaxKeyBytes {
			return nil, fmt.Errorf("%w: a name makes a key of %d bytes, and the limit is %d", ErrTooLarge, len(key), MaxKeyBytes)
		}
		if err := tx.db.refuseForeign(key); err != nil {
			return nil, err
		}
		if resource, isObject := key.resource(); isObject {
			if resources[resource] {
				return nil, fmt.Errorf("%w: %s", ErrSharedRevision, resource)
			}
			resources[resource] = true
		}
		if entry := tx.written[key]; entry == nil {
			ops = append(ops, clientv3.OpDelete(prefix+string(key)))
		} else {
			ops = append(ops, clientv3.OpPut(prefix+string(key), string(entry.Value)))
			size += len(key) + len(entry.Value)
		}
	}
	if size > maxTxBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, maxTxBytes)
	}
	if !tx.db.local() {
		ops = append(ops, clientv3.OpPut(prefix+string(headKey), ""))
	}
	return ops, nil
}
