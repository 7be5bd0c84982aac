package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// DefaultEmbeddedQuota has room for a million tenants. etcd's authors advise half of it, but a lone member never sends its data to another.
const DefaultEmbeddedQuota = 16 << 30

// When the database outgrows its map, all requests wait while it is mapped anew, and so again for each GiB. The map takes no memory.
func init() { backend.InitialMmapSize = DefaultEmbeddedQuota * 5 / 4 }

// indexBytes is about what a record takes in etcd's index, whose building is most of a start.
const indexBytes = 220

// smallQuota is one whose last fifth the writes between two of the commits that update the size can exceed.
const smallQuota = 256 << 20

// embedded is a lone etcd member in this process.
type embedded struct {
	writer
	server *etcdserver.EtcdServer
	keys   mvcc.WatchableKV
	disk   *disk
	quota  int64
	stop   func()
	// usedBeforeFiller is not zero while Scrub fills the database, which must not make the store count as full.
	usedBeforeFiller atomic.Int64
}

var _ kv.LocalEngine = (*embedded)(nil)

// Embed starts a lone etcd member on dir, as a kv.LocalEngine. It listens on nothing.
// The caller makes sure that no other process uses dir: etcd would wait for it for ever.
func Embed(ctx context.Context, dir string, quota int64) (Engine, error) {
	found, err := inspect(dir)
	if err != nil {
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
	// Each batch costs a sync and a pause, even if it deletes nothing. Writes wait for it, so it is only twice etcd's default.
	config.CompactionBatchLimit = 2000
	// The store stops its own growth. etcd's quota would go by the file, which never shrinks, and would refuse most deletes.
	config.QuotaBackendBytes = -1
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newLogger(level))

	built := memory.PrepareBuild(found.records * indexBytes)
	member, err := start(ctx, config)
	built()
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
	if len(member.Server.Alarms()) > 0 {
		if err := disarm(ctx, client); err != nil {
			stop()
			return nil, fmt.Errorf("cannot lift the alarm of etcd in %s: %w", dir, err)
		}
	}
	return &embedded{writer: writer{client}, server: member.Server, keys: member.Server.KV(), disk: volume, quota: quota, stop: stop}, nil
}

// Revision implements kv.LocalEngine.
func (e *embedded) Revision() int64 { return e.keys.Rev() }

// Space implements kv.Engine.
func (e *embedded) Space(context.Context) (used, quota int64, _ error) {
	if e.quota < smallQuota {
		e.server.Backend().ForceCommit()
	}
	return e.used(), e.quota, nil
}

func (e *embedded) used() int64 {
	return cmp.Or(e.usedBeforeFiller.Load(), e.server.Backend().SizeInUse())
}

// CheckDisk implements kv.LocalEngine.
func (e *embedded) CheckDisk(grows bool) error {
	return e.disk.room(grows, e.server.Backend().Size()-e.used())
}

// Reclaim implements kv.Engine.
func (e *embedded) Reclaim(ctx context.Context) error { return e.disk.trimLog(ctx, e.client) }

// Close stops the member.
func (e *embedded) Close() error {
	defer e.stop()
	// A client without a connection reports its own cancellation.
	if err := e.client.Close(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Erase deletes the data of a stopped etcd, and nothing else in its directory.
func Erase(dir string) error { return os.RemoveAll(datadir.ToMemberDir(dir)) }
