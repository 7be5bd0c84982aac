package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Reads go straight to the member's key space, which has every write that the member has acknowledged.
// A range with a limit is not counted to its end, as it would be by etcd's API: that makes paging quadratic.

// smallRead is the most keys that are read under the lock of etcd's write buffer.
// A larger read works on a copy of the buffer, which costs more than a few keys do.
const smallRead = 16

// Range implements kv.Engine.
func (e *embedded) Range(ctx context.Context, query kv.Query) (kv.Result, error) {
	room := int64(kv.PageBytes)
	return e.read(ctx, query, &room)
}

// Ranges implements kv.Engine.
func (e *embedded) Ranges(ctx context.Context, queries []kv.Query) ([]kv.Result, error) {
	now, room := e.Revision(), int64(kv.PageBytes)
	results := make([]kv.Result, 0, len(queries))
	for _, query := range queries {
		if room <= 0 {
			break
		}
		present := query.Revision <= 0
		if present {
			query.Revision = now
		}
		result, err := e.read(ctx, query, &room)
		if errors.Is(err, kv.ErrCompacted) && present {
			return e.Ranges(ctx, queries) // the present has been compacted away meanwhile
		} else if err != nil {
			return nil, err
		}
		result.Revision = now
		results = append(results, result)
	}
	return results, nil
}

// read takes the bytes of a page from room.
func (e *embedded) read(ctx context.Context, query kv.Query, room *int64) (kv.Result, error) {
	if !isPage(query) {
		return e.readWhole(ctx, query)
	}
	step := func(step kv.Query) (kv.Result, error) { return e.readWhole(ctx, step) }
	return pager{firstStep: 3, largestStep: smallRead - 1, read: step}.page(query, room)
}

func (e *embedded) readWhole(ctx context.Context, query kv.Query) (kv.Result, error) {
	if err := ctx.Err(); err != nil {
		return kv.Result{}, classify(err)
	}
	options := mvcc.RangeOptions{Rev: query.Revision, CountOnly: query.CountOnly, FastKeysOnly: query.KeysOnly}
	if query.Limit > 0 {
		options.Limit = query.Limit + 1 // one key beyond the limit tells whether more follow
	}
	var end []byte
	if query.End != "" {
		end = []byte(query.End)
	}
	found, err := e.rangeKeys(ctx, []byte(query.Key), end, options)
	if err != nil {
		return kv.Result{}, classify(err)
	}
	stored, more := found.KVs, query.Limit > 0 && int64(len(found.KVs)) > query.Limit
	if more {
		stored = stored[:query.Limit]
	}
	return kv.Result{Records: recordsOf(stored), More: more, Count: int64(found.Count), Revision: found.Rev}, nil
}

func (e *embedded) rangeKeys(ctx context.Context, key, end []byte, options mvcc.RangeOptions) (*mvcc.RangeResult, error) {
	in := func(mode mvcc.ReadTxMode, options mvcc.RangeOptions) (*mvcc.RangeResult, error) {
		tx := e.keys.Read(mode, traceutil.TODO())
		defer tx.End()
		return tx.Range(ctx, key, end, options)
	}
	if !options.CountOnly {
		first := options
		if first.Limit == 0 || first.Limit > smallRead {
			first.Limit = smallRead
		}
		result, err := in(mvcc.SharedBufReadTxMode, first)
		if err != nil || first == options || len(result.KVs) < smallRead {
			return result, err
		}
	}
	return in(mvcc.ConcurrentReadTxMode, options)
}
