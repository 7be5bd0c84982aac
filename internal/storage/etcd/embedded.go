// Package etcd gives the store its engine: an etcd inside the process, or an external cluster.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// DefaultEmbeddedQuota is the most that etcd's authors advise.
const DefaultEmbeddedQuota = 8 << 30

// smallQuota is one whose last fifth the writes between two of the commits that update the size can exceed.
const smallQuota = 256 << 20

// Connection is an engine with the means to close it.
type Connection struct {
	kv.Engine
	// Close releases the engine, after the DB on it has been closed.
	Close func() error
}

// Embed starts a lone etcd member on dir. It listens on nothing. The caller
// makes sure that no other process uses dir: etcd would wait for it for ever.
func Embed(ctx context.Context, dir string, quota int64) (*Connection, error) {
	if _, err := inspect(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, fileutil.PrivateDirMode); err != nil {
		return nil, err
	}
	volume := &disk{dir: dir}
	if err := volume.room(false, 0); errors.Is(err, kv.ErrFull) {
		return nil, fmt.Errorf("the disk of %s has no space left: free %d MiB on it", dir, growthMargin>>20)
	} else if err != nil {
		return nil, err
	}
	level := zap.NewAtomicLevelAt(zapcore.ErrorLevel)
	config := embed.NewConfig()
	config.Dir = dir
	config.Name = "coppice"
	config.ListenClientUrls, config.AdvertiseClientUrls, config.ListenPeerUrls = nil, nil, nil
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	// A lone member has no peers to keep up with, and each tick costs CPU at rest. The election is left to elect.
	config.TickMs, config.ElectionMs = 200, 10_000
	// Nor does it have followers for whom to keep the raft log in memory.
	config.SnapshotCatchUpEntries = 1
	config.MaxWalFiles = 1
	// The store stops its own growth. etcd's quota would go by the file, which never shrinks, and would refuse most deletes.
	config.QuotaBackendBytes = -1
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newLogger(level))

	member, err := start(ctx, config)
	stop := func() {
		level.SetLevel(zapcore.FatalLevel) // etcd reports its own shutdown as errors
		if member != nil {
			member.Close()
		}
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("cannot start etcd in %s: %w", dir, err)
	}

	client := v3client.New(member.Server)
	throughRaft := adapter.KvServerToKvClient(v3rpc.NewQuotaKVServer(member.Server))
	client.KV = clientv3.NewKVFromKVClient(directReads{throughRaft, member.Server.KV()}, client)
	client.Watcher = directWatches{client.Watcher, member.Server.KV()}
	if len(member.Server.Alarms()) > 0 {
		if err := disarm(ctx, client); err != nil {
			stop()
			return nil, fmt.Errorf("cannot lift the alarm of etcd in %s: %w", dir, err)
		}
	}
	return &Connection{
		Engine: kv.Engine{
			Client:        client,
			LocalRevision: func() int64 { return member.Server.KV().Rev() },
			Space: func(context.Context) (int64, int64, error) {
				if quota < smallQuota {
					member.Server.Backend().ForceCommit()
				}
				return member.Server.Backend().SizeInUse(), quota, nil
			},
			Room: func(grows bool) error {
				database := member.Server.Backend()
				return volume.room(grows, database.Size()-database.SizeInUse())
			},
			Relieve: func(ctx context.Context) error { return volume.trimLog(ctx, client) },
			Scrub:   func(ctx context.Context) error { return volume.scrub(ctx, client, member.Server) },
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

// Erase deletes the data of a stopped etcd, and nothing else in its directory.
func Erase(dir string) error { return os.RemoveAll(datadir.ToMemberDir(dir)) }
