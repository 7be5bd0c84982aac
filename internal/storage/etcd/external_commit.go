package etcd

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Commit implements kv.Engine.
func (c *cluster) Commit(ctx context.Context, preconditions []kv.Precondition, writes []kv.Write) (int64, bool, error) {
	compares := make([]clientv3.Cmp, len(preconditions))
	for i, precondition := range preconditions {
		compares[i] = clientv3.Compare(clientv3.ModRevision(precondition.Key), "=", precondition.Revision)
		if precondition.OrEarlier {
			compares[i] = clientv3.Compare(clientv3.ModRevision(precondition.Key), "<", precondition.Revision+1)
		}
		if precondition.End != "" {
			compares[i] = compares[i].WithRange(precondition.End)
		}
	}
	ops := make([]clientv3.Op, len(writes))
	for i, write := range writes {
		ops[i] = opOf(write)
	}
	response, err := c.client.Txn(ctx).If(compares...).Then(ops...).Commit()
	if err != nil {
		return 0, false, classify(err)
	}
	return response.Header.Revision, response.Succeeded, nil
}

func opOf(write kv.Write) clientv3.Op {
	switch {
	case write.Delete && write.End != "":
		return clientv3.OpDelete(write.Key, clientv3.WithRange(write.End))
	case write.Delete:
		return clientv3.OpDelete(write.Key)
	case write.Lease != nil:
		return clientv3.OpPut(write.Key, string(write.Value), clientv3.WithLease(clientv3.LeaseID(write.Lease.ID())))
	}
	return clientv3.OpPut(write.Key, string(write.Value))
}
