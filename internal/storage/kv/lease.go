package kv

import (
	"context"
	"strconv"

	"k8s.io/klog/v2"
)

// leaseSeconds is how long background work pauses when a leader dies without a word.
const leaseSeconds = 5

// putLeased writes a value below one of the engine's prefixes, under the id of a new lease.
func (db *DB) putLeased(ctx context.Context, prefix string, value []byte, seconds int64) (Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease, err := db.engine.Lease(ctx, seconds)
	if err != nil {
		return nil, err
	}
	write := Write{Span: Span{Key: prefix + strconv.FormatInt(lease.ID(), 16)}, Value: value, Lease: lease}
	if _, _, err := db.engine.Commit(ctx, nil, []Write{write}); err != nil {
		giveUp(lease)
		return nil, err
	}
	return lease, nil
}

// giveUp does nothing for nil.
func giveUp(lease Lease) {
	if lease == nil {
		return
	}
	if err := lease.Close(); err != nil {
		klog.V(2).InfoS("Could not give up a lease; it will expire", "err", err)
	}
}
