package etcd

import (
	"bytes"
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// historyWindow is the most revisions that one read of the past covers.
const historyWindow = 256

// catchUp applies the changes from a revision to the present, and returns the next revision. A watcher of
// etcd's would decode all of them for each thousand that it sends, and writes would wait meanwhile.
func (e *embedded) catchUp(ctx context.Context, span kv.Span, from int64, apply func([]kv.Change)) (int64, error) {
	for from > 0 && from <= e.Revision() {
		if err := ctx.Err(); err != nil {
			return 0, classify(err)
		}
		events, next, err := e.readEvents(span, from, min(from+historyWindow, e.Revision()+1))
		if err != nil {
			return 0, classify(err)
		}
		// A compaction is announced before it deletes anything.
		if from < e.keys.FirstRev() {
			return 0, kv.ErrCompacted
		}
		changes, err := e.changesOf(ctx, events)
		if err != nil {
			return 0, err
		}
		if len(changes) > 0 {
			apply(changes)
		}
		from = next
	}
	return from, nil
}

// readEvents reads whole revisions from one up to, but without, another. It stops early after about kv.PageBytes.
func (e *embedded) readEvents(span kv.Span, from, to int64) (events []*mvccpb.Event, next int64, _ error) {
	bound := func(revision int64) []byte { return mvcc.RevToBytes(mvcc.Revision{Main: revision}, mvcc.NewRevBytes()) }
	tx := e.server.Backend().ConcurrentReadTx()
	tx.RLock()
	defer tx.RUnlock()
	// There is no limit, since with one etcd prefers the records in its write buffer to older ones.
	revisions, records := tx.UnsafeRange(schema.Key, bound(from), bound(to), 0)
	var size int
	var last int64
	for i, record := range records {
		if i > 0 && bytes.Compare(revisions[i], revisions[i-1]) <= 0 {
			break // etcd goes on using its copy of a write buffer that it has committed, so the last records come again
		}
		revision := mvcc.BytesToRev(revisions[i]).Main
		if size > kv.PageBytes && revision > last {
			return events, revision, nil
		}
		size, last = size+len(record), revision
		event := &mvccpb.Event{Kv: &mvccpb.KeyValue{}}
		if err := proto.Unmarshal(record, event.Kv); err != nil {
			return nil, 0, err
		}
		if mvcc.IsTombstone(revisions[i]) {
			event.Type, event.Kv.ModRevision = mvccpb.DELETE, revision
		}
		if key := string(event.Kv.Key); key >= span.Key && key < span.End {
			events = append(events, event)
		}
	}
	return events, to, nil
}
