package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// defaultExternalQuota is etcd's own default, assumed where it does not report its quota.
	defaultExternalQuota = 2 << 30
	connectTimeout       = 5 * time.Second
)

// External says how to reach an etcd cluster.
type External struct {
	Servers                   []string
	CAFile, CertFile, KeyFile string
	// Quota overrides what the cluster reports, which it does from version 3.6.
	Quota int64
}

// Client returns etcd's own client for the cluster. It connects in the background.
func (e External) Client() (*clientv3.Client, error) {
	config := clientv3.Config{
		Endpoints:            e.Servers,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		Logger:               newLogger(zap.NewAtomicLevelAt(zapcore.ErrorLevel)),
	}
	if e.CAFile != "" || e.CertFile != "" {
		var err error
		if config.TLS, err = e.loadTLS(); err != nil {
			return nil, err
		}
		config.DialOptions = []grpc.DialOption{grpc.WithTransportCredentials(rereading{credentials.NewTLS(config.TLS), e})}
	}
	client, err := clientv3.New(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use etcd at %s: %w", strings.Join(e.Servers, ", "), err)
	}
	return client, nil
}

// cluster is the engine of an external etcd, which other servers may share.
type cluster struct {
	writer
	keys etcdserverpb.KVClient
	// maintenance asks whichever member the client is connected to, so a dead one does not delay writes.
	maintenance etcdserverpb.MaintenanceClient
	alarm       alarm
	quota       int64
}

// Connect returns once a member of the cluster has answered.
func Connect(ctx context.Context, external External) (Engine, error) {
	client, err := external.Client()
	if err != nil {
		return nil, err
	}
	c := &cluster{
		writer: writer{client}, keys: clientv3.RetryKVClient(client), quota: external.Quota,
		maintenance: clientv3.RetryMaintenanceClient(client, client.ActiveConnection()),
		alarm:       alarm{client: client, defragmented: map[string]int64{}},
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if _, err := c.status(ctx); err != nil {
		err = fmt.Errorf("cannot reach etcd at %s: %s", strings.Join(external.Servers, ", "), status.Convert(err).Message())
		return nil, errors.Join(err, client.Close())
	}
	return c, nil
}

func (c *cluster) status(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
	return c.maintenance.Status(ctx, &etcdserverpb.StatusRequest{}, grpc.WaitForReady(true))
}

// Space implements kv.Engine.
func (c *cluster) Space(ctx context.Context) (used, quota int64, _ error) {
	member, err := c.status(ctx)
	if err == nil && isOutOfSpace(member) {
		err = rpctypes.ErrNoSpace
	}
	if err != nil {
		return 0, 0, classify(err)
	}
	return member.DbSizeInUse, cmp.Or(c.quota, member.DbSizeQuota, defaultExternalQuota), nil
}

// Reclaim implements kv.Engine.
func (c *cluster) Reclaim(ctx context.Context) error { return c.alarm.lift(ctx) }

// Watch implements kv.Engine.
func (c *cluster) Watch(ctx context.Context, prefix string, from int64, apply func([]kv.Change)) (err error) {
	// The client has one stream for all watches with the same metadata. On that, a watch of the past would hold up the present.
	ctx = metadata.AppendToOutgoingContext(ctx, "coppice-watch", strconv.FormatInt(from, 10))
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for response := range c.client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(from)) {
		if err := response.Err(); err != nil {
			return classify(err)
		}
		changes := make([]kv.Change, len(response.Events))
		for i, event := range response.Events {
			changes[i], err = changeOf(event, event.PrevKv)
			if err != nil {
				return err
			}
		}
		apply(changes)
	}
	return kv.ErrUnavailable
}

// Close ends the connections.
func (c *cluster) Close() error { return c.client.Close() }
