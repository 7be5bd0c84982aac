package etcd

import (
	"context"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// remotePageBytes is above kv.PageBytes, since an external etcd counts the rest of the range for each read.
	remotePageBytes = 2 * kv.PageBytes
	// keysEach bounds each range of a transaction, since etcd holds all that one reads. The store goes on from the first that has more.
	keysEach = 8
)

// With bounded, gRPC refuses an answer that is too large before it takes any memory. The read then asks for less.
var (
	bounded   = []grpc.CallOption{grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(4 * remotePageBytes)}
	unbounded = []grpc.CallOption{grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32)}
)

func isTooLarge(err error) bool { return status.Code(err) == codes.ResourceExhausted }

// Range implements kv.Engine.
func (c *cluster) Range(ctx context.Context, query kv.Query) (kv.Result, error) {
	if !isPage(query) {
		return c.readAtMost(ctx, query)
	}
	step := func(step kv.Query) (kv.Result, error) { return c.readAtMost(ctx, step) }
	return pager{firstStep: 32, largestStep: query.Limit, read: step}.page(query, new(int64(remotePageBytes)))
}

// readAtMost lowers the limit of a page until the answer fits.
func (c *cluster) readAtMost(ctx context.Context, query kv.Query) (kv.Result, error) {
	for isPage(query) && query.Limit > 1 {
		response, err := c.keys.Range(ctx, requestOf(query), bounded...)
		if !isTooLarge(err) {
			return resultOf(response), classify(clientv3.ContextError(ctx, err))
		}
		query.Limit = max(query.Limit/4, 1)
	}
	response, err := c.keys.Range(ctx, requestOf(query), unbounded...)
	return resultOf(response), classify(clientv3.ContextError(ctx, err))
}

// Ranges implements kv.Engine.
func (c *cluster) Ranges(ctx context.Context, queries []kv.Query) ([]kv.Result, error) {
	pages := len(queries) > 0 && isPage(queries[0])
	ops := make([]*pb.RequestOp, len(queries))
	for i, query := range queries {
		if pages {
			query.Limit = min(query.Limit, keysEach)
		}
		ops[i] = &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: requestOf(query)}}
	}
	if !pages {
		response, err := c.keys.Txn(ctx, &pb.TxnRequest{Success: ops}, unbounded...)
		return resultsOf(response), classify(clientv3.ContextError(ctx, err))
	}
	for len(ops) > 1 {
		response, err := c.keys.Txn(ctx, &pb.TxnRequest{Success: ops}, bounded...)
		if !isTooLarge(err) {
			return resultsOf(response), classify(clientv3.ContextError(ctx, err))
		}
		ops = ops[:len(ops)/4]
	}
	first, err := c.Range(ctx, queries[0])
	return []kv.Result{first}, err
}

func requestOf(query kv.Query) *pb.RangeRequest {
	return &pb.RangeRequest{
		Key: []byte(query.Key), RangeEnd: []byte(query.End), Revision: query.Revision, Limit: query.Limit,
		KeysOnly: query.KeysOnly, CountOnly: query.CountOnly,
	}
}

// resultOf and resultsOf take nil too.
func resultOf(response *pb.RangeResponse) kv.Result {
	return kv.Result{
		Records: recordsOf(response.GetKvs()), More: response.GetMore(), Count: response.GetCount(),
		Revision: response.GetHeader().GetRevision(),
	}
}

func resultsOf(response *pb.TxnResponse) []kv.Result {
	results := make([]kv.Result, len(response.GetResponses()))
	for i, one := range response.GetResponses() {
		results[i] = resultOf(one.GetResponseRange())
		results[i].Revision = response.GetHeader().GetRevision()
	}
	return results
}
