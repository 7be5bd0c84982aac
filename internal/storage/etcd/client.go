package etcd

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// revokeSeconds bounds the wait for etcd when a lease is closed.
const revokeSeconds = 5

// Engine is a kv.Engine that must be closed, after the DB on it has been.
type Engine interface {
	kv.Engine
	Close() error
}

// writer is what both engines do in the same way, through etcd's client and raft.
type writer struct{ client *clientv3.Client }

// Compact implements kv.Engine.
func (w writer) Compact(ctx context.Context, revision int64, wait bool) error {
	var options []clientv3.CompactOption
	if wait {
		options = append(options, clientv3.WithCompactPhysical())
	}
	_, err := w.client.Compact(ctx, revision, options...)
	return classify(err)
}

// Lease implements kv.Engine.
func (w writer) Lease(ctx context.Context, seconds int64) (kv.Lease, error) {
	granted, err := w.client.Grant(ctx, seconds)
	if err != nil {
		return nil, classify(err)
	}
	session, err := concurrency.NewSession(w.client, concurrency.WithLease(granted.ID), concurrency.WithTTL(revokeSeconds))
	if err != nil {
		return nil, classify(err)
	}
	return lease{session}, nil
}

type lease struct{ *concurrency.Session }

func (l lease) ID() int64             { return int64(l.Lease()) }
func (l lease) Lost() <-chan struct{} { return l.Done() }

func recordOf(stored *mvccpb.KeyValue) kv.Record {
	return kv.Record{Key: stored.Key, Value: stored.Value, Revision: stored.ModRevision, Created: stored.CreateRevision}
}

func recordsOf(stored []*mvccpb.KeyValue) []kv.Record {
	records := make([]kv.Record, len(stored))
	for i, one := range stored {
		records[i] = recordOf(one)
	}
	return records
}

// changeOf returns kv.ErrCompacted if a key that is not new lacks its previous value, which only a compaction can have taken.
func changeOf(event *mvccpb.Event, previous *mvccpb.KeyValue) (kv.Change, error) {
	change := kv.Change{Record: recordOf(event.Kv), Deleted: event.Type == mvccpb.DELETE}
	if previous != nil {
		change.Previous = new(recordOf(previous))
	} else if !event.IsCreate() {
		return change, kv.ErrCompacted
	}
	return change, nil
}

// classify turns an error of etcd into one of package kv.
func classify(err error) error {
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, rpctypes.ErrCompacted), errors.Is(err, mvcc.ErrCompacted):
		return kv.ErrCompacted
	case errors.Is(err, rpctypes.ErrFutureRev), errors.Is(err, mvcc.ErrFutureRev):
		return kv.ErrFutureRevision
	case errors.Is(err, rpctypes.ErrNoSpace):
		return fmt.Errorf("%w: etcd is over its quota; reads still work, and writes resume once enough has been deleted", kv.ErrFull)
	case errors.Is(err, rpctypes.ErrRequestTooLarge), errors.Is(err, rpctypes.ErrTooManyOps):
		return fmt.Errorf("%w: %w", kv.ErrTooLarge, err)
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return fmt.Errorf("%w: %w", kv.ErrUnavailable, kv.ErrDenied)
	default:
		return fmt.Errorf("%w: %w", kv.ErrUnavailable, err)
	}
}
