package kv

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// restoreBatchBytes leaves room below maxTxBytes for the framing of many keys.
	restoreBatchBytes = 1 << 20
	// leastLeap is how far a restore moves the revision if the clock is of no help.
	leastLeap = 1_000_000_000
)

// Restore writes a dump below a prefix that is empty, or holds what an unfinished restore has left.
// No server opens the data before its last transaction, after which all earlier revisions count as compacted.
func Restore(ctx context.Context, engine Engine, prefix string, dump Dump) error {
	r := &restorer{DB: unopened(engine, prefix)}
	if err := r.refuseNested(ctx); err != nil {
		return err
	}
	if err := r.claim(ctx); err != nil {
		return err
	}
	var format []byte
	for entry, err := range dump.Entries {
		switch {
		case err != nil:
		case entry.Key == FormatKey:
			format = entry.Value
		case isPortable(entry.Key):
			err = r.add(ctx, entry)
		}
		if err != nil {
			return err
		}
	}
	if err := CheckFormat(format); err != nil {
		return err
	}
	// Objects share revisions here. None has the last, so no watch can resume between two of them.
	if err := r.flush(ctx); err != nil {
		return err
	}
	if err := r.compact(ctx); err != nil {
		return err
	}
	r.put(offsetKey, strconv.FormatInt(aheadOf(dump.Revision), 10))
	r.put(headKey, "")
	r.put(FormatKey, string(format))
	return r.flush(ctx)
}

// aheadOf returns an offset. No server writes more than once in a microsecond,
// so the clock is also ahead of an earlier restore of the same data.
func aheadOf(revision int64) int64 { return max(revision+leastLeap, time.Now().UnixMicro()) }

type restorer struct {
	*DB
	// claimed is the revision of this restore's mark in FormatKey, and written that of its last transaction.
	claimed, written int64

	batch      []clientv3.Op
	batchBytes int
}

func (r *restorer) commit(ctx context.Context, guard clientv3.Cmp, ops ...clientv3.Op) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	response, err := r.engine.Client.Txn(ctx).If(guard).Then(ops...).Commit()
	if err != nil {
		return false, classify(err)
	}
	r.written = response.Header.Revision
	return response.Succeeded, nil
}

// claim leaves the prefix empty but for the mark.
func (r *restorer) claim(ctx context.Context) error {
	key := r.prefix + string(FormatKey)
	mark := clientv3.OpPut(key, unfinished)
	claimed, err := r.commit(ctx, clientv3.Compare(clientv3.CreateRevision(r.prefix), "=", 0).WithPrefix(), mark)
	if err == nil && !claimed {
		claimed, err = r.commit(ctx, clientv3.Compare(clientv3.Value(key), "=", unfinished), mark,
			clientv3.OpDelete(r.prefix, clientv3.WithRange(key)),
			clientv3.OpDelete(key+"\x00", clientv3.WithRange(clientv3.GetPrefixRangeEnd(r.prefix))))
		if claimed {
			r.claimed = r.written
			return r.compact(ctx) // or what has been deleted would count against the quota
		}
	}
	r.claimed = r.written
	if err == nil && !claimed {
		return fmt.Errorf("the etcd prefix %q holds data: restore into an empty etcd, or choose another --etcd-prefix", r.prefix)
	}
	return err
}

func (r *restorer) put(key Key, value string) {
	r.batch = append(r.batch, clientv3.OpPut(r.prefix+string(key), value))
}

func (r *restorer) add(ctx context.Context, entry *Entry) error {
	size := len(r.prefix) + len(entry.Key) + len(entry.Stored())
	if len(r.batch) == maxOps || r.batchBytes+size > restoreBatchBytes {
		if err := r.flush(ctx); err != nil {
			return err
		}
	}
	r.put(entry.Key, string(entry.Stored()))
	r.batchBytes += size
	return nil
}

func (r *restorer) flush(ctx context.Context) error {
	if len(r.batch) == 0 {
		return nil
	}
	// A backup of a full store must fit again, so this goes on past the limit of growth.
	if err := r.checkSpace(ctx, false); err != nil {
		return err
	}
	ours, err := r.commit(ctx, clientv3.Compare(clientv3.ModRevision(r.prefix+string(FormatKey)), "=", r.claimed), r.batch...)
	r.batch, r.batchBytes = nil, 0
	if err == nil && !ours {
		return errors.New("another restore has taken over the etcd prefix")
	}
	return err
}

func (r *restorer) compact(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := r.engine.Client.Compact(ctx, r.written); errors.Is(err, rpctypes.ErrPermissionDenied) {
		return errors.New("a restore compacts etcd, which takes its role root: run it again as a user who has that role")
	} else if err != nil && !errors.Is(classify(err), ErrCompacted) {
		return classify(err)
	}
	return nil
}
