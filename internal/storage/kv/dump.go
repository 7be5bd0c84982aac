package kv

import (
	"context"
	"fmt"
	"iter"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// dumpPage bounds the values that a dump has in memory.
	dumpPage = 128
	// dumpWindow is how many keys of an external etcd are paged as one range. With each page it
	// counts all that is left of the range, which for a whole store would take quadratic time.
	dumpWindow = 10_000
	// dumpPatience is how long a reader that has stalled can keep history from being compacted.
	dumpPatience = 2 * time.Minute
)

// Entries yields keys with their values, in key order. After an error it stops.
type Entries = iter.Seq2[*Entry, error]

// Dump is all of a store at one revision.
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
	release := db.holdHistory(ctx)
	defer release()
	stalled := time.AfterFunc(dumpPatience, release)
	defer stalled.Stop()
	dump, err := db.dump(ctx, func() { stalled.Reset(dumpPatience) })
	if err != nil {
		return err
	}
	return read(dump)
}

// Peek dumps a store that this process does not serve. It writes nothing, so a server's compaction can end it.
func Peek(ctx context.Context, engine Engine, prefix string) (dump Dump, err error) {
	db := unopened(engine, prefix)
	if db.offset, err = db.readOffset(ctx); err != nil {
		return dump, err
	}
	return db.dump(ctx, func() {})
}

func (db *DB) dump(ctx context.Context, onPage func()) (Dump, error) {
	last := clientv3.GetPrefixRangeEnd(db.prefix)
	var revision int64
	get := func(from, end string, option ...clientv3.OpOption) (*clientv3.GetResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		response, err := db.engine.Client.Get(ctx, from, append(option, clientv3.WithRange(end), clientv3.WithRev(revision))...)
		return response, classify(err)
	}
	after := func(page *clientv3.GetResponse, otherwise string) string {
		if !page.More {
			return otherwise
		}
		return string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
	all, err := get(db.prefix, last, clientv3.WithCountOnly())
	if err != nil {
		return Dump{}, err
	}
	revision = all.Header.Revision

	nextPage := func(from, end string) (page *clientv3.GetResponse, newEnd string, err error) {
		if from == end {
			end = last
			if !db.local() {
				if page, err = get(from, last, clientv3.WithKeysOnly(), clientv3.WithLimit(dumpWindow)); err != nil {
					return nil, "", err
				}
				end = after(page, last)
			}
		}
		page, err = get(from, end, clientv3.WithLimit(dumpPage))
		return page, end, err
	}
	entries := func(yield func(*Entry, error) bool) {
		for from, end := db.prefix, db.prefix; from != last; onPage() {
			page, windowEnd, err := nextPage(from, end)
			if err != nil {
				yield(nil, fmt.Errorf("cannot read the store to its end: %w", err))
				return
			}
			for _, kv := range page.Kvs {
				if entry := db.entry(kv); isPortable(entry.Key) && !yield(&entry, nil) {
					return
				}
			}
			from, end = after(page, windowEnd), windowEnd
		}
	}
	return Dump{Revision: db.offset.fromEtcd(revision), Keys: all.Count, Entries: entries}, nil
}
