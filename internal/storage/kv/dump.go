package kv

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"
)

const (
	// dumpPage bounds the values that a dump has in memory.
	dumpPage = 128
	// dumpWindow is how many keys of an external etcd are paged as one range. With each page it
	// counts all that is left of the range, which for a whole store would take quadratic time.
	dumpWindow = 10_000
	// dumpStallTimeout is how long a reader that has stalled can keep history from being compacted.
	dumpStallTimeout = 2 * time.Minute
)

// Entries yields keys with their values, in key order. After an error it stops.
type Entries = iter.Seq2[*Entry, error]

// Dump is all of a store at one revision. It has packs as they are stored: see Unpack.
type Dump struct {
	Revision int64
	// Keys is about how many Entries there are. Those come without what
	// belongs to one etcd or to a running process, such as the leader's key.
	Keys    int64
	Entries Entries

	// Only a backup has these: when it was taken, and the text of the key file without which its Secrets cannot be read.
	Taken   time.Time
	Keyring string
}

// Unportable has further keys that a dump leaves out.
var Unportable = Meta.In("unportable")

// isPortable reports whether a key means anything in another etcd.
func isPortable(key Key) bool {
	return key != headKey && key != leaderKey && key != offsetKey && !Replicas.Contains(key) && !Unportable.Contains(key)
}

// Dump calls read with the store as it is now. Until that returns, no server compacts this revision away.
func (db *DB) Dump(ctx context.Context, read func(Dump) error) error {
	progress, release := db.Hold(ctx)
	defer release()
	dump, err := db.dump(ctx, progress)
	if err != nil {
		return err
	}
	return read(dump)
}

// Hold keeps the present revision from being compacted until release is called, or progress has not been for some time.
func (db *DB) Hold(ctx context.Context) (progress, release func()) {
	end := db.holdHistory(ctx)
	stalled := time.AfterFunc(dumpStallTimeout, end)
	return func() { stalled.Reset(dumpStallTimeout) }, func() {
		stalled.Stop()
		end()
	}
}

// Peek dumps a store that this process does not serve. It writes nothing, so a server's compaction can end it.
func Peek(ctx context.Context, engine Engine, prefix string) (dump Dump, err error) {
	db := unopened(engine, prefix)
	if _, err := db.readOffset(ctx); err != nil {
		return dump, err
	}
	return db.dump(ctx, func() {})
}

func (db *DB) dump(ctx context.Context, onPage func()) (Dump, error) {
	all := Below(db.prefix)
	var revision int64
	read := func(query Query) (Result, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		query.Revision = revision
		return db.physical.Range(ctx, query)
	}
	after := func(page Result, otherwise string) string {
		if !page.More {
			return otherwise
		}
		return string(page.Records[len(page.Records)-1].Key) + "\x00"
	}
	// etcd's index is locked while it is counted, which in a large store takes seconds. So the embedded one is counted in windows.
	count, keys := Query{Span: all, CountOnly: true}, int64(0)
	if db.local() {
		count = Query{Span: all, KeysOnly: true, Limit: dumpWindow}
	}
	for count.Key != all.End {
		counted, err := read(count)
		if err != nil {
			return Dump{}, err
		}
		if count.CountOnly {
			keys, count.Key = counted.Count, all.End
		} else {
			keys, count.Key = keys+int64(len(counted.Records)), after(counted, all.End)
		}
		revision = cmp.Or(revision, counted.Revision)
		onPage()
	}

	// nextPage reads from what is left of a window, or else from the next one, and returns the rest.
	nextPage := func(window Span) (page Result, rest Span, err error) {
		if window.Key == window.End {
			window.End = all.End
			if !db.local() {
				ahead, err := read(Query{Span: window, KeysOnly: true, Limit: dumpWindow})
				if err != nil {
					return page, rest, err
				}
				window.End = after(ahead, all.End)
			}
		}
		page, err = read(Query{Span: window, Limit: dumpPage})
		return page, Span{after(page, window.End), window.End}, err
	}
	entries := func(yield func(*Entry, error) bool) {
		window := Span{all.Key, all.Key}
		for window.Key != all.End {
			page, rest, err := nextPage(window)
			if err != nil {
				yield(nil, fmt.Errorf("cannot read the store to its end: %w", err))
				return
			}
			for _, record := range page.Records {
				entry := db.entry(record)
				if isPortable(entry.Key) && !yield(&entry, nil) {
					return
				}
			}
			window = rest
			onPage()
		}
	}
	return Dump{Revision: db.offset.fromEtcd(revision), Keys: keys, Entries: entries}, nil
}
