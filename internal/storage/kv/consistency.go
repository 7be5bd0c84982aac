package kv

import "sync"

// Consistency says how current a Reader's answers about other shards' keys are. This shard's own keys are always current.
type Consistency uint8

const (
	// Replicated reads the replicated copy, which may be a moment old, and asks the owner only if there is none. It is the default.
	Replicated Consistency = iota
	// Fresh compares each copy with its owner's before the first read of it. If the owner is down, the copy is read as it is.
	Fresh
	// CopiesOnly asks no other shard, so a read fails where there is no copy. It suits an owner that is known to be down.
	CopiesOnly
)

// WithConsistency returns a Reader that is like r in all else, its transaction included.
func (r *Reader) WithConsistency(consistency Consistency) *Reader {
	next := *r
	next.consistency, next.compared = consistency, nil
	if consistency == Fresh {
		next.compared = &sync.Map{}
	}
	return &next
}

// Consistency returns that of the reader.
func (r *Reader) Consistency() Consistency { return r.consistency }

// MustCompare reports whether the copy below a prefix has to be compared with its owner's now.
// That is so once for a Fresh reader, together with all the readers and transactions that come from it.
func (r *Reader) MustCompare(copies Prefix) bool {
	if r.compared == nil {
		return false
	}
	_, done := r.compared.LoadOrStore(copies, nil)
	return !done
}
