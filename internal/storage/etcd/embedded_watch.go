package etcd

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Watch implements kv.Engine. It takes the events straight from the member's key space: each write waits
// for its event, and etcd's client and watch service would pass that through six more goroutines.
func (e *embedded) Watch(ctx context.Context, prefix string, from int64, apply func([]kv.Change)) error {
	span := kv.Below(prefix)
	from, err := e.catchUp(ctx, span, from, apply)
	if err != nil {
		return err
	}
	stream := e.keys.NewWatchStream()
	defer stream.Close()
	if _, err := stream.Watch(ctx, clientv3.AutoWatchID, []byte(span.Key), []byte(span.End), from); err != nil {
		return classify(err)
	}
	for {
		select {
		case <-ctx.Done():
			return classify(ctx.Err())
		case batch := <-stream.Chan():
			mvcc.ReportEventReceived(len(batch.Events))
			if batch.CompactRevision != 0 {
				return kv.ErrCompacted
			}
			changes, err := e.changesOf(ctx, batch.Events)
			if err != nil {
				return err
			}
			apply(changes)
		}
	}
}

// changesOf reads the value before each event.
func (e *embedded) changesOf(ctx context.Context, events []*mvccpb.Event) (_ []kv.Change, err error) {
	changes := make([]kv.Change, len(events))
	for i, event := range events {
		var previous *mvccpb.KeyValue
		if !event.IsCreate() {
			before, err := e.rangeKeys(ctx, event.Kv.Key, nil, mvcc.RangeOptions{Rev: event.Kv.ModRevision - 1})
			if err != nil {
				return nil, classify(err)
			}
			if len(before.KVs) > 0 {
				previous = before.KVs[0]
			}
		}
		changes[i], err = changeOf(event, previous)
		if err != nil {
			return nil, err
		}
	}
	return changes, nil
}
