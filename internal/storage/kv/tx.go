package kv

import (
	"slices"
)

// etcd's default limits, which hold for the embedded one too, so that any data can move.
const (
	maxOps     = 128
	maxTxBytes = 1536 << 10
)

// MaxKeyBytes bounds a key. Some names, such as those of roles, have no limit of their own.
const MaxKeyBytes = 2048

// maxRangePreconditions leaves room among a transaction's preconditions for its keys, and for single prefixes.
const maxRangePreconditions = maxOps / 3

// Tx is one attempt at a transaction. Each key that it reads becomes a precondition:
// the writes commit only if none of those keys has changed.
type Tx struct {
	Reader

	preconditions map[Key]int64
	empty         []Prefix
	closed        *Closed
	read          map[Key]*Entry
	written       map[Key]*Entry // nil for a delete
	derived       map[derivation]any
	order         []Key
	grows         bool
	packing, bulk string
	// revision is set once it has committed.
	revision int64
	deferred []func(committed bool)
	// writing are the writes under way, outermost first, and writes counts all that have begun.
	writing []Key
	writes  int
}

// Put writes a value, which must not be modified afterwards.
func (tx *Tx) Put(key Key, value []byte) { tx.PutOpened(key, value, nil) }

// PutOpened is Put that sets Entry.Opened for the transaction's own reads.
func (tx *Tx) PutOpened(key Key, value []byte, opened any) {
	tx.write(key, &Entry{Key: key, Value: value, checked: len(value) > 0, Opened: opened})
}

// Pack lets the initial content that the transaction creates in a workspace share one key of the engine. Only the cost changes.
func (tx *Tx) Pack(cluster string) { tx.packing = cluster }

// mayPack reports whether an entry that the transaction writes is a new key of that content.
func (tx *Tx) mayPack(entry *Entry) bool {
	if tx.packing == "" || tx.db.neverPack || len(entry.Value) > mostCompressed/2 {
		return false
	}
	place, packable := placeOf(entry.Key)
	revision, read := tx.preconditions[entry.Key]
	// An index key is written unread, together with its new object.
	return packable && place.cluster == tx.packing && revision == 0 && (read || Indexes.Contains(entry.Key))
}

// Delete removes a key, if it is there.
func (tx *Tx) Delete(key Key) { tx.write(key, nil) }

func (tx *Tx) write(key Key, entry *Entry) {
	if _, again := tx.written[key]; !again {
		tx.order = append(tx.order, key)
	}
	tx.written[key] = entry
}

// Empty reports whether no committed key lies below any of the prefixes, and
// requires them to stay so. One prefix always gets its precondition. But etcd limits
// a transaction's preconditions, so a caller with several must have closed them to writes.
func (tx *Tx) Empty(prefixes ...Prefix) (bool, error) {
	prefixes, empty := tx.closed.without(tx, prefixes)
	if !empty || len(prefixes) == 0 {
		return empty, nil
	}
	if occupied, err := tx.Occupied(prefixes, 0); err != nil || len(occupied) > 0 {
		return false, err
	}
	for _, prefix := range prefixes {
		if (len(prefixes) == 1 || len(tx.empty) < maxRangePreconditions) && !slices.Contains(tx.empty, prefix) {
			tx.empty = append(tx.empty, prefix)
		}
	}
	return true, nil
}

// Any returns a committed key below prefix, preferably the given one, or "" if
// there is none. It requires that key to stay, or the prefix to stay empty.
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
	tx.require(page.Entries[0].Key, page.Entries[0].Revision)
	return page.Entries[0].Key, nil
}

// Admits reports whether the transaction may also write the object at key: it
// holds no other object of that resource, and is not getting crowded.
func (tx *Tx) Admits(key Key) bool {
	if len(tx.order) > maxOps/4 || len(tx.preconditions)+len(tx.empty) > maxOps/2 {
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

// The bounds on the writes that one write may set off.
const maxNesting, maxWrites = 16, 4 * maxOps

// Nest runs write as the write of key, inside those that have set it off. So no
// rule, whatever it reads, can make a transaction run for ever.
func (tx *Tx) Nest(key Key, write func() error) error {
	tx.writes++
	if len(tx.writing) == maxNesting || tx.writes > maxWrites {
		return ErrRunaway
	}
	if err := tx.ctx.Err(); err != nil {
		return err
	}
	tx.writing = append(tx.writing, key)
	defer func() { tx.writing = tx.writing[:len(tx.writing)-1] }()
	return write()
}

// Writing reports whether the caller runs inside the write of key.
func (tx *Tx) Writing(key Key) bool { return slices.Contains(tx.writing, key) }

// Grows marks the transaction as one that a nearly full store refuses.
func (tx *Tx) Grows() { tx.grows = true }

// Defer calls finish when this attempt is over, after the broadcaster has applied it if it committed.
func (tx *Tx) Defer(finish func(committed bool)) { tx.deferred = append(tx.deferred, finish) }

// FollowUp returns a Reader for deferred work. It has the transaction's context and consistency, and is one level deeper.
func (tx *Tx) FollowUp() *Reader {
	r := tx.WithoutPreconditions()
	r.depth, r.follows = r.depth+1, tx
	return r
}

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
	tx.require(key, entry.revision())
}

// require keeps the first revision seen. If a later read saw another, the key has changed and the precondition fails.
func (tx *Tx) require(key Key, revision int64) {
	if first, ok := tx.preconditions[key]; !ok {
		tx.preconditions[key] = revision
	} else if first != revision {
		tx.preconditions[key] = impossibleRevision
	}
}

const impossibleRevision = -1

func (e *Entry) revision() int64 {
	if e == nil {
		return 0
	}
	return e.Revision
}
