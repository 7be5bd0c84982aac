package kv

import (
	"fmt"
	"strings"
)

// Remote stands in for the keys that other shards own. Only projections can read
// those, from a copy in this store or else from their owner, and nothing can write them.
type Remote interface {
	// Locate reports whether a range is another shard's, and the prefix below
	// which a copy of it would lie. That is empty for what is never copied.
	Locate(within Range) (copies Prefix, remote bool)
	// Read returns the owner's entries in the range, unless it reports that the copy is to be read.
	Read(r *Reader, within Range) (entries []*Entry, copied bool, err error)
}

// WithRemote returns a second handle on the same store, through which projections read other shards' keys too.
// The handle that Open returns knows of no other shard, and takes their keys for absent.
func (db *DB) WithRemote(remote Remote) *DB { return &DB{state: db.state, remote: remote} }

func (db *DB) locate(within Range) (copies Prefix, remote bool) {
	if db.remote == nil {
		return "", false
	}
	return db.remote.Locate(within)
}

// refuseRemote keeps another shard's key from passing for an absent one.
func (db *DB) refuseRemote(within Range) error {
	if _, remote := db.locate(within); remote {
		return fmt.Errorf("%s belongs to another shard", within.span())
	}
	return nil
}

// Copy returns where a range lies below a prefix of copies.
func Copy[R Key | Prefix](copies Prefix, original R) R { return R(copies) + original }

// localRanges returns the ranges in which changes to these would show in this store.
func (db *DB) localRanges(ranges []Range) []Range {
	local := make([]Range, len(ranges))
	for i, within := range ranges {
		copies, _ := db.locate(within)
		switch original := within.(type) {
		case Key:
			local[i] = Copy(copies, original)
		case Prefix:
			local[i] = Copy(copies, original)
		}
	}
	return local
}

// original returns a copied entry under its owner's key. Nil stays nil.
func (e *Entry) original(copies Prefix) *Entry {
	if e == nil || copies == "" {
		return e
	}
	entry := *e
	entry.Key = Key(strings.TrimPrefix(string(e.Key), string(copies)))
	return &entry
}
