package kv

import (
	"slices"
	"strings"
)

// Closed is all the keys below some prefixes where no key can be created any more, as in a workspace that is being deleted.
type Closed struct {
	// prefixes are sorted, and none covers another.
	prefixes []Prefix
	// Keys are those that are left. Whoever has deleted one takes it out.
	Keys []Key
}

// ReadClosed reads the keys below prefixes, which the caller has closed to new ones. It returns nil if there are more than most.
func (r *Reader) ReadClosed(prefixes []Prefix, most int) (*Closed, error) {
	closed := &Closed{prefixes: slices.Sorted(slices.Values(prefixes))}
	queries := make([]Query, len(prefixes))
	for i, prefix := range closed.prefixes {
		queries[i] = r.db.query(prefix, PageOptions{Limit: int64(most)})
		queries[i].KeysOnly = true
	}
	pages, err := r.readAll(queries)
	if err != nil {
		return nil, err
	}
	for _, page := range pages {
		if page.More || len(closed.Keys)+len(page.Entries) > most {
			return nil, nil
		}
		for _, entry := range page.Entries {
			closed.Keys = append(closed.Keys, entry.Key)
		}
	}
	return closed, nil
}

// Know has Empty answer from closed where it can, with no read and no precondition. There it sees the transaction's own deletes.
func (tx *Tx) Know(closed *Closed) { tx.closed = closed }

// without returns the prefixes that it knows nothing of, and reports whether the others are empty. The Closed may be nil.
func (c *Closed) without(tx *Tx, prefixes []Prefix) (unknown []Prefix, empty bool) {
	if c == nil {
		return prefixes, true
	}
	for _, prefix := range prefixes {
		i, same := slices.BinarySearch(c.prefixes, prefix)
		if !same && (i == 0 || !strings.HasPrefix(string(prefix), string(c.prefixes[i-1]))) {
			unknown = append(unknown, prefix)
			continue
		}
		for _, key := range c.Keys {
			if prefix.Contains(key) && !tx.Deletes(key) {
				return nil, false
			}
		}
	}
	return unknown, true
}

// Deletes reports whether the transaction deletes the key.
func (tx *Tx) Deletes(key Key) bool {
	entry, written := tx.written[key]
	return written && entry == nil
}
