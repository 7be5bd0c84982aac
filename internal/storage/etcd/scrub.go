package etcd

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"
)

// Scrub implements kv.LocalEngine. Requests go on meanwhile.
func (e *embedded) Scrub(ctx context.Context) error {
	if err := e.disk.fillSegment(ctx, e.client); err != nil {
		return err
	}
	if err := releaseLog(ctx, e.client); err != nil {
		return err
	}
	err := e.fillFreePages(ctx)
	e.dropFiller()
	return err
}

// What has been compacted lies in the database's free pages. Defragmenting would be rid of them, but stop all requests for as long as
// it takes to copy the rest. So the free pages are overwritten instead, with records in a bucket that etcd itself does not use.
const (
	// Four records fill a page, so that any single one can be used.
	fillerBytes, fillerBatch = 800, 2048
	// fillerPause lets writes through between two batches.
	fillerPause = 10 * time.Millisecond
)

var fillerBucket = schema.Test

// fillFreePages returns once a few batches in a row have found fewer free pages than they needed, and so have used them all.
// One would not do, since a page that a read was holding becomes free a moment later.
func (e *embedded) fillFreePages(ctx context.Context) error {
	database, value := e.server.Backend(), make([]byte, fillerBytes)
	e.usedBeforeFiller.Store(database.SizeInUse())
	for exhausted, next := 0, uint64(0); exhausted < 3; {
		free := database.Size() - database.SizeInUse()
		if err := e.disk.room(true, free); err != nil {
			return err
		}
		exhausted++
		if free > fillerBytes*fillerBatch/2 {
			exhausted = 0
		}
		e.editFiller(func(tx backend.BatchTx) {
			for range fillerBatch {
				tx.UnsafeSeqPut(fillerBucket, binary.BigEndian.AppendUint64(nil, next), value)
				next++
			}
		})
		select {
		case <-time.After(fillerPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// dropFiller also drops what a process that died has left.
func (e *embedded) dropFiller() {
	for left := true; left; {
		e.editFiller(func(tx backend.BatchTx) {
			keys, _ := tx.UnsafeRange(fillerBucket, []byte{0}, []byte{0xFF}, fillerBatch)
			for _, key := range keys {
				tx.UnsafeDelete(fillerBucket, key)
			}
			left = len(keys) > 0
		})
	}
	e.usedBeforeFiller.Store(0)
}

func (e *embedded) editFiller(edit func(backend.BatchTx)) {
	tx := e.server.Backend().BatchTx()
	tx.LockOutsideApply()
	tx.UnsafeCreateBucket(fillerBucket)
	edit(tx)
	tx.Unlock()
	e.server.Backend().ForceCommit()
}

// fillSegment has etcd begin a new file of its log, which it does only when the last is full.
func (d *disk) fillSegment(ctx context.Context, client *clientv3.Client) error {
	before, err := logSegments(d.dir)
	padding := strings.Repeat("-", 1<<20)
	for now := before; err == nil && slices.Contains(before, slices.Max(now)); {
		if _, err = client.Delete(ctx, padding); err == nil {
			now, err = logSegments(d.dir)
		}
	}
	return err
}
