package kv

import (
	"context"
)

// Engine is the ordered, versioned key space under a DB. Package etcd implements it.
//
// Its keys are whole, with the store's prefix, and its revisions are its own, without the offset of a restore.
// Its errors wrap those of this package, but for the cancellation of a context.
type Engine interface {
	// Commit applies all the writes at one revision if all the preconditions hold, and none otherwise.
	// It returns the engine's revision after that.
	Commit(ctx context.Context, preconditions []Precondition, writes []Write) (revision int64, committed bool, _ error)
	// Range reads what has been committed. A page of values may end early, with More, once it has about PageBytes.
	Range(ctx context.Context, query Query) (Result, error)
	// Ranges answers at most 128 queries at one revision. It may stop after about PageBytes, but always answers the first.
	Ranges(ctx context.Context, queries []Query) ([]Result, error)
	// Watch calls apply with the changes below a prefix from a revision on, in whole revisions, until it fails or ctx ends.
	// It returns ErrCompacted if a change, or the value before one, has been discarded.
	Watch(ctx context.Context, prefix string, from int64, apply func([]Change)) error

	// Compact discards the history before a revision. With wait set, it returns only once the room has been freed.
	Compact(ctx context.Context, revision int64, wait bool) error
	// Lease returns a lease that is renewed until it is closed. Its keys outlive a process that dies by that many seconds.
	Lease(ctx context.Context, seconds int64) (Lease, error)
	// Space returns the bytes in use and the quota, which is negative if there is none. It returns ErrFull while writes are refused.
	Space(ctx context.Context) (used, quota int64, _ error)
	// Reclaim makes what room it can in a full engine that has been compacted. One call runs at a time.
	Reclaim(ctx context.Context) error
}

// LocalEngine is an Engine inside this process, which is then its only writer.
type LocalEngine interface {
	Engine
	// Revision returns the revision that reads see now, without a round trip.
	Revision() int64
	// CheckDisk returns ErrFull if the disk cannot take a write. One that grows the store needs more room.
	CheckDisk(grows bool) error
	// Scrub rids the files of what has been compacted.
	Scrub(ctx context.Context) error
}

// Span is the keys from Key up to, but without, End. If End is empty, it is Key alone.
type Span struct{ Key, End string }

// Below returns the span of the keys that start with a prefix, which ends in an ASCII character such as "/".
func Below(prefix string) Span {
	last := len(prefix) - 1
	return Span{prefix, prefix[:last] + string(rune(prefix[last]+1))}
}

// Query is one read.
type Query struct {
	Span
	// Revision reads the past, and Limit caps the records. Zero means now, and all.
	Revision, Limit int64
	// KeysOnly leaves out the values, and CountOnly the records.
	KeysOnly, CountOnly bool
}

// Result is the answer to a Query.
type Result struct {
	// Records are in key order, and More is set if some have been left out.
	Records []Record
	More    bool
	// Count is set for a query with CountOnly.
	Count int64
	// Revision is the engine's at the time of the read, whichever the query asked for.
	Revision int64
}

// Record is a key as the engine holds it. Its bytes are shared: do not modify them.
type Record struct {
	Key, Value []byte
	// Revision is that of the last write, and Created that of the first.
	Revision, Created int64
}

// Precondition holds if the last write of each key in the span has that revision. With zero, it holds if there is no such key.
type Precondition struct {
	Span
	Revision int64
	// OrEarlier lets it hold for earlier revisions too.
	OrEarlier bool
}

// Write puts a value at the span's Key, or deletes the whole span.
type Write struct {
	Span
	Value  []byte
	Delete bool
	// Lease, unless it is nil, takes the key with it when it ends.
	Lease Lease

	// packed has a packedEngine put the value, which has no checksum, in its pack.
	packed bool
}

// Change is one write as a watch reports it.
type Change struct {
	// Record has only the key and the revision if Deleted is set.
	Record
	Deleted bool
	// Previous is nil for a new key.
	Previous *Record
}

// Lease keeps keys for as long as this process lives and reaches the engine.
type Lease interface {
	// ID is unique in the engine.
	ID() int64
	// Lost is closed once the lease may have ended.
	Lost() <-chan struct{}
	// Close ends the lease. After an error it will expire.
	Close() error
}

// at returns the span of one key in the engine.
func (db *DB) at(key Key) Span { return Span{Key: db.prefix + string(key)} }

// put returns the write of a value as it is, without a checksum.
func (db *DB) put(key Key, value []byte) Write { return Write{Span: db.at(key), Value: value} }
