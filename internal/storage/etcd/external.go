package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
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

// Connect returns once a member of the cluster has answered.
func Connect(ctx context.Context, external External) (*Connection, error) {
	config := clientv3.Config{
		Endpoints:            external.Servers,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		Logger:               newLogger(zap.NewAtomicLevelAt(zapcore.ErrorLevel)),
	}
	if external.CAFile != "" || external.CertFile != "" {
		var err error
		if config.TLS, err = external.loadTLS(); err != nil {
			return nil, err
		}
		config.DialOptions = []grpc.DialOption{grpc.WithTransportCredentials(rereading{credentials.NewTLS(config.TLS), external})}
	}
	client, err := clientv3.New(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use etcd at %s: %w", strings.Join(external.Servers, ", "), err)
	}
	client.KV = clientv3.NewKVFromKVClient(remotePages{clientv3.RetryKVClient(client)}, client)
	// This asks whichever member the client is connected to, so a dead one does not delay writes.
	maintenance := clientv3.RetryMaintenanceClient(client, client.ActiveConnection())
	space := func(ctx context.Context) (used, quota int64, err error) {
		member, err := maintenance.Status(ctx, &etcdserverpb.StatusRequest{}, grpc.WaitForReady(true))
		if err != nil {
			return 0, 0, err
		}
		if isOutOfSpace(member) {
			return 0, 0, rpctypes.ErrNoSpace
		}
		return member.DbSizeInUse, cmp.Or(external.Quota, member.DbSizeQuota, defaultExternalQuota), nil
	}

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if _, _, err := space(ctx); err != nil && !errors.Is(err, rpctypes.ErrNoSpace) {
		err = fmt.Errorf("cannot reach etcd at %s: %s", strings.Join(external.Servers, ", "), status.Convert(err).Message())
		return nil, errors.Join(err, client.Close())
	}
	outOfSpace := &alarm{client: client, defragmented: map[string]int64{}}
	return &Connection{Engine: kv.Engine{Client: client, Space: space, Relieve: outOfSpace.lift}, Close: client.Close}, nil
}
