package kv

import (
	"context"
	"fmt"
	"strconv"
)

// offsetKey holds the offset of a restored store.
var offsetKey = Meta.Key("revision-offset")

// offset is how far the store's revisions lie ahead of etcd's. A restore must
// move them past all that the lost server gave out, and etcd's cannot be set.
// So every revision is converted where it leaves or enters etcd.
type offset int64

// fromEtcd returns the store's revision for one of etcd's.
func (o offset) fromEtcd(revision int64) int64 { return revision + int64(o) }

// toEtcd is the inverse. What is no revision, such as zero for "now" or "absent",
// stays as it is. One from before the restore becomes the first, which that has compacted.
func (o offset) toEtcd(revision int64) int64 {
	if revision <= 0 {
		return revision
	}
	return max(revision-int64(o), 1)
}

// readOffset is called once, before any revision is converted.
func (db *DB) readOffset(ctx context.Context) (offset, error) {
	entry, err := db.Read(ctx).Get(offsetKey)
	if err != nil {
		return 0, err
	}
	return offsetOf(entry)
}

// offsetOf takes the entry of offsetKey, which is nil in a store that has never been restored.
func offsetOf(entry *Entry) (offset, error) {
	if entry == nil {
		return 0, nil
	}
	ahead, err := strconv.ParseUint(string(entry.Value), 10, 62)
	if err != nil {
		return 0, fmt.Errorf("%s is damaged: %w", offsetKey, err)
	}
	return offset(ahead), nil
}

// localRevision returns the revision that the etcd in this process has reached.
func (db *DB) localRevision() int64 { return db.offset.fromEtcd(db.embedded.Revision()) }
