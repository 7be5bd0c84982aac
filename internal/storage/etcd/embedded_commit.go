package etcd

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Commit implements kv.Engine. It calls the service behind etcd's client, which would copy each comparison and value several times.
// The service checks the transaction, and answers once raft has synced and applied it.
func (e *embedded) Commit(ctx context.Context, preconditions []kv.Precondition, writes []kv.Write) (int64, bool, error) {
	request := &pb.TxnRequest{Compare: make([]*pb.Compare, len(preconditions)), Success: make([]*pb.RequestOp, len(writes))}
	for i, precondition := range preconditions {
		relation, revision := pb.Compare_EQUAL, precondition.Revision
		if precondition.OrEarlier {
			relation, revision = pb.Compare_LESS, revision+1
		}
		request.Compare[i] = &pb.Compare{
			Key: []byte(precondition.Key), RangeEnd: []byte(precondition.End),
			Target: pb.Compare_MOD, Result: relation, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision},
		}
	}
	for i, write := range writes {
		request.Success[i] = operationOf(write)
	}
	response, err := v3rpc.NewKVServer(e.server).Txn(ctx, request)
	if err != nil {
		return 0, false, classify(clientv3.ContextError(ctx, err))
	}
	return response.Header.Revision, response.Succeeded, nil
}

func operationOf(write kv.Write) *pb.RequestOp {
	if write.Delete {
		deletion := &pb.DeleteRangeRequest{Key: []byte(write.Key), RangeEnd: []byte(write.End)}
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: deletion}}
	}
	put := &pb.PutRequest{Key: []byte(write.Key), Value: write.Value}
	if write.Lease != nil {
		put.Lease = write.Lease.ID()
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}
}
