package etcd

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// etcd limits a range only by the number of its keys. This file limits it by their bytes too, as kv.Engine promises.

// isPage reports a read of values that may be cut short.
func isPage(request *pb.RangeRequest) bool {
	return request != nil && request.Limit > 0 && !request.KeysOnly && !request.CountOnly
}

// pager reads a page in steps, each sized by the values before it.
type pager struct {
	// firstStep and largestStep are numbers of keys.
	firstStep, largestStep int64
	read                   func(*pb.RangeRequest) (*pb.RangeResponse, error)
}

// page stops at the request's limit, or with the key that uses up room.
func (p pager) page(request *pb.RangeRequest, room *int64) (*pb.RangeResponse, error) {
	step := &pb.RangeRequest{
		Key: request.Key, RangeEnd: request.RangeEnd, Revision: request.Revision, Serializable: request.Serializable, Limit: p.firstStep,
	}
	page, left := &pb.RangeResponse{}, *room
	for {
		step.Limit = min(step.Limit, request.Limit-page.Count)
		part, err := p.read(step)
		if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) && request.Revision <= 0 {
			return p.page(request, room) // the present has been compacted away meanwhile
		} else if err != nil {
			return nil, err
		}
		if page.Header == nil {
			page.Header = part.Header
		}
		taken, before := 0, left
		for ; taken < len(part.Kvs) && left > 0; taken++ {
			left -= int64(len(part.Kvs[taken].Key) + len(part.Kvs[taken].Value))
		}
		page.Kvs, page.More = append(page.Kvs, part.Kvs[:taken]...), part.More || taken < len(part.Kvs)
		page.Count = int64(len(page.Kvs))
		if !page.More || left <= 0 || page.Count == request.Limit {
			*room = left
			return page, nil
		}
		step.Key = append(slices.Clip(part.Kvs[taken-1].Key), 0)
		step.Limit = min(1+left*int64(taken)/(before-left), 32*int64(taken), p.largestStep)
		if step.Revision <= 0 {
			step.Revision = page.Header.Revision
		}
	}
}

// remotePages has gRPC refuse an answer that is too large before it takes any memory, and then asks for less.
type remotePages struct{ pb.KVClient }

// remotePageBytes is above kv.PageBytes, since an external etcd counts the rest of the range for each read.
const remotePageBytes = 2 * kv.PageBytes

func bounded(options []grpc.CallOption) []grpc.CallOption {
	return append(slices.Clip(options), grpc.MaxCallRecvMsgSize(4*remotePageBytes))
}

func (r remotePages) Range(ctx context.Context, request *pb.RangeRequest, options ...grpc.CallOption) (*pb.RangeResponse, error) {
	if !isPage(request) {
		return r.KVClient.Range(ctx, request, options...)
	}
	read := func(step *pb.RangeRequest) (*pb.RangeResponse, error) {
		for ; step.Limit > 1; step.Limit = max(step.Limit/4, 1) {
			if part, err := r.KVClient.Range(ctx, step, bounded(options)...); status.Code(err) != codes.ResourceExhausted {
				return part, err
			}
		}
		return r.KVClient.Range(ctx, step, options...)
	}
	return pager{firstStep: 32, largestStep: request.Limit, read: read}.page(request, new(int64(remotePageBytes)))
}

func (r remotePages) Txn(ctx context.Context, request *pb.TxnRequest, options ...grpc.CallOption) (*pb.TxnResponse, error) {
	if len(request.Success) == 0 || !isPage(request.Success[0].GetRequestRange()) {
		return r.KVClient.Txn(ctx, request, options...)
	}
	// etcd holds all that a transaction reads. So each range gets a few keys, and the store goes on from the first that has more.
	const keysEach = 8
	for ops := request.Success; len(ops) > 1; ops = ops[:len(ops)/4] {
		for _, op := range ops {
			op.GetRequestRange().Limit = min(op.GetRequestRange().Limit, keysEach)
		}
		if response, err := r.KVClient.Txn(ctx, &pb.TxnRequest{Success: ops},
			bounded(options)...); status.Code(err) != codes.ResourceExhausted {
			return response, err
		}
	}
	first, err := r.Range(ctx, request.Success[0].GetRequestRange(), options...)
	if err != nil {
		return nil, err
	}
	return &pb.TxnResponse{Header: first.Header, Succeeded: true, Responses: []*pb.ResponseOp{rangeResponse(first)}}, nil
}

func rangeResponse(response *pb.RangeResponse) *pb.ResponseOp {
	return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: response}}
}
