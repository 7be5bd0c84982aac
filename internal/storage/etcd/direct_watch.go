package etcd

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

// directWatches takes events from the embedded member's key space. Each write waits for its
// event, and etcd's client and watch service would pass that through five more goroutines.
// It knows only the options that the store uses, and always adds the previous value.
type directWatches struct {
	clientv3.Watcher
	keys mvcc.WatchableKV
}

func (d directWatches) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	op, stream := clientv3.OpGet(key, options...), d.keys.NewWatchStream()
	responses := make(chan clientv3.WatchResponse, 1)
	if _, err := stream.Watch(ctx, clientv3.AutoWatchID, op.KeyBytes(), op.RangeBytes(), op.Rev()); err != nil {
		responses <- clientv3.WatchResponse{Canceled: true, CancelReason: err.Error()}
	}
	go func() {
		defer close(responses)
		defer stream.Close()
		for {
			select {
			case <-ctx.Done():
				return
			case batch := <-stream.Chan():
				mvcc.ReportEventReceived(len(batch.Events))
				select {
				case responses <- d.complete(ctx, batch):
				case <-ctx.Done():
					return
				}
			}
		}
	}()
	return responses
}

func (d directWatches) complete(ctx context.Context, batch mvcc.WatchResponse) clientv3.WatchResponse {
	response := clientv3.WatchResponse{Header: &pb.ResponseHeader{Revision: batch.Revision}, CompactRevision: batch.CompactRevision}
	for _, shared := range batch.Events {
		event := &mvccpb.Event{Type: shared.Type, Kv: shared.Kv}
		if !event.IsCreate() {
			// Without a previous value, which only a compaction can have taken, the hub starts over.
			before, err := directReads{keys: d.keys}.rangeKeys(context.WithoutCancel(ctx),
				event.Kv.Key, nil, mvcc.RangeOptions{Rev: event.Kv.ModRevision - 1})
			if err == nil && len(before.KVs) > 0 {
				event.PrevKv = before.KVs[0]
			}
		}
		response.Events = append(response.Events, event)
	}
	return response
}
