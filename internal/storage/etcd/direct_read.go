package etcd

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/grpc"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// smallRead is the most keys that are read under the lock of etcd's write buffer.
// A larger read works on a copy of the buffer, which costs more than a few keys do.
const smallRead = 16

// directReads answers reads from the embedded member's key space, which has every write that
// the member has acknowledged. Writes go on through raft.
//
// It knows only the options that the store uses. A range with a limit is not counted to its
// end, as etcd's API would: that makes paging quadratic. Its Count is that of its keys.
type directReads struct {
	pb.KVClient
	keys mvcc.KV
}

func (d directReads) Range(ctx context.Context, request *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	return d.read(ctx, request, new(int64(kv.PageBytes)))
}

// Txn reads at one revision if the transaction is only ranges.
func (d directReads) Txn(ctx context.Context, request *pb.TxnRequest, options ...grpc.CallOption) (*pb.TxnResponse, error) {
	if len(request.Compare) > 0 ||
		slices.ContainsFunc(request.Success, func(op *pb.RequestOp) bool { return op.GetRequestRange() == nil }) {
		return d.KVClient.Txn(ctx, request, options...)
	}
	now := d.keys.Rev()
	response := &pb.TxnResponse{Header: &pb.ResponseHeader{Revision: now}, Succeeded: true}
	room := int64(kv.PageBytes)
	for _, op := range request.Success {
		if room <= 0 {
			break
		}
		wanted := op.GetRequestRange()
		read := &pb.RangeRequest{
			Key: wanted.Key, RangeEnd: wanted.RangeEnd, Limit: wanted.Limit,
			KeysOnly: wanted.KeysOnly, Revision: cmp.Or(max(wanted.Revision, 0), now),
		}
		part, err := d.read(ctx, read, &room)
		if errors.Is(err, rpctypes.ErrGRPCCompacted) && wanted.Revision <= 0 {
			return d.Txn(ctx, request, options...) // the present has been compacted away meanwhile
		} else if err != nil {
			return nil, err
		}
		response.Responses = append(response.Responses, rangeResponse(part))
	}
	return response, nil
}

// read takes the bytes of a page from room.
func (d directReads) read(ctx context.Context, request *pb.RangeRequest, room *int64) (*pb.RangeResponse, error) {
	if !isPage(request) {
		return d.readWhole(ctx, request)
	}
	step := func(step *pb.RangeRequest) (*pb.RangeResponse, error) { return d.readWhole(ctx, step) }
	return pager{firstStep: 3, largestStep: smallRead - 1, read: step}.page(request, room)
}

func (d directReads) readWhole(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// One key beyond the limit tells whether more follow.
	options := mvcc.RangeOptions{Rev: request.Revision, CountOnly: request.CountOnly, FastKeysOnly: request.KeysOnly}
	if request.Limit > 0 {
		options.Limit = request.Limit + 1
	}
	result, err := d.rangeKeys(ctx, request.Key, request.RangeEnd, options)
	switch {
	case errors.Is(err, mvcc.ErrCompacted):
		return nil, rpctypes.ErrGRPCCompacted
	case errors.Is(err, mvcc.ErrFutureRev):
		return nil, rpctypes.ErrGRPCFutureRev
	case err != nil:
		return nil, err
	}
	response := &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: result.Rev}, Kvs: result.KVs, Count: int64(result.Count)}
	response.More = request.Limit > 0 && int64(len(result.KVs)) > request.Limit
	if response.More {
		response.Kvs, response.Count = result.KVs[:request.Limit], request.Limit
	}
	return response, nil
}

func (d directReads) rangeKeys(ctx context.Context, key, end []byte, options mvcc.RangeOptions) (*mvcc.RangeResult, error) {
	in := func(mode mvcc.ReadTxMode, options mvcc.RangeOptions) (*mvcc.RangeResult, error) {
		tx := d.keys.Read(mode, traceutil.TODO())
		defer tx.End()
		return tx.Range(ctx, key, end, options)
	}
	if !options.CountOnly {
		first := options
		if first.Limit == 0 || first.Limit > smallRead {
			first.Limit = smallRead
		}
		if result, err := in(mvcc.SharedBufReadTxMode, first); err != nil || first == options || len(result.KVs) < smallRead {
			return result, err
		}
	}
	return in(mvcc.ConcurrentReadTxMode, options)
}
