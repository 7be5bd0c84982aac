// Package etcd gives the store its engine: an etcd inside the process, or an external cluster.
package etcd

import (
	"context"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/coppice-dev/coppice/internal/store"
)

// DefaultEmbeddedQuota is the most that etcd's authors advise.
const DefaultEmbeddedQuota = 8 << 30

// smallQuota is one whose last fifth is no margin: etcd's free pages can exceed
// it, and so can the writes between two of the commits that update the size.
const smallQuota = 256 << 20

// Connection is an engine with the means to close it.
type Connection struct {
	store.Engine
	// Close releases the engine, after the DB on it has been closed.
	Close func() error
}

// Embed starts a lone etcd member on dir. It listens on nothing. The caller
// makes sure that no other process uses dir: etcd would wait for it for ever.
func Embed(ctx context.Context, dir string, quota int64) (*Connection, error) {
	level := zap.NewAtomicLevelAt(zapcore.ErrorLevel)
	config := embed.NewConfig()
	config.Dir = dir
	config.Name = "coppice"
	config.ListenClientUrls, config.AdvertiseClientUrls, config.ListenPeerUrls = nil, nil, nil
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	// A lone member has no peers to hear from, so its election can be quick.
	config.TickMs, config.ElectionMs = 20, 100
	// Nor does it have followers for whom to keep the raft log in memory.
	config.SnapshotCatchUpEntries = 1
	config.QuotaBackendBytes = max(quota, smallQuota)
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newLogger(level))

	member, err := embed.StartEtcd(config)
	if err != nil {
		return nil, fmt.Errorf("cannot start etcd in %s: %w", dir, err)
	}
	stop := func() {
		level.SetLevel(zapcore.FatalLevel) // etcd reports its own shutdown as errors
		member.Close()
	}
	select {
	case <-member.Server.ReadyNotify():
	case <-member.Server.StopNotify():
		stop()
		return nil, fmt.Errorf("etcd in %s stopped while starting", dir)
	case <-ctx.Done():
		stop()
		return nil, ctx.Err()
	}

	client := v3client.New(member.Server)
	throughRaft := adapter.KvServerToKvClient(v3rpc.NewQuotaKVServer(member.Server))
	client.KV = clientv3.NewKVFromKVClient(directReads{throughRaft, member.Server.KV()}, client)
	client.Watcher = directWatches{client.Watcher, member.Server.KV()}
	return &Connection{
		Engine: store.Engine{
			Client:        client,
			LocalRevision: func() int64 { return member.Server.KV().Rev() },
			Space: func(context.Context) (int64, int64, error) {
				if quota < smallQuota {
					member.Server.Backend().ForceCommit()
				}
				return member.Server.Backend().SizeInUse(), quota, nil
			},
		},
		Close: func() error {
			defer stop()
			// A client without a connection reports its own cancellation.
			if err := client.Close(); !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		},
	}, nil
}
